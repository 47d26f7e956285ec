"""The training, validation and test sets of a fit, with their weights, bonds and batches.

The data pass through the modules in this order: loading.py reads and divides them into the objects
of dataset.py, weighting.py weights them, samples.py finds their bonds, and batching.py groups them.
"""
