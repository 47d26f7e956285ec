"""The code that needs JAX. Importing this package imports JAX, which takes seconds."""

from tensorpotential._support.extras import require

require("jax", extra="jax")
