"""Tests a fitted model against data and physics, and shows the results.

- comparison.py computes the errors against labelled structures.
- dimers.py searches for holes: short distances at which atoms collapse into each other.
- predictions.py is grace_predict, which saves a model's predictions for a data set.
- report/ writes the report.html of a fit, and text_table.py lays out tables for a terminal.
"""
