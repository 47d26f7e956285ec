"""The small language that every model is translated into, and the compiler for it.

A program is a graph (graph.py) of a few primitive operations on atoms and bonds (primitives.py).
This package builds programs, differentiates them, simplifies them (passes/) and orders them for an
executor (schedule.py). It knows nothing of GRACE's instructions, of files or of frameworks.
"""
