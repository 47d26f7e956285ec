"""Shards: the binary files from which a fit streams data sets that are too large for memory."""
