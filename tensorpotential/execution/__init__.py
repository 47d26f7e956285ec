"""Runs a model on a structure: finds the bonds, and chooses and drives an executor."""
