"""The blocks of a product of two equivariant tensors.

Trained weights refer to these blocks by position, so every rule here must select and order them
exactly as upstream GRACE does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib import resources

from tensorpotential._support.limits import MAX_BLOCKS, MAX_FACTORS
from tensorpotential.errors import ModelError
from tensorpotential.symmetry.blocks import Block, Blocks


@dataclass(frozen=True, kw_only=True)
class ProductRules:
    """The settings that select the blocks of a product. A limit of None does not apply."""

    signed: bool  # whether a history writes the parity after each degree
    symmetric: bool = False  # whether the inputs are equal, so that (a, b) stands for (b, a) too
    lmax: int  # the largest degree of the inputs
    Lmax: int  # the largest degree of the output
    keep_parity: tuple[tuple[int, int], ...] | None = None  # None keeps parity (−1)^L
    lmax_left: int | None = None
    lmax_right: int | None = None
    lmax_hist: int | None = None
    lmax_hist_left: int | None = None
    lmax_hist_right: int | None = None
    max_sum_l: int | None = None
    dropped: frozenset[tuple[str, int]] = frozenset()


@dataclass(frozen=True)
class Path:
    """One output block and the two input blocks that it couples."""

    out: Block
    left: Block
    right: Block


@cache
def built_in_drop_list(signed: bool) -> frozenset[tuple[str, int]]:
    """The blocks, as (history, L), that every product leaves out.

    They follow no known rule, so they are read from a data file.
    """
    name = "dropped_signed.txt" if signed else "dropped_plain.txt"
    dropped = set()
    for line in resources.files(__package__).joinpath(name).read_text("utf-8").splitlines():
        if not line.startswith("#"):
            left, *entries = line.split()
            for entry in entries:
                right, degrees = entry.split("@")
                dropped |= {(f"({left},{right})", int(L)) for L in degrees}
    return frozenset(dropped)


def _within(value: int, *limits: int | None) -> bool:
    return all(limit is None or value <= limit for limit in limits)


def _usable(left: Blocks, right: Blocks, rules: ProductRules) -> list[list[Block]]:
    """The blocks of the left and the right input that are within the limits, in pairing order."""
    sides = [
        (left, rules.lmax_left, rules.lmax_hist_left),
        (right, rules.lmax_right, rules.lmax_hist_right),
    ]
    return [
        [
            block
            for block in sorted(blocks, key=lambda block: block.pairing_key)
            if _within(block.l, rules.lmax, lmax)
            and _within(block.largest_past_degree, rules.lmax_hist, lmax_hist)
        ]
        for blocks, lmax, lmax_hist in sides
    ]


def pair_count(left: Blocks, right: Blocks, rules: ProductRules) -> int:
    """How many pairs of blocks `product_paths` has to consider."""
    return math.prod(map(len, _usable(left, right, rules)))


def _pairs(left: Blocks, right: Blocks, rules: ProductRules) -> Iterator[tuple[Block, Block]]:
    """The pairs of input blocks that the product couples."""
    left_blocks, right_blocks = _usable(left, right, rules)
    seen: set[frozenset[str]] = set()
    for a in left_blocks:
        for b in right_blocks:
            if not _within(a.degree_sum + b.degree_sum, rules.max_sum_l):
                continue
            if rules.symmetric:
                # Unsigned labels omit the parity, so this also skips some pairs that differ from
                # an earlier one only in parity. Upstream GRACE skips the same pairs.
                labels = frozenset({a.label(rules.signed), b.label(rules.signed)})
                if b.l > a.l or labels in seen:
                    continue
                seen.add(labels)
            yield a, b


@lru_cache(maxsize=256)
def product_paths(left: Blocks, right: Blocks, rules: ProductRules) -> tuple[Path, ...]:
    """List the output blocks of a product, each with the two input blocks that it couples.

    They are in storage order. Twins stay in the order in which they were made.
    """
    dropped = built_in_drop_list(rules.signed) | rules.dropped
    natural = ((L, (-1) ** L) for L in range(rules.Lmax + 1))
    allowed = set(natural if rules.keep_parity is None else rules.keep_parity)
    paths = []
    for a, b in _pairs(left, right, rules):
        history = f"({a.label(rules.signed)},{b.label(rules.signed)})"
        if history.count(",") >= MAX_FACTORS:  # each squaring doubles the length of a history
            raise ModelError(f"the product has over {MAX_FACTORS} factors. Lower its order.")
        parity = a.parity * b.parity
        with_itself = rules.symmetric and not rules.signed and a.storage_key == b.storage_key
        for L in range(abs(a.l - b.l), min(a.l + b.l, rules.Lmax) + 1):
            vanishes = with_itself and L % 2 == 1
            if (L, parity) in allowed and not vanishes and (history, L) not in dropped:
                paths.append(Path(Block(L, parity, history, a.degree_sum + b.degree_sum), a, b))
        if len(paths) > MAX_BLOCKS:
            raise ModelError(f"the product has over {MAX_BLOCKS} blocks. Lower lmax or Lmax.")

    placed, start = [], 0
    for path in sorted(paths, key=lambda path: path.out.storage_key):
        placed.append(replace(path, out=replace(path.out, start=start)))
        start += len(path.out.rows)
    return tuple(placed)
