"""The built-in instruction classes, by family. `catalog.py` must import every module with one."""
