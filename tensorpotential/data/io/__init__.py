"""The file formats of training data, one module for each program or format."""
