"""Functions that build the nodes of a program, and work out their shapes and precisions.

The functions that a user's own instruction may call raise a ModelError if the shapes do not fit.
The others only assert, because a wrong shape there is a bug in this package.
"""

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from tensorpotential.errors import ModelError, suggest
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Domain, Node
from tensorpotential.program.primitives import Table


def _shape_error(operation: str, needs: str, *operands: Node) -> ModelError:
    given = " and ".join(f"{x.domain}{list(x.shape)}" for x in operands)
    return ModelError(f"{operation} got {given}, but needs {needs}.")


# ---- the weight domain


def weight(name: str, shape: Sequence[int]) -> Node:
    """The model's weight array of this name."""
    return Node(p.Weight(name), (), "weight", tuple(shape), True)


def constant(value: Any) -> Node:
    """A fixed array that does not depend on the structure."""
    array = np.asarray(value, np.float64)
    return Node(p.Constant(array), (), "weight", array.shape, True)


def reshape(x: Node, *shape: int) -> Node:
    """Reshape a weight-domain array. One length may be −1, as in NumPy."""
    size = math.prod(x.shape)
    shape = tuple(size // -math.prod(shape) if n == -1 else n for n in shape)
    assert math.prod(shape) == size
    return Node(p.Reshape(), (x,), "weight", shape, True)


def einsum(subscripts: str, *operands: Node) -> Node:
    """Contract weight-domain arrays, as `numpy.einsum` does."""
    given, result = subscripts.split("->")
    sizes: dict[str, int] = {}
    for letters, operand in zip(given.split(","), operands, strict=True):
        for letter, size in zip(letters, operand.shape, strict=True):
            assert sizes.setdefault(letter, size) == size
    return Node(p.Einsum(subscripts), operands, "weight", tuple(sizes[k] for k in result), True)


# ---- sources of atom and bond values


def bond_vectors() -> Node:
    """The vector of each bond, from the centre to the neighbour, as three rows."""
    return Node(p.BondVectors(), (), "bond", (3, 1), True)


def energy_weights() -> Node:
    """The factor on each atom's energy in the sum that is differentiated. It is normally 1."""
    return Node(p.EnergyWeights(), (), "atom", (1, 1), True)


def lookup(table: Node, by: p.LookupKey, domain: Domain, double: bool = False) -> Node:
    """Give each atom or bond the entry of `table` for its element, or for its pair of elements.

    `table` has the shape [key, row, channel], [key, channel] or [key].
    """
    shape = (1, 1, *table.shape[1:])[-2:]
    return Node(p.Lookup(by), (reshape(table, -1, *shape),), domain, shape, double)


def shared(value: Node, like: Node) -> Node:
    """Give every atom or bond of `like` the same array `value`, of shape [row, channel]."""
    return lookup(reshape(value, 1, *value.shape), "nothing", like.domain, like.double)


def filled(value: float, domain: Domain, shape: Sequence[int], double: bool) -> Node:
    """Give every atom or bond an array in which all entries are `value`."""
    return lookup(constant(np.full((1, *shape), value)), "nothing", domain, double)


def harmonics(u: Node, lmax: int) -> Node:
    """The real spherical harmonics up to degree `lmax` of the unit vectors `u`."""
    return Node(p.Harmonics(lmax), (u,), "bond", ((lmax + 1) ** 2, 1), True)


def chebyshev(t: Node, count: int) -> Node:
    """The first `count` Chebyshev polynomials of the scalar `t`, one in each channel."""
    return Node(p.Chebyshev(), (t,), t.domain, (1, count), True)


# ---- entry by entry


def cast(x: Node, double: bool) -> Node:
    """Convert to float64 if `double` is true, and otherwise to the precision of the executor."""
    return x if x.double == double else Node(p.Cast(), (x,), x.domain, x.shape, double)


def add(*terms: Node) -> Node:
    """Add values of the same shape. The sum is float64 if any term is."""
    first, double = terms[0], any(term.double for term in terms)
    if any((term.domain, term.shape) != (first.domain, first.shape) for term in terms):
        raise _shape_error("add", "terms of one shape", *terms)
    if len(terms) == 1:
        return first
    return Node(p.Add(), tuple(cast(t, double) for t in terms), first.domain, first.shape, double)


def function(x: Node, kind: p.FunctionKind, a: float = 0.0, b: float = 0.0) -> Node:
    """Apply a function to each entry. `primitives.Function` lists the kinds."""
    if kind not in (kinds := get_args(p.FunctionKind)):
        raise ModelError(f"there is no function {kind!r}. {suggest(kind, kinds)}")
    return Node(p.Function(kind, float(a), float(b)), (x,), x.domain, x.shape, x.double)


def affine(x: Node, scale: float = 1.0, offset: float = 0.0) -> Node:
    """Compute scale · x + offset for each entry."""
    return x if (scale, offset) == (1, 0) else function(x, "affine", scale, offset)


def power(x: Node, exponent: float) -> Node:
    """Raise each entry to a fixed power."""
    return x if exponent == 1 else function(x, "power", exponent)


def window(x: Node, source: int, count: int, target: int = 0, channels: int | None = None) -> Node:
    """Take `count` channels of `x`, starting at channel `source`.

    If `channels` is given, the result has that many. The copied ones then start at `target`, and
    the others are zero.
    """
    channels = channels or count
    assert 0 < count <= min(x.channels - source, channels - target)
    if x.channels == count == channels:
        return x
    return Node(p.Window(source, target, count), (x,), x.domain, (x.rows, channels), x.double)


def concatenate_channels(*parts: Node) -> Node:
    """Join values with the same rows along the channel axis."""
    starts = np.cumsum([0, *(part.channels for part in parts)]).tolist()
    return add(*(window(x, 0, x.channels, starts[k], starts[-1]) for k, x in enumerate(parts)))


# ---- multilinear forms


def mix(x: Node, table: Table, rows: int) -> Node:
    """Form `rows` linear combinations of the rows of `x`. See `primitives.Mix`."""
    return Node(p.Mix(table.merged()), (x,), x.domain, (rows, x.channels), x.double)


def take_rows(x: Node, rows: Sequence[int]) -> Node:
    """Select rows of `x`, in the given order. A row may be selected several times."""
    if list(rows) == list(range(x.rows)):
        return x
    return mix(x, Table.of(((k, row, 1) for k, row in enumerate(rows)), 2), len(rows))


def couple(left: Node, right: Node, table: Table, rows: int, channels: int | None = None) -> Node:
    """Form sums of products of the rows of two values. See `primitives.Couple`.

    Pass `channels=1` to sum over the channels as well.
    """
    widest = max(left.channels, right.channels)
    widths = sorted([left.channels, right.channels, channels or widest])
    assert left.domain == right.domain and widths[1] == widths[2] and widths[0] in (1, widest)
    if left is right:  # x[a] · x[b] and x[b] · x[a] are one term
        out, a, b = table.indices.T
        table = Table(np.stack([out, np.maximum(a, b), np.minimum(a, b)], 1), table.factors)
    double = left.double and right.double
    inputs = (cast(left, double), cast(right, double))
    return Node(p.Couple(table.merged()), inputs, left.domain, (rows, channels or widest), double)


def multiply(left: Node, right: Node) -> Node:
    """Multiply two values entry by entry. A single row or channel is broadcast."""
    sizes = zip(left.shape, right.shape, strict=False)
    if not left.domain == right.domain != "weight" or any(len({1, *pair}) > 2 for pair in sizes):
        raise _shape_error(
            "multiply", "features whose rows and channels are equal or 1", left, right
        )
    rows = max(left.rows, right.rows)
    terms = ((row, row % left.rows, row % right.rows, 1) for row in range(rows))
    return couple(left, right, Table.of(terms, 3), rows)


def dot(left: Node, right: Node, factor: float = 1.0) -> Node:
    """Sum factor · left · right over all rows and channels."""
    if not left.domain == right.domain != "weight" or left.shape != right.shape:
        raise _shape_error("dot", "two features of one shape", left, right)
    return couple(left, right, Table.of(((0, k, k, factor) for k in range(left.rows)), 3), 1, 1)


def linear(x: Node, matrices: Node, table: Table, rows: int, transposed: bool = False) -> Node:
    """Mix the channels of `x`, with a choice of matrices for each row. See `primitives.Linear`."""
    n_in, n_out = matrices.shape[:1:-1] if transposed else matrices.shape[2:]
    assert n_in == x.channels and (x.domain == "atom" or matrices.shape[0] == 1)
    op = p.Linear(table.merged(), transposed)
    return Node(op, (x, matrices), x.domain, (rows, n_out), x.double)


def matmul(x: Node, matrix: Node, factor: float = 1.0) -> Node:
    """Multiply every row of `x` by a matrix [in, out].

    If `matrix` has the shape [element, in, out], each atom uses the matrix of its element.
    """
    is_matrix = matrix.domain == "weight" and len(matrix.shape) > 1
    if x.domain == "weight" or not is_matrix or matrix.rows != x.channels:
        raise _shape_error("matmul", "a feature [row, in] and a weight [in, out]", x, matrix)
    table = Table.of(((row, row, 0, factor) for row in range(x.rows)), 3)
    return linear(x, reshape(matrix, -1, 1, *matrix.shape[-2:]), table, x.rows)


def aggregate(radial: Node, angular: Node, feature: Node, rows: Sequence[Sequence[int]]) -> Node:
    """Sum over the neighbours j of each atom i.

    out[i, k] = Σ_j radial[ij, a] · angular[ij, b] · feature[j, c], where (a, b, c) = rows[k]
    """
    assert radial.channels == feature.channels and angular.channels == 1
    if feature.domain == "atom":
        feature = cast(feature, radial.double)
    inputs = (radial, cast(angular, radial.double), feature)
    op = p.Aggregate(np.array(rows, np.int32))
    return Node(op, inputs, "atom", (len(rows), radial.channels), radial.double)
