"""What TensorFlow, JAX, PyTorch and ONNX share: running a program on chunks of atoms."""
