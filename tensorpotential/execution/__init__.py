"""Runs a model on a structure.

loading.py opens whatever a user passes as a model. A `Predictor` (predictor.py) compiles it, and
chooses an executor: native/ for the C++ runtime, numpy_executor.py, onnx_executor.py, or chunked/
with one of tf/, jax/ and torch/. executor.py says what all executors take and return.
"""
