"""The primitives. The derivative of each is made of these same primitives.

A value of the atom or bond domain is an array [item, row, channel]. A value of the weight
domain is any array, and does not depend on the structure.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Table:
    """The terms of a sparse multilinear form: indices [term, column] and a factor per term."""

    indices: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, terms: Iterable[Sequence[float]], columns: int) -> "Table":
        """From tuples (index, …, factor)."""
        array = np.array(list(terms), float).reshape(-1, columns + 1)
        return cls(array[:, :-1].astype(np.int32), array[:, -1])

    def __len__(self) -> int:
        return len(self.factors)

    def columns(self, *order: int) -> "Table":
        return Table(self.indices[:, order], self.factors)

    def select(self, mask: np.ndarray) -> "Table":
        return Table(self.indices[mask], self.factors[mask])

    def merged(self) -> "Table":
        """Sorted by index, with equal terms summed and those that cancel left out."""
        if not len(self):
            return self
        keys = np.ravel_multi_index(tuple(self.indices.T), self.indices.max(axis=0) + 1)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        sums = np.bincount(group, self.factors)
        kept = np.abs(sums) > 1e-14 * np.bincount(group, np.abs(self.factors))
        return Table(self.indices[first[kept]].astype(np.int32), sums[kept])


class Primitive:
    """What a node does. Subclasses hold the settings; the node holds the inputs."""


@dataclass(frozen=True, eq=False)
class Weight(Primitive):
    """The model's array of this name."""

    name: str


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    value: np.ndarray


@dataclass(frozen=True, eq=False)
class Reshape(Primitive):
    """A weight-domain array in the node's shape."""


@dataclass(frozen=True, eq=False)
class Einsum(Primitive):
    """A contraction of weight-domain arrays."""

    subscripts: str


@dataclass(frozen=True, eq=False)
class BondVectors(Primitive):
    """The vector from the centre to the neighbour, as three rows."""


@dataclass(frozen=True, eq=False)
class EnergyWeights(Primitive):
    """The factor on each atom's energy in the sum that is differentiated: 1, unless the caller of
    the native runtime gives others."""


LookupKey = Literal["nothing", "center", "neighbor", "pair"]


@dataclass(frozen=True, eq=False)
class Lookup(Primitive):
    """out[item] = table[key]. The key is 0, an element, or centre · elements + neighbour."""

    by: LookupKey


@dataclass(frozen=True, eq=False)
class Add(Primitive):
    """The sum of inputs of one shape."""


@dataclass(frozen=True, eq=False)
class Cast(Primitive):
    """The input in the node's precision."""


FunctionKind = Literal[
    "affine", "power", "exp", "sin", "cos", "tanh", "sigmoid", "step", "sign", "clamp", "log"
]


@dataclass(frozen=True, eq=False)
class Function(Primitive):
    """Entry by entry. affine: a·x + b; power: x^a; step: 1 where x > 0; clamp: x cut to [0, 1]."""

    kind: FunctionKind
    a: float = 0.0
    b: float = 0.0


@dataclass(frozen=True, eq=False)
class Window(Primitive):
    """out[…, target + k] = x[…, source + k] for k < count; other channels are zero."""

    source: int
    target: int
    count: int


@dataclass(frozen=True, eq=False)
class Mix(Primitive):
    """out[o] = Σ factor · x[a] over the terms (o, a)."""

    table: Table


@dataclass(frozen=True, eq=False)
class Couple(Primitive):
    """out[o] = Σ factor · left[a] · right[b] over the terms (o, a, b), channel by channel.

    One of the three may have a single channel: an input is then broadcast, the output summed.
    """

    table: Table


@dataclass(frozen=True, eq=False)
class Linear(Primitive):
    """out[o] = Σ factor · x[a] @ W[e, g] over the terms (o, a, g).

    W is [1 or elements, matrices, in, out], or […, out, in] if `transposed`. e is the atom's
    element, if W has more than one.
    """

    table: Table
    transposed: bool = False


Slot = Literal["center", "radial", "angular", "feature"]
SLOTS: tuple[Slot, ...] = ("center", "radial", "angular", "feature")


@dataclass(frozen=True, eq=False)
class Aggregate(Primitive):
    """The only primitive that looks at neighbours: a derivative of the form

        Σ_bonds ij Σ_k Σ_n center[i, k, n] · radial[ij, a, n] · angular[ij, b] · feature[j, c, n]

    where (a, b, c) is `rows[k]`. The output is the derivative with respect to the slot `result`,
    and the inputs are the other three slots in order. So "center" is the sum over neighbours.
    `feature` is an atom value, or a weight-domain array [element, row, channel].
    """

    rows: np.ndarray
    result: Slot = "center"

    @property
    def input_slots(self) -> list[Slot]:
        return [slot for slot in SLOTS if slot != self.result]


@dataclass(frozen=True, eq=False)
class Harmonics(Primitive):
    """The real spherical harmonics of three rows (x, y, z), differentiated dx, dy and dz times."""

    lmax: int
    dx: int = 0
    dy: int = 0
    dz: int = 0


@dataclass(frozen=True, eq=False)
class Chebyshev(Primitive):
    """Channel k is the Chebyshev polynomial T_k of a scalar."""


SPLINE_TERMS = 6


@dataclass(frozen=True, eq=False)
class Spline(Primitive):
    """A piecewise quintic of a scalar in [0, 1], or a derivative of it.

    The coefficients are [1 or pairs of elements, interval, power, row, channel], in the
    coordinate that runs from 0 to 1 within each of the equal intervals.
    """

    derivative: int = 0
