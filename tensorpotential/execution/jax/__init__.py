"""The code that needs JAX. Importing this package imports JAX, which takes seconds."""

import os

from tensorpotential._support.extras import require

# Without this, JAX takes three quarters of the card's memory at once. A user's own limit stays.
if not any(f"XLA_{x}_MEM_FRACTION" in os.environ for x in ("CLIENT", "PYTHON_CLIENT")):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

require("jax", extra="jax")
