"""Gets the labels of structures.

calculators.py   makes the ASE calculator that the user has named, and asks it for one label
processes.py     runs such calculators, each in a process of its own
labelling.py     labels a list of structures with them, and saves each label at once
external.py      does the same through files, for DFT on a cluster
"""
