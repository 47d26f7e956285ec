"""The model that a fit starts from: a new one, a loaded one, or the fit's own checkpoint.

starting_point.py decides which it is, before the data are read. from_data.py then adapts the model
to the data, and architecture.py builds the instructions of a new one. The other modules
each do one step of that: free atoms, the first binding energy, the zero of energy, and norms.
"""
