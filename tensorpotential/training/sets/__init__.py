"""The training, validation and test sets of a fit, with their weights, bonds and batches."""
