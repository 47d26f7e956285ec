"""Writes a model in another form, and checks the result. It also compiles the LAMMPS plugin."""
