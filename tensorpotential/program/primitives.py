"""The primitive operations that all programs are made of.

The derivative of each primitive is again made of primitives (see gradient.py).

A value of the atom or bond domain is an array [item, row, channel]. A value of the weight domain
can have any shape, and does not depend on the structure.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Table:
    """The terms of a sparse sum. Each term has a few indices, [term, column], and one factor."""

    indices: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, terms: Iterable[Sequence[float]], columns: int) -> "Table":
        """Build a table from tuples of `columns` indices and a factor."""
        array = np.array(list(terms), float).reshape(-1, columns + 1)
        return cls(array[:, :-1].astype(np.int32), array[:, -1])

    def __len__(self) -> int:
        return len(self.factors)

    def columns(self, *order: int) -> "Table":
        """The same terms with the index columns in another order."""
        return Table(self.indices[:, order], self.factors)

    def select(self, mask: np.ndarray) -> "Table":
        """The terms that a mask, or an array of positions, picks."""
        return Table(self.indices[mask], self.factors[mask])

    def merged(self) -> "Table":
        """Sort the terms by index, add those with equal indices, and drop any that cancel."""
        if not len(self):
            return self
        keys = np.ravel_multi_index(tuple(self.indices.T), self.indices.max(axis=0) + 1)
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        sums = np.bincount(group, self.factors)
        kept = np.abs(sums) > 1e-14 * np.bincount(group, np.abs(self.factors))
        return Table(self.indices[first[kept]].astype(np.int32), sums[kept])


class Primitive:
    """The operation of a node. A subclass holds the settings, and the node holds the inputs.

    Runtime files store the names of these classes and of their fields, so those must not change.
    """


@dataclass(frozen=True, eq=False)
class Weight(Primitive):
    """The model's weight array of this name."""

    name: str


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A fixed array."""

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
    """The factor on each atom's energy in the sum that is differentiated.

    It is 1 unless the caller gives other factors, as the Hessian does.
    """


LookupKey = Literal["nothing", "center", "neighbor", "pair"]


@dataclass(frozen=True, eq=False)
class Lookup(Primitive):
    """out[item] = table[key]

    Depending on `by`, the key is 0, the element of the centre, the element of the neighbour, or
    centre · number of elements + neighbour.
    """

    by: LookupKey


@dataclass(frozen=True, eq=False)
class Add(Primitive):
    """The sum of inputs of one shape."""


@dataclass(frozen=True, eq=False)
class Cast(Primitive):
    """The input, converted to the node's precision."""


FunctionKind = Literal[
    "affine", "power", "exp", "sin", "cos", "tanh", "sigmoid", "step", "sign", "clamp", "log"
]


@dataclass(frozen=True, eq=False)
class Function(Primitive):
    """A function that is applied to each entry.

    "affine" is a·x + b, and "power" is x^a. "step" is 1 where x > 0 and 0 elsewhere. "clamp" limits
    x to [0, 1].
    """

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
    """A sum over neighbours, or one of its derivatives. No other primitive connects atoms.

    Consider this sum, where (a, b, c) is `rows[k]`:

        Σ_bonds ij Σ_k Σ_n center[i, k, n] · radial[ij, a, n] · angular[ij, b] · feature[j, c, n]

    Its four factors are called slots. The output is the derivative of the sum by the slot `result`,
    and the inputs are the other three slots, in order. So `result="center"` is the ordinary sum
    over neighbours, and the other choices are its derivatives. `feature` is an atom value, or a
    weight-domain array [element, row, channel].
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
    """A piecewise polynomial of degree 5 in a scalar from 0 to 1, or a derivative of it.

    The inputs are the scalar and the coefficients [1 or pairs of elements, interval, power, row,
    channel]. All intervals are equally long, and each polynomial's variable runs from 0 to 1 within
    its interval.
    """

    derivative: int = 0
