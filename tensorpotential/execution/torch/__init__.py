"""The code that needs PyTorch. Importing this package imports PyTorch, which takes seconds."""

from tensorpotential._support.extras import require

require("torch", extra="torch")
