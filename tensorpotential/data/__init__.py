"""Training data: structures with their energies, forces and stresses.

A file becomes labelled structures in these steps:

1. `reading` finds the format, and a reader in `io/` gives a `Record` for each structure, with all
   the values that the file holds.
2. `labels/` finds out the units, and picks the labels and weights. The result is a `Frame`.
3. `checks/` warns about labels that look wrong.
4. `shards/` stores frames in binary files, for data sets that are too large for the memory.

To add a file format, see `io/__init__.py`. To add a unit, see `labels/units.py`.

`conversions` and `collecting` do the work of extxyz2df, df2extxyz and grace_collect.
`structure_file` and `prediction_files` are the input and output of grace_predict and grace_uq.
"""
