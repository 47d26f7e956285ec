"""The Python side of the CUDA engine: it generates kernels for a program and compiles them.

The native runtime launches them (cpp_export/runtime/cuda). Nothing here needs a GPU, except
`executor.py`.
"""
