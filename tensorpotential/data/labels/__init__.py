"""Finds the energy, forces and stress among the values of a file, with their units and weights."""
