"""Writing and running ONNX files. Their graph is built in `backends.tf`."""
