"""The trainer that uses TensorFlow and XLA, on CPUs or GPUs."""
