"""The basis of an FS file: polynomials in the components of a one-particle basis."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import (
    Degree,
    Instruction,
    Number,
    Ref,
    Settings,
    Width,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.blocks import harmonic_blocks

Monomial = tuple[int, ...]  # the row of each factor


class Polynomial(Settings):
    """One basis function of an FS file, for each of the first `channels` channels n.

    B[n] = Σ_t gen_cgs[t] · Π_s A[n, ls[s], ms_combs[t · rank + s]]
    """

    ls: Annotated[tuple[Degree, ...], Field(min_length=1, max_length=12)]
    ms_combs: tuple[int, ...]
    gen_cgs: Annotated[tuple[Number, ...], Field(min_length=1)]
    channels: Width

    @model_validator(mode="after")
    def _check(self) -> Any:
        if len(self.ms_combs) != len(self.ls) * len(self.gen_cgs):
            raise ValueError("ms_combs needs one m for each of ls and each of gen_cgs")
        if any(abs(m) > self.ls[k % len(self.ls)] for k, m in enumerate(self.ms_combs)):
            raise ValueError("each m of ms_combs must be from -l to l")
        return self

    def terms(self) -> list[tuple[Monomial, float]]:
        """Each term as the rows of A that it multiplies, and its coefficient."""
        ls = np.array(self.ls)
        rows = np.sort(ls * (ls + 1) + np.reshape(self.ms_combs, (-1, len(ls))), axis=1)
        return list(zip(map(tuple, rows.tolist()), self.gen_cgs, strict=True))


def _sums_of_products(x: Node, sums: Sequence[Sequence[tuple[Monomial, float]]]) -> Node:
    """Evaluate sums of monomials in the rows of x, with one output row for each sum.

    All monomials must have the same number of factors. Each is computed as the product of its two
    halves, so that common halves are computed once.
    """
    terms = [(row, *term) for row, some in enumerate(sums) for term in some]
    rank = len(terms[0][1])
    if rank == 1:
        return b.mix(x, Table.of(((row, a, c) for row, (a,), c in terms), 2), len(sums))

    def products(monomials: set[Monomial]) -> tuple[Node, dict[Monomial, int]]:
        if len(next(iter(monomials))) == 1:
            return x, {monomial: monomial[0] for monomial in monomials}
        rows = {monomial: row for row, monomial in enumerate(sorted(monomials))}
        return _sums_of_products(x, [[(monomial, 1.0)] for monomial in rows]), rows

    half = rank // 2
    lefts, rights = {m[:half] for _, m, _ in terms}, {m[half:] for _, m, _ in terms}
    left, in_left = products(lefts if rank % 2 else lefts | rights)
    right, in_right = products(rights) if rank % 2 else (left, in_left)
    table = Table.of(((row, in_left[m[:half]], in_right[m[half:]], c) for row, m, c in terms), 3)
    return b.couple(left, right, table, len(sums))


class FSPolynomials(Instruction):
    """The densities of an FS file: linear combinations of its polynomials B_f.

    out[i, p] = Σ_f Σ_n coeff/f[element of i, n, p] · B_f[i, n]
    """

    basis: Ref
    polynomials: Annotated[tuple[Polynomial, ...], Field(min_length=1)]
    n_out: Width

    # The order of the functions in the FS file that this was read from, on which active sets
    # depend: for each element, the polynomial and the channel of each function.
    _file_order: Mapping[str, Sequence[tuple[int, int]]] | None = PrivateAttr(None)

    def groups(self) -> dict[tuple[int, int], list[int]]:
        """The numbers of the polynomials, by (rank, channels). A group is evaluated together."""
        groups: dict[tuple[int, int], list[int]] = {}
        for number, polynomial in enumerate(self.polynomials):
            groups.setdefault((len(polynomial.ls), polynomial.channels), []).append(number)
        return groups

    def lower(self, ctx: Context) -> Value:
        basis = ctx.feature(self.basis)
        lmax = max(max(polynomial.ls) for polynomial in self.polynomials)
        if basis.blocks[: lmax + 1] != harmonic_blocks(lmax):
            raise ModelError(f"{self.basis!r} must be a one-particle basis with lmax ≥ {lmax}.")

        terms = []
        for (_, channels), numbers in self.groups().items():
            if channels > basis.node.channels:
                raise ModelError(f"{self.basis!r} has fewer than {channels} channels.")
            sums = [self.polynomials[number].terms() for number in numbers]
            values = _sums_of_products(b.window(basis.node, 0, channels), sums)
            shape = (len(ctx.elements), channels, self.n_out)
            weights = [ctx.weight(f"coeff/{k}", shape, per_element=True) for k in numbers]
            slots = map(b.constant, ctx.identity(len(numbers)))
            stacked = b.add(*(b.einsum("g,enp->egnp", next(slots), w) for w in weights))
            table = Table.of(((0, row, row, 1) for row in range(len(numbers))), 3)
            terms.append(b.linear(values, stacked, table, 1))
        return Value("atomic feature", b.add(*terms), harmonic_blocks(0))
