"""Tests a fitted model against data and physics, and shows the results.

- comparison.py computes the errors against labelled structures.
- dimers.py searches for holes: short distances at which atoms collapse into each other.
- ground_states.py finds the crystals and molecules of a data set.
- physics/ tests a model on those.
- validate.py is grace_validate.
- predictions.py is grace_predict, which saves a model's predictions for a data set.
- report/ writes the HTML reports.
"""
