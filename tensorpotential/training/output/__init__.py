"""All that a fit writes into seed/N: the log, metrics, checkpoints, exports and the report."""
