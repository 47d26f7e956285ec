"""Writes ONNX files: a TensorFlow graph is built, and tf2onnx converts it."""
