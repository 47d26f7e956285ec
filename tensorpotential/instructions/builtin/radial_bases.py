"""Radial bases g_k(r), k = 1 … nfunc. All are float64, and zero from the cutoff on."""

import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin.cutoffs import PairCutoffs, cutoff_matrix, listed_by_pair
from tensorpotential.instructions.instruction import (
    ElementMap,
    EnvelopeOrder,
    Instruction,
    Number,
    Positive,
    Ref,
    Width,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import equal_to
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node


def stored_cutoff(ctx: Context, path: str, setting: float, always_double: bool = False) -> float:
    """Declare a cutoff that checkpoints store too, and return it. The stored value is preferred."""
    cutoff = float(ctx.fixed(path, setting, always_double=always_double))
    if not cutoff > 0:
        raise ModelError(f"the checkpoint gives it a cutoff of {cutoff} Å.")
    if abs(cutoff - setting) > 1e-6 * setting:
        warnings.warn(
            f"{ctx.name!r} has rcut {setting:g} Å in model.yaml but {cutoff:g} Å in the "
            "checkpoint, whose value is used. Do the two files belong together?",
            stacklevel=2,
        )
    return cutoff


def reduced_length(r: Node, cutoff: float) -> Node:
    """The bond length as a fraction of the cutoff: x = min(r / cutoff, 1)."""
    return b.function(b.affine(r, 1 / cutoff), "clamp")


def inside(x: Node) -> Node:
    """A mask that is 1 for x below the cutoff, and else 0."""
    return b.function(b.affine(x, -1, 1), "step")


def envelope(x: Node, p: float) -> Node:
    """The polynomial of order p that takes a basis smoothly to zero at the cutoff.

    f(x) = 1 − (p+1)(p+2)/2 · x^p + p(p+2) · x^(p+1) − p(p+1)/2 · x^(p+2)
    """
    linear = b.affine(x, -p * (p + 1) / 2, p * (p + 2))
    quadratic = b.affine(b.multiply(x, linear), 1, -(p + 1) * (p + 2) / 2)
    return b.multiply(b.affine(b.multiply(b.power(x, p), quadratic), 1, 1), inside(x))


def chebyshev(x: Node, count: int, second_kind: bool = False, reverse: bool = False) -> Node:
    """The Chebyshev polynomials T_k(t), or U_k(t), for k = 1 … count and t = ±(2x − 1)."""
    t = b.affine(x, -2, 1) if reverse else b.affine(x, 2, -1)
    if second_kind:
        return _second_kind(t, 1, count)
    return b.window(b.chebyshev(t, count + 1), 1, count)


def _second_kind(t: Node, first: int, count: int) -> Node:
    """U_k = 2 T_k + 2 T_(k−2) + …, with T_0 just once."""
    j, k = np.ogrid[: first + count, first : first + count]
    matrix = ((j <= k) & ((k - j) % 2 == 0)) * np.where(j, 2, 1)
    return b.matmul(b.chebyshev(t, first + count), b.constant(matrix))


def _repeated(x: Node, factors: np.ndarray) -> Node:
    return b.matmul(x, b.constant(factors[None]))


def _sines_over_x(x: Node, count: int) -> Node:
    """sin(kπx) / x = U_(k−1)(cos πx) · sin(πx) / x, which needs only two slow functions."""
    angle = b.affine(x, np.pi)
    polynomials = _second_kind(b.function(angle, "cos"), 0, count)
    return b.multiply(polynomials, b.multiply(b.function(angle, "sin"), b.power(x, -1)))


def _simplified_bessel(x: Node, count: int, cutoff: float) -> Node:
    """Sums of sinc(kπx) that are orthonormal and end with zero slope at the cutoff."""
    matrix = np.zeros((count + 1, count))
    d = 1.0
    for n in range(count):
        amplitude = (-1) ** n * np.sqrt(2) * cutoff**-1.5 / np.hypot(n + 1, n + 2)
        matrix[n : n + 2, n] = amplitude * (n + 2), amplitude * (n + 1)
        if n:
            e = n**2 * (n + 2) ** 2 / (4 * (n + 1) ** 4 + 1)
            matrix[:, n] += np.sqrt(e / d) * matrix[:, n - 1]
            d = 1 - e / d
            matrix[:, n] /= np.sqrt(d)
    return b.multiply(b.matmul(_sines_over_x(x, count + 1), b.constant(matrix)), inside(x))


def _squared_offsets(r: Node, grid: Node) -> Node:
    offsets = b.add(_repeated(r, -np.ones(grid.channels)), b.shared(grid, r))
    return b.multiply(offsets, offsets)


class RadialBasis(Instruction):
    """A radial basis with one cutoff for all elements.

    With x = r / rcut and the envelope f of order p:

    Cheb          T_k(2x − 1) · f(x)
    SBessel       simplified spherical Bessel functions, without an envelope
    RadSinBessel  sqrt(2 / rcut) · sin(kπx) / r · f(x)
    Gaussian      exp(scale · (r − grid_k)²) · f(x)
    """

    bonds: Ref
    basis_type: Literal["Cheb", "SBessel", "RadSinBessel", "Gaussian"]
    nfunc: Width
    rcut: Positive
    p: EnvelopeOrder = 5
    normalized: bool = False
    kind: Literal[1, 2] = 1
    reversed: bool = False
    rmin: Number = 0.0
    init_gamma: Positive = 1.0
    trainable: bool = False

    ignores_other_settings = True

    def lower(self, ctx: Context) -> Value:
        cutoff = stored_cutoff(ctx, "basis_function/rc", self.rcut)
        ctx.cutoffs.append(cutoff)
        x = reduced_length(ctx.get(self.bonds, "bond length").node, cutoff)
        match self.basis_type:
            case "SBessel":
                return Value("radial basis", _simplified_bessel(x, self.nfunc, cutoff))
            case "Cheb":
                g = chebyshev(x, self.nfunc, self.kind == 2, self.reversed)
                g = b.affine(g, np.pi**-0.5 if self.normalized else 1)
            case "RadSinBessel":
                g = self._sines(x, cutoff)
            case "Gaussian":
                g = self._gaussians(ctx, b.affine(x, cutoff))
        return Value("radial basis", b.multiply(g, envelope(x, self.p)))

    def _sines(self, x: Node, cutoff: float) -> Node:
        sines = b.affine(_sines_over_x(x, self.nfunc), np.sqrt(2))
        if not self.normalized:
            return b.affine(sines, cutoff**-1.5)
        from scipy.special import sici

        angles = np.pi * np.arange(1, self.nfunc + 1)[None]
        mean = np.sqrt(2) * sici(angles)[0]
        deviation = np.sqrt(2 * angles * sici(2 * angles)[0] - mean**2)
        centered = b.add(sines, b.shared(b.constant(-mean), x))
        return b.multiply(centered, b.shared(b.constant(1 / deviation), x))

    def _gaussians(self, ctx: Context, r: Node) -> Node:
        points = np.linspace(self.rmin, self.rcut, self.nfunc)
        spacing = (self.rcut - self.rmin) / max(self.nfunc - 1, 1) or 1.0
        start = equal_to(-0.5 / (self.init_gamma * spacing) ** 2)
        shape, trainable = (1, self.nfunc), self.trainable
        grid = ctx.weight("basis_function/grid", shape, equal_to(points), trainable=trainable)
        scale = ctx.weight("basis_function/scale", (), start, trainable=trainable)
        return b.function(b.multiply(_squared_offsets(r, grid), b.shared(scale, r)), "exp")


class BondSpecificRadialBasisFunction(Instruction):
    """A radial basis whose cutoff r_c depends on the bond's two elements. With x = r / r_c:

    Cheb          T_k(2x − 1) · f(x)
    RadSinBessel  sqrt(2 / r_c) · sin(kπx) / r · f(x), or √2 sin(kπx) / x · f(x) if `normalize`
    Gaussian      exp(−scales_k² (r − grid_k)²) · f(x)

    `cuts_longer_bases` says whether r_c also ends the bonds of another basis with a longer cutoff.
    """

    bonds: Ref
    element_map: ElementMap
    cutoff_dict: PairCutoffs | str
    cutoff: Positive = 5.0
    cutoff_type: str = "symmetric_bond"
    cutoff_function_param: EnvelopeOrder = 5
    basis_type: Literal["Cheb", "RadSinBessel", "Gaussian"] = "Cheb"
    nfunc: Width = 8
    normalize: bool = False
    init_gamma: Number = 1.0
    trainable: bool = False
    cuts_longer_bases: bool | None = None

    ignores_other_settings = True

    def for_elements(self, old: Sequence[str], new: Sequence[str]) -> Instruction:
        cutoffs = self.cutoff_dict
        cutoffs = cutoffs if isinstance(cutoffs, str) else listed_by_pair(cutoffs, new, self.cutoff)
        return super().for_elements(old, new).model_copy(update={"cutoff_dict": cutoffs})

    def lower(self, ctx: Context) -> Value:
        matrix = cutoff_matrix(self.cutoff_dict, ctx.elements, self.cutoff)
        cutoffs = ctx.fixed("bond_cutoff_map", matrix.reshape(-1, 1), per_pair=True)
        if not (cutoffs > 0).all():
            raise ModelError("a pair of elements has no positive cutoff. Check cutoff_dict.")
        ctx.pair_cutoffs.append(cutoffs.reshape(matrix.shape))
        ctx.cuts_longer_bases[ctx.name] = self.cuts_longer_bases

        def times_cutoff(x: Node, exponent: float) -> Node:
            return b.multiply(x, b.lookup(b.constant(cutoffs**exponent), "pair", "bond", True))

        x = b.function(times_cutoff(ctx.get(self.bonds, "bond length").node, -1), "clamp")
        match self.basis_type:
            case "Cheb":
                g = chebyshev(x, self.nfunc)
            case "RadSinBessel":
                g = b.affine(_sines_over_x(x, self.nfunc), np.sqrt(2))
                g = g if self.normalize else times_cutoff(g, -1.5)
            case "Gaussian":
                shape, trainable = (1, self.nfunc), self.trainable
                points = np.linspace(0, cutoffs.max(), self.nfunc)
                grid = ctx.weight("grid", shape, equal_to(points), trainable=trainable)
                scales = ctx.weight("scales", shape, equal_to(self.init_gamma), trainable=trainable)
                squares = b.shared(b.einsum("ak,ak->ak", scales, scales), x)
                exponents = b.multiply(_squared_offsets(times_cutoff(x, 1), grid), squares)
                g = b.function(b.affine(exponents, -1), "exp")
        return Value("radial basis", b.multiply(g, envelope(x, self.cutoff_function_param)))
