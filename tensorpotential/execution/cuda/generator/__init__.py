"""Writes CUDA source for any scheduled program. docs/cuda-design.md explains the kernels.

The source needs no header and no library, so NVRTC alone can compile it. `generate.py` is the entry
point, and `plan.py` describes what it returns.
"""
