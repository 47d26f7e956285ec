"""Writes a model in another format, and compiles the LAMMPS plugin.

- writing.py has one function for each format: checkpoint, FS, runtime file, ONNX and SavedModel.
- checks.py compares what was written with the model, before the file gets its final name.
- runtime_file.py, saved_model.py and onnx/ compile a model for those three formats.
- The layout of each file, such as the keys of the FS file, is in model/formats/.
"""
