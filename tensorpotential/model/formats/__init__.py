"""The file formats of models: from bytes to objects and back, one module for each format."""
