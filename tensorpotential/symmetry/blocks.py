"""The blocks of an equivariant tensor.

The rows of such a tensor come in blocks. A block of degree l has 2l+1 rows, which rotate like the
spherical harmonics of that degree. Stored weights refer to blocks by their position in one of three
orders, so the sort keys in this module must never change.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Block:
    """The 2l+1 rows, from `start` on, that share a degree, a parity and a history.

    The history says which blocks were multiplied to make this one: "(1,2)" is the product of a
    block of degree 1 and one of degree 2. It is empty for a block that is not a product.
    """

    l: int
    parity: int
    history: str = ""
    degree_sum: int = 0  # the sum of the degrees of the harmonics that were multiplied to make it
    start: int = 0

    @property
    def rows(self) -> range:
        """The indices of this block's rows in its tensor."""
        return range(self.start, self.start + 2 * self.l + 1)

    @property
    def symmetry(self) -> tuple[int, int]:
        """The degree and the parity. A linear map can mix only blocks that agree in both."""
        return self.l, self.parity

    @property
    def storage_key(self) -> tuple[int, int, str]:
        """The sort key for the blocks of a tensor. Blocks with equal keys are called twins."""
        return self.l, self.parity, self.history

    @property
    def reduction_key(self) -> tuple[int, int, str]:
        """The sort key that assigns the weights of a reduction to its input blocks."""
        return self.parity, self.l, self.history

    @property
    def pairing_key(self) -> tuple[int, str, int]:
        """The sort key for the order in which a product goes through its input blocks."""
        return self.l, self.history, self.parity

    @property
    def largest_past_degree(self) -> int:
        """The largest degree that occurs in the history, which `lmax_hist` limits."""
        return max(map(int, re.findall(r"\d+", self.history)), default=0)

    def label(self, signed: bool) -> str:
        """The text that stands for this block in the history of a product."""
        sign = "+" if self.parity > 0 else "-"
        return f"{self.history}{self.l}{sign if signed else ''}"


Blocks = tuple[Block, ...]


def fresh_blocks(symmetries: Iterable[tuple[int, int]]) -> Blocks:
    """Make one block without a history for each (l, parity), in storage order."""
    blocks: list[Block] = []
    for l, parity in sorted(set(symmetries)):
        blocks.append(Block(l, parity, "", l, row_count(blocks)))
    return tuple(blocks)


def harmonic_blocks(lmax: int) -> Blocks:
    """The blocks of the spherical harmonics up to this degree. Their parity is (−1)^l."""
    return fresh_blocks((l, (-1) ** l) for l in range(lmax + 1))


def row_count(blocks: Iterable[Block]) -> int:
    """The number of rows that these blocks have together."""
    return sum(len(block.rows) for block in blocks)


def has_twins(blocks: Blocks) -> bool:
    """Whether two of these blocks have the same degree, parity and history."""
    return len({block.storage_key for block in blocks}) < len(blocks)
