"""Everything that needs PyTorch. Import this package only when that is so."""

from tensorpotential._support.extras import require

require("torch", extra="torch")
