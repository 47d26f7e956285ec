"""Everything that needs JAX. Import this package only when that is so."""

from tensorpotential._support.extras import require

require("jax", extra="jax")
