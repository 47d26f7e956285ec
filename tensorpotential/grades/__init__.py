"""Extrapolation grades, which say how far an atom is from the training data.

This package has their formulas, their files and their evaluation. `uq` builds those files.
"""
