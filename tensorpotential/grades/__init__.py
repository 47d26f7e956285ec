"""Extrapolation grades, which say how far an atom's environment is from the training data.

There are two kinds: that of an active set (active_set.py), for FS models, and that of a cluster
model (cluster_file.py), for any model. instructions.py has the formulas of both, files.py finds and
reads their files, and graders.py evaluates them. The package `uq` builds the files.
"""
