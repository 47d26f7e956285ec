"""Tests whether a model behaves like matter, with no labels.

- subjects.py chooses the crystals and molecules to test, and study.py holds the results for one.
- crystals.py, defects.py and molecules.py compute properties. dynamics.py runs hot MD.
- assessment.py runs them all, adds the search among two and three atoms, and gives the verdict.
"""
