"""The inputs of a model: the lengths and directions of bonds, and the elements of atoms."""

from typing import Literal

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import Degree, ElementMap, Instruction, Ref, Width
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.instructions.weights import LoraConfig, drawn_from, equal_to
from tensorpotential.program import build as b
from tensorpotential.symmetry.blocks import harmonic_blocks


def _check_bond_source(name: str | None) -> None:
    if name not in (None, "bond_vector"):
        raise ModelError(f"bond vectors from {name!r} are not supported. Set that key to null.")


class BondLength(Instruction):
    """The length of each bond: r = sqrt(|r_ij|² + 1e-10)."""

    instruction_with_bonds: Ref | None = None

    def lower(self, ctx: Context) -> Value:
        _check_bond_source(self.instruction_with_bonds)
        square = b.dot(ctx.bond_vectors, ctx.bond_vectors)
        return Value("bond length", b.power(b.affine(square, 1, 1e-10), 0.5))


class ScaledBondVector(Instruction):
    """The direction of each bond: u = r_ij / r."""

    bond_length: Ref
    bonds: Ref | None = None

    def lower(self, ctx: Context) -> Value:
        _check_bond_source(self.bonds)
        r = ctx.get(self.bond_length, "bond length").node
        return Value("bond direction", b.multiply(ctx.bond_vectors, b.power(r, -1)))


class SphericalHarmonic(Instruction):
    """The real spherical harmonics Y[lm](u) of each bond. Y[00] is 1, or 1/√(4π) with `norm`."""

    vhat: Ref
    lmax: Degree
    norm: bool = False
    type: Literal["real"] = "real"

    def lower(self, ctx: Context) -> Value:
        y = b.harmonics(ctx.get(self.vhat, "bond direction").node, self.lmax)
        y = b.affine(y, (4 * np.pi) ** -0.5 if self.norm else 1)
        return Value("spherical harmonic", y, harmonic_blocks(self.lmax))


class ScalarChemicalEmbedding(Instruction):
    """A learned vector for each element: Z[element, d] = w[element, d]."""

    element_map: ElementMap
    embedding_size: Width
    is_trainable: bool = True
    init: Literal["random", "zeros", "zero", "delta"] = "random"
    lora_config: LoraConfig | None = None

    def lower(self, ctx: Context) -> Value:
        shape = (len(ctx.elements), self.embedding_size)
        start = equal_to(np.eye(*shape)) if self.init == "delta" else drawn_from(self.init)
        z = ctx.weight(
            "w", shape, start, per_element=True, trainable=self.is_trainable, lora=self.lora_config
        )
        return Value("chemical embedding", z)
