"""Builds the plugin for the user's LAMMPS.

installation.py asks that LAMMPS what it is, headers.py finds or fetches its headers, plugin.py
compiles, and trial.py runs the result in it.
"""
