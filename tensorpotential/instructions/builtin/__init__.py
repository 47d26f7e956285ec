"""The instruction classes of GRACE, by family. `catalog.py` lists these modules."""
