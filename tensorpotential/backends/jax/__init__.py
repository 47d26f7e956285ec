"""Everything that needs JAX. Import this package only when that is so."""

from tensorpotential.extras import require

require("jax", extra="jax")
