"""Everything that needs PyTorch. Import this package only when that is so."""

from tensorpotential.extras import require

require("torch", extra="torch")
