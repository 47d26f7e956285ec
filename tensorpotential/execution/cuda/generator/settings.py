"""The choices that the generator has: what the card can do, and the sizes that tune its kernels."""

from dataclasses import dataclass

# The architectures with fast float64, such as the A100, H100 and B200. Other cards run it at 1/32
# of the speed of float32 or less, and gain nothing from their tensor cores.
_FAST_FLOAT64 = (80, 90, 100)


def has_tensor_cores(architecture: int, ctype: str) -> bool:
    """Whether matrix products of this type use tensor cores. `architecture` is 90 for sm_90."""
    return architecture in _FAST_FLOAT64 if ctype == "double" else architecture >= 80


@dataclass(frozen=True)
class Tuning:
    """Sizes that change the speed, and the results only by rounding.

    They are chosen so that few registers spill. `benchmarks/gpu.py --tuning` times other values.
    """

    heavy: int = 2048  # multiply-adds per atom from which a node gets a kernel of its own kind
    small_registers: int = 168

    linear_columns: int = 64  # the output channels of one warp
    linear_spare: int = 96  # the registers that a thread gets beyond its sums

    product_live: int = 176  # the values in registers, beyond which a product is cut into parts
    product_terms: int = 10_000  # the most in one part
    product_ahead: int = 24  # the loads that are issued before they are needed

    bond_terms: int = 112  # the sums over neighbours, or their adjoints, that one lane holds
    bond_spare: int = 56  # the registers that a thread gets beyond those
    bond_lanes: int = 16  # the fewest lanes that share a bond, if it has that many channels
    bond_unroll: int = 1
