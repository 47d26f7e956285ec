"""The blocks of an equivariant tensor, and the orders in which weights refer to them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Block:
    """The 2l+1 rows, from `start` on, that share a degree, a parity and a coupling history."""

    l: int
    parity: int
    history: str = ""
    degree_sum: int = 0  # of the harmonics that went into it
    start: int = 0

    @property
    def rows(self) -> range:
        return range(self.start, self.start + 2 * self.l + 1)

    @property
    def symmetry(self) -> tuple[int, int]:
        return self.l, self.parity

    @property
    def storage_key(self) -> tuple[int, int, str]:
        """Orders the rows of every tensor. Blocks with equal keys are called twins."""
        return self.l, self.parity, self.history

    @property
    def reduction_key(self) -> tuple[int, int, str]:
        """Orders the weights of a reduction."""
        return self.parity, self.l, self.history

    @property
    def pairing_key(self) -> tuple[int, str, int]:
        """Orders the walk over the pairs of a product."""
        return self.l, self.history, self.parity

    @property
    def largest_past_degree(self) -> int:
        return max(map(int, re.findall(r"\d+", self.history)), default=0)

    def label(self, signed: bool) -> str:
        """How this block is spelt in the history of a product."""
        sign = "+" if self.parity > 0 else "-"
        return f"{self.history}{self.l}{sign if signed else ''}"


Blocks = tuple[Block, ...]


def fresh_blocks(symmetries: Iterable[tuple[int, int]]) -> Blocks:
    """One block without a history for each (l, parity), in storage order."""
    blocks: list[Block] = []
    for l, parity in sorted(set(symmetries)):
        blocks.append(Block(l, parity, "", l, row_count(blocks)))
    return tuple(blocks)


def harmonic_blocks(lmax: int) -> Blocks:
    return fresh_blocks((l, (-1) ** l) for l in range(lmax + 1))


def row_count(blocks: Iterable[Block]) -> int:
    return sum(len(block.rows) for block in blocks)


def has_twins(blocks: Blocks) -> bool:
    return len({block.storage_key for block in blocks}) < len(blocks)
