"""Labelled structures: reading them, and storing them in shards."""
