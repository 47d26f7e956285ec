"""What TensorFlow, JAX, PyTorch and ONNX share: running a program on chunks of atoms.

chunks.py cuts a structure into chunks, and stages.py runs one stage of a program on one chunk, with
the interpreter in tiles.py or unfused.py. The loop over the chunks is in Python for the calculator
(executor.py), and otherwise within the framework (dense.py).
"""
