"""Radial functions R[bond, l, n], made from a radial basis g."""

from typing import Literal

import numpy as np

from tensorpotential.instructions.builtin import dense
from tensorpotential.instructions.instruction import (
    Activation,
    Degree,
    Instruction,
    Ref,
    Width,
    Widths,
)
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import Distribution, LoraConfig, equal_to, normal
from tensorpotential.program import build as b


class _RadialFunction(Instruction):
    n_rad_max: Width
    lmax: Degree
    basis: Ref
    input_shape: Width | None = None

    ignores_other_settings = True


class LinearRadialFunction(_RadialFunction):
    """Linear combinations of the radial basis: R[l, n] = Σ_k crad[n, l, k] · g_k."""

    init: Literal["random", "delta"] = "random"

    retired_keys = frozenset({"chemical_embedding"})

    def lower(self, ctx: Context) -> Value:
        g = ctx.get(self.basis, "radial basis").node
        start = normal(np.sqrt(2 / (self.n_rad_max + g.channels)))
        if self.init == "delta":
            start = equal_to(np.eye(self.n_rad_max, g.channels)[:, None])
        crad = ctx.weight("crad", (self.n_rad_max, self.lmax + 1, g.channels), start)
        radial = dense.spread_over_degrees(g, b.einsum("nlk->kln", crad))
        return Value("radial function", b.cast(radial, double=False))


class MLPRadialFunction(_RadialFunction):
    """A network on the radial basis: R = MLP(g), or MLP(g, Z_i, Z_j) with chemical embeddings.

    With `norm`, the network's output y becomes gamma · y / sqrt(var(y) + 1e-5).
    """

    hidden_layers: Widths | None = None
    activation: Activation | None = None
    norm: bool = False
    chemical_embedding_i: Ref | None = None
    chemical_embedding_j: Ref | None = None
    lora_config: LoraConfig | None = None

    def lower(self, ctx: Context) -> Value:
        ends = [(self.chemical_embedding_i, "center"), (self.chemical_embedding_j, "neighbor")]
        embeddings = [(ctx.embedding(name), end) for name, end in ends if name]
        hidden = (64, 64, 64) if self.hidden_layers is None else self.hidden_layers
        mlp = dense.MLP("mlp/layer{}", hidden, self.activation, lora=self.lora_config)
        g = ctx.get(self.basis, "radial basis").node
        y = mlp(ctx, g, self.n_rad_max, self.lmax + 1, embeddings)
        if self.norm:
            columns = y.rows * y.channels
            ones = b.filled(1, "bond", y.shape, double=False)
            centered = b.add(y, b.multiply(ones, b.dot(y, ones, -1 / columns)))
            variance = b.dot(centered, centered, 1 / columns)
            gamma = dense.by_degree(ctx.weight("gamma", (1, columns)), y.rows)
            gamma = b.lookup(gamma, "nothing", "bond")
            y = b.multiply(b.multiply(y, gamma), b.power(b.affine(variance, 1, 1e-5), -0.5))
        return Value("radial function", y)


class MLPRadialFunction_v2(_RadialFunction):
    """A network on the radial basis, R = MLP(g), which may be multiplied by an embedding.

    With e = dense(Z), the factor is e_j (`embed_j`), tanh(e_i) (`embed_i`) or tanh(e_i · e_j)
    (both).
    """

    hidden_layers: Widths | None = None
    activation: Activation | tuple[Activation, ...] | None = None
    normalize: bool = True
    init_type: Distribution = "normal"
    chem_embedding: Ref | None = None
    embed_i: bool = False
    embed_j: bool = True
    lora_config: LoraConfig | None = None

    def lower(self, ctx: Context) -> Value:
        mlp = dense.MLP(
            "layers/{}",
            (64, 64) if self.hidden_layers is None else self.hidden_layers,
            self.activation or "silu",
            normalize=self.normalize,
            init=self.init_type,
            lora=self.lora_config,
        )
        y = mlp(ctx, ctx.get(self.basis, "radial basis").node, self.n_rad_max, self.lmax + 1)
        if self.chem_embedding:
            columns = y.rows * y.channels
            e = dense.project_embedding(ctx, self.chem_embedding, "embed_transform", columns)
            e_i = b.lookup(dense.by_degree(e, y.rows), "center", "bond")
            e_j = b.lookup(dense.by_degree(e, y.rows), "neighbor", "bond")
            if self.embed_i:
                y = b.multiply(y, b.function(b.multiply(e_i, e_j) if self.embed_j else e_i, "tanh"))
            elif self.embed_j:
                y = b.multiply(y, e_j)
        return Value("radial function", y)
