"""The Ziegler-Biersack-Littmark core repulsion."""

import warnings
from collections.abc import Sequence

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin.cutoffs import PairCutoffs, cutoff_matrix, listed_by_pair
from tensorpotential.instructions.instruction import ElementMap, Instruction, Positive, Ref
from tensorpotential.instructions.lowering import Context, Value
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.symmetry.blocks import harmonic_blocks

_COULOMB = 14.399645351950543  # eV Å
_AMPLITUDES = np.array([0.18175, 0.50986, 0.28022, 0.02817])
_DECAYS = np.array([3.19980, 0.94229, 0.40290, 0.20162])
_EPSILON = 1e-12


def _of_pair(values: np.ndarray) -> Node:
    return b.lookup(b.constant(values), "pair", "bond", double=True)


class ZBLPotential(Instruction):
    """The screened Coulomb repulsion of the nuclei, summed over the bonds within `cutoff`.

        out[i] = ½ Σ_j Z_i Z_j e² (φ(r / a) / r + S(r))

    φ is the universal screening function. The polynomial S acts on the last `delta_cutoff`, and
    takes the value, slope and curvature to zero at the cutoff. If `cutoff` is given by pair, the
    pairs that it does not list have no repulsion.
    """

    bonds: Ref
    cutoff: Positive | PairCutoffs
    element_map: ElementMap
    delta_cutoff: Positive = 0.25

    def for_elements(self, old: Sequence[str], new: Sequence[str]) -> Instruction:
        if list(self.element_map) != list(old):
            raise ModelError(
                f"{self.name!r} lists element_map out of order, and so gives elements the wrong "
                "nuclear charges, which a reduced model cannot imitate. List them by index."
            )
        cutoff = self.cutoff
        cutoff = listed_by_pair(cutoff, new, 0.0) if isinstance(cutoff, dict) else cutoff
        return super().for_elements(old, new).model_copy(update={"cutoff": cutoff})

    def lower(self, ctx: Context) -> Value:
        z_i, z_j = (z.reshape(-1, 1) for z in np.meshgrid(*[self._charges()] * 2, indexing="ij"))
        rates = _DECAYS * (z_i**0.23 + z_j**0.23) / 0.46850
        delta = ctx.fixed("delta_cutoff", [[self.delta_cutoff]]).item()
        if isinstance(self.cutoff, dict):
            matrix = cutoff_matrix(self.cutoff, ctx.elements, 0.0).reshape(-1, 1)
            cutoff = ctx.fixed("bond_zbl_cutoff_map", matrix, per_pair=True)
        else:
            cutoff = ctx.fixed("cutoff", [[self.cutoff]]) + np.zeros_like(z_i)
        ctx.other_cutoffs[ctx.name] = cutoff.reshape(len(ctx.elements), -1)
        strength = _COULOMB / 2 * z_i * z_j * (cutoff > 0)
        cubic, quartic, offset = _switching(rates, np.where(cutoff > 0, cutoff, 1.0), delta)

        r = ctx.get(self.bonds, "bond length").node
        terms = b.function(b.multiply(r, _of_pair(-rates)), "exp")
        screening = b.matmul(terms, b.constant(_AMPLITUDES[:, None]))
        bare = b.multiply(screening, b.power(b.affine(r, 1, _EPSILON), -1))
        beyond = b.add(r, _of_pair(-cutoff))
        t = b.function(b.affine(beyond, 1 / delta, 1), "clamp")
        polynomial = b.add(_of_pair(cubic * delta**3), b.multiply(t, _of_pair(quartic * delta**4)))
        switched = b.add(bare, b.multiply(b.power(t, 3), polynomial), _of_pair(offset))
        energy = b.multiply(switched, b.function(b.affine(beyond, -1), "step"))

        ones = b.constant(np.ones((len(ctx.elements), 1, 1)))
        total = b.aggregate(energy, _of_pair(strength), ones, [(0, 0, 0)])
        return Value("atomic feature", total, harmonic_blocks(0))

    def _charges(self) -> list[int]:
        if list(self.element_map.values()) != sorted(self.element_map.values()):
            warnings.warn(
                f"{self.name!r} takes nuclear charges in the order in which element_map lists its "
                "symbols, which is not the order of their indices. List them by index.",
                stacklevel=2,
            )
        return [SYMBOLS.index(symbol) for symbol in self.element_map]


def _switching(rates: np.ndarray, cutoff: np.ndarray, delta: float) -> list[np.ndarray]:
    """The coefficients of t³, t⁴ and 1 in S, where t = r − cutoff + delta."""
    terms = _AMPLITUDES * np.exp(-rates * cutoff)
    phi, slope, curvature = ((terms * (-rates) ** k).sum(1, keepdims=True) for k in range(3))
    r1, r2, r3 = (cutoff**k + _EPSILON for k in (1, 2, 3))
    v0, v1, v2 = phi / r1, slope / r1 - phi / r2, 2 * phi / r3 - 2 * slope / r2 + curvature / r1
    return [
        (delta * v2 - 3 * v1) / (3 * delta**2),
        (2 * v1 - delta * v2) / (4 * delta**3),
        -v0 + delta * v1 / 2 - delta**2 * v2 / 12,
    ]
