"""Grades a pool of new structures, and selects the ones that are worth a DFT calculation.

- predict.py is `grace_uq predict`, and select.py is `grace_uq select`.
- job.py has the files and the calculator that both commands use.
- graded_atoms.py gets the grades and features for a selection, and strategies.py ranks by them.
- spread.py selects without grades, by the disagreement of several models.
"""
