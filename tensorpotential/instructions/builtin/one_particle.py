"""One-particle bases: the sums over an atom's neighbours. An isolated atom gets zero."""

from typing import Literal

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin import radial_bases
from tensorpotential.instructions.builtin.dense import MLP, by_degree, project_embedding, scaled
from tensorpotential.instructions.builtin.products import DropList, coupling_table, nonempty_paths
from tensorpotential.instructions.instruction import (
    Activation,
    Degree,
    EnvelopeOrder,
    Index,
    Instruction,
    Number,
    Positive,
    Ref,
    Symmetries,
    Width,
    Widths,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import LoraConfig
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table
from tensorpotential.symmetry.blocks import harmonic_blocks, row_count
from tensorpotential.symmetry.products import ProductRules


class _NeighborSum(Instruction):
    """The base of the bases that sum over an atom's bonds and divide by `avg_n_neigh`."""

    angular: Ref
    avg_n_neigh: Positive | dict[Index, Number] = 1.0
    sum_neighbors: Literal[True] = True  # false is not supported, and no known model has it

    def _harmonics(self, ctx: Context, lmax: int | None) -> tuple[Node, int]:
        y = ctx.get(self.angular, "spherical harmonic")
        available = y.blocks[-1].l
        if lmax is not None and lmax > available:
            raise ModelError(f"lmax is {lmax}, but {self.angular!r} only goes up to {available}.")
        return y.node, available if lmax is None else lmax

    def _common_factor(self) -> float:
        """1 / avg_n_neigh if that is one number for all elements, and else 1."""
        return 1.0 if isinstance(self.avg_n_neigh, dict) else 1 / self.avg_n_neigh

    def _with_center_factor(self, ctx: Context, total: Node) -> Node:
        """Divide by the avg_n_neigh of the central atom, if each element has its own."""
        if not isinstance(self.avg_n_neigh, dict):
            return total
        counts = ctx.per_element("avg_n_neigh", self.avg_n_neigh)
        factors = b.constant(1 / np.where(counts > 0, counts, 1))
        return b.multiply(total, b.lookup(factors, "center", "atom"))

    def _scalar_sum(self, ctx: Context, radial: Node, y: Node, z: Node | None) -> Value:
        """Sum R · Y · z over the bonds, where z[element, 1 or l, n] is taken at the neighbour."""
        z = z or b.constant(np.ones((len(ctx.elements), 1, radial.channels)))
        blocks = harmonic_blocks(radial.rows - 1)
        rows = [(block.l, row, block.l % z.rows) for block in blocks for row in block.rows]
        total = b.aggregate(radial, y, scaled(z, self._common_factor()), rows)
        return Value("atomic feature", self._with_center_factor(ctx, total), blocks)


class SingleParticleBasisFunctionScalarInd(_NeighborSum):
    """The one-particle basis, in which each neighbour is marked by its element.

    A[i, lm, n] = Σ_j R[ij, l, n] · Y[ij, lm] · dense(Z)[j, n] / avg_n_neigh
    """

    radial: Ref
    indicator: Ref | None = None
    indicator_l_depend: bool = False
    lmax: Degree | None = None
    lora_config: LoraConfig | None = None

    def lower(self, ctx: Context) -> Value:
        radial = ctx.get(self.radial, "radial function").node
        y, lmax = self._harmonics(ctx, self.lmax)
        if radial.rows != lmax + 1:
            raise ModelError(f"{self.radial!r} has lmax {radial.rows - 1}, and must have {lmax}.")
        z = None
        if self.indicator:
            degrees = radial.rows if self.indicator_l_depend else 1
            width = radial.channels * degrees
            z = project_embedding(ctx, self.indicator, "lin_transform", width, self.lora_config)
            z = by_degree(z, degrees)
        return self._scalar_sum(ctx, radial, y, z)


class _MessageSum(_NeighborSum):
    """The base of the bases that pass messages: they sum a feature of each neighbour."""

    keep_parity: Symmetries | None = None
    l_max_ind: Index | None = None
    max_sum_l: Index | None = None
    history_drop_list: DropList = ()

    ignores_other_settings = True

    def _with_elements(self, ctx: Context, indicator: Value, embedding: str) -> Value:
        """Add dense(Z) to each true scalar block of the indicator."""
        x = indicator.node
        z = b.lookup(project_embedding(ctx, embedding, "chem_linear", x.channels), "center", "atom")
        scalars = [(block.start, 0, 1) for block in indicator.blocks if block.symmetry == (0, 1)]
        total = b.add(x, b.mix(z, Table.of(scalars, 2), x.rows))
        return Value(indicator.kind, total, indicator.blocks)

    def _message_sum(
        self, ctx: Context, radial: Node, indicator: Value, lmax: int, Lmax: int, normalize: bool
    ) -> Value:
        """Sum the product of R · Y and the neighbour's indicator over the bonds."""
        y = ctx.get(self.angular, "spherical harmonic")
        rules = ProductRules(
            signed=True,
            lmax=lmax,
            Lmax=Lmax,
            keep_parity=self.keep_parity,
            lmax_right=self.l_max_ind,
            max_sum_l=self.max_sum_l,
            dropped=frozenset(self.history_drop_list),
        )
        paths = nonempty_paths(ctx, y.blocks, indicator.blocks, rules)
        if indicator.node.channels != radial.channels:
            raise ModelError(
                f"its indicator has {indicator.node.channels} channels, "
                f"and must have n_rad_max = {radial.channels}."
            )
        if (needed := max(path.left.l for path in paths)) >= radial.rows:
            raise ModelError(f"its radial function has lmax {radial.rows - 1}, and needs {needed}.")

        # Sum first, couple after: the coefficients are applied once per atom, not per bond.
        used = {(p.left.l, m, x) for p in paths for x in p.right.rows for m in p.left.rows}
        rows = sorted(used, key=lambda row: (row[0], row[2], row[1]))
        position = np.zeros((y.node.rows, indicator.node.rows), int)
        position[tuple(np.array(rows)[:, 1:].T)] = np.arange(len(rows))
        coupling = coupling_table(paths, normalize)
        out, m, x = coupling.indices.T
        table = Table(np.stack([out, position[m, x]], 1), coupling.factors * self._common_factor())

        blocks = tuple(path.out for path in paths)
        total = b.mix(b.aggregate(radial, y.node, indicator.node, rows), table, row_count(blocks))
        return Value("atomic feature", self._with_center_factor(ctx, total), blocks)


class SingleParticleBasisFunctionEquivariantInd(_MessageSum):
    """The message-passing basis, in which each neighbour is marked by its equivariant feature I.

    out[i, LM, n] = Σ_j Σ C[LM, lm, l'm'] R[ij, l, n] Y[ij, lm] I[j, l'm', n] / avg_n_neigh
    """

    radial: Ref
    indicator: Ref
    lmax: Degree
    Lmax: Degree
    normalize: bool = False
    chemical_embedding: Ref | None = None

    ignored_keys = frozenset({"radia_basis", "radial_basis", "hidden_layers", "n_out"})

    def lower(self, ctx: Context) -> Value:
        radial = ctx.get(self.radial, "radial function").node
        indicator = ctx.feature(self.indicator)
        if self.chemical_embedding:
            if sum(block.symmetry == (0, 1) for block in indicator.blocks) != 1:
                raise ModelError("chemical_embedding needs an indicator with one scalar block.")
            indicator = self._with_elements(ctx, indicator, self.chemical_embedding)
        return self._message_sum(ctx, radial, indicator, self.lmax, self.Lmax, self.normalize)


class SPBF(_MessageSum):
    """A one-particle or message-passing basis with a radial function of its own.

    Which of the two it is depends on `indicator`. The radial function depends on both elements:

        R[ij] = f(x) · MLP(T_1(2x − 1) … T_K(2x − 1), Z_i, Z_j),    x = r / rcut
    """

    bonds: Ref
    chemical_embedding: Ref
    n_rad_max: Width
    n_rad_basis: Width
    rcut: Positive
    lmax: Degree | None = None
    p: EnvelopeOrder = 5
    hidden_layers: Widths | None = None
    activation: Activation | tuple[Activation, ...] = "silu"
    indicator: Ref | None = None
    Lmax: Degree | None = None
    normalize_cg: bool = False

    def lower(self, ctx: Context) -> Value:
        y, lmax = self._harmonics(ctx, self.lmax)
        radial = self._radial_function(ctx, lmax)
        if not self.indicator:
            return self._scalar_sum(ctx, radial, y, None)
        if ctx.get(self.indicator, "chemical embedding", "atomic feature").kind != "atomic feature":
            z = project_embedding(ctx, self.indicator, "lin_transform", self.n_rad_max)
            return self._scalar_sum(ctx, radial, y, by_degree(z, 1))
        if self.Lmax is None:
            raise ModelError("an equivariant indicator needs the key 'Lmax'.")
        indicator = self._with_elements(ctx, ctx.feature(self.indicator), self.chemical_embedding)
        return self._message_sum(ctx, radial, indicator, lmax, self.Lmax, self.normalize_cg)

    def _radial_function(self, ctx: Context, lmax: int) -> Node:
        cutoff = radial_bases.stored_cutoff(ctx, "rc", self.rcut, always_double=True)
        ctx.cutoffs.append(cutoff)
        x = radial_bases.reduced_length(ctx.get(self.bonds, "bond length").node, cutoff)
        z = ctx.embedding(self.chemical_embedding)
        hidden = (64, 64) if self.hidden_layers is None else self.hidden_layers
        mlp = MLP("mlp_layers/{}", hidden, self.activation, biases=True)
        polynomials = radial_bases.chebyshev(x, self.n_rad_basis)
        values = mlp(ctx, polynomials, self.n_rad_max, lmax + 1, [(z, "center"), (z, "neighbor")])
        return b.multiply(values, radial_bases.envelope(x, self.p))


class BondAvgSphericalHarmonic(Instruction):
    """The sum of the harmonics of the bonds within rcut: Σ_j Y[ij, lm] / avg_n_neigh."""

    spherical_harmonics: Ref
    bonds: Ref
    rcut: Positive
    avg_n_neigh: Positive = 1.0
    n_out: Literal[1] = 1

    ignored_keys = frozenset({"p"})

    def lower(self, ctx: Context) -> Value:
        y = ctx.get(self.spherical_harmonics, "spherical harmonic")
        cutoff = radial_bases.stored_cutoff(ctx, "rc", self.rcut)
        ctx.other_cutoffs[ctx.name] = cutoff
        r = ctx.get(self.bonds, "bond length").node
        mask = radial_bases.inside(radial_bases.reduced_length(r, cutoff))
        factor = b.constant(np.full((len(ctx.elements), 1, 1), 1 / self.avg_n_neigh))
        total = b.aggregate(mask, y.node, factor, [(0, m, 0) for m in range(y.node.rows)])
        return Value("atomic feature", total, y.blocks)
