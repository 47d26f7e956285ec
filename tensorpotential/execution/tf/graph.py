"""A model as the TensorFlow functions of a SavedModel. docs/formats.md lists their tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.execution.chunked.stages import frozen_weights
from tensorpotential.execution.chunked.tiles import TiledInterpreter, Tiles
from tensorpotential.execution.tf.arrays import TensorFlowArrays
from tensorpotential.execution.virial import sum_virials
from tensorpotential.model import Model
from tensorpotential.model.descriptors import Descriptor, program_with
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY, for_inference
from tensorpotential.program.interpreter import BondGraph

TILE = 16
INPUTS = {
    "bond_vector": tf.TensorSpec([None, 3], tf.float64, "bond_vector"),
    **{
        name: tf.TensorSpec([None], tf.int32, name)
        for name in ("ind_i", "ind_j", "mu_i", "mu_j", "atomic_mu_i")
    },
    **{name: tf.TensorSpec([], tf.int32, name) for name in ("batch_tot_nat", "batch_tot_nat_real")},
}
Tensors = Mapping[str, Any]


def _slots(centers: Any, atoms: Any) -> tuple[Any, Any]:
    """Sort bonds into tiles. Return the slot of each bond, and the total number of slots.

    That total depends only on the shapes of the inputs, as XLA requires.
    """
    bonds = tf.shape(centers)[0]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(centers), centers, atoms)
    gaps = tf.cumsum(-counts % TILE, exclusive=True)
    order = tf.argsort(centers, stable=True)
    ranks = tf.math.unsorted_segment_sum(tf.range(bonds), order, bonds)
    return ranks + tf.gather(gaps, centers), (bonds // TILE + atoms) * TILE


class FlatGraph:
    """A model's signatures. They take a flat list of bonds, in any order and with padding."""

    def __init__(self, model: Model, descriptors: Mapping[str, Descriptor] = {}) -> None:
        whole = program_with(model, descriptors)
        self._set_program(for_inference(whole, model.weights), model.dtype, descriptors)

    def _set_program(
        self, program: Program, precision: str, descriptors: Mapping[str, Descriptor]
    ) -> None:
        self._program, self._precision, self._descriptors = program, precision, descriptors
        frozen = frozen_weights(program.nodes, precision)
        self.constants = {node: tf.Variable(x, trainable=False) for node, x in frozen.items()}

    def _run(self, data: Tensors, names: list[str]) -> tuple[dict[str, Any], Any, Any]:
        """Compute the named outputs. Also return each bond's slot, and which bonds are real."""
        program, species = self._program, data["atomic_mu_i"]
        atoms = tf.shape(species)[0]
        is_real = tf.range(atoms) < data["batch_tot_nat_real"]
        cutoffs = tf.gather(
            program.cutoffs.ravel(), data["mu_i"] * len(program.elements) + data["mu_j"]
        )
        is_bond = tf.reduce_sum(data["bond_vector"] ** 2, 1) < cutoffs**2
        is_bond &= tf.gather(is_real, data["ind_i"]) & tf.gather(is_real, data["ind_j"])
        slots, size = _slots(data["ind_i"], atoms)

        def tiled(values: Any) -> Any:
            return tf.math.unsorted_segment_sum(values, slots, size)

        used = tiled(tf.cast(is_bond, tf.int32)) > 0
        far = np.float64(2 * program.cutoffs.max())
        vectors = tf.where(used[:, None], tiled(data["bond_vector"]), far)
        centers = tiled(data["ind_i"])[::TILE]
        interpreter = TiledInterpreter(
            BondGraph(species, None, tiled(data["ind_j"]), vectors, len(program.elements)),
            precision=self._precision,
            xp=TensorFlowArrays(),
            tiles=Tiles(TILE, used, tiled(data["mu_i"]), tiled(data["mu_j"]), centers),
        )
        given = {node: tf.convert_to_tensor(x) for node, x in self.constants.items()}
        arrays = interpreter.run([program.outputs[name] for name in names], given)
        values = dict(zip(names, arrays, strict=True))
        values[ENERGY] = tf.where(is_real[:, None], values[ENERGY][:, 0], np.float64(0))
        return values, slots, is_bond

    def compute_energy(self, data: Tensors) -> dict[str, Any]:
        """The signature that gives only the energy of each atom."""
        return {"atomic_energy": self._run(data, [ENERGY])[0][ENERGY]}

    def compute(self, data: Tensors) -> dict[str, Any]:
        """The signature that gives energies, forces, the virial and any descriptors."""
        values, slots, is_bond = self._run(data, [ENERGY, BOND_GRADIENT, *self._descriptors])
        pair_forces = -tf.gather(values[BOND_GRADIENT][:, :, 0], slots)
        pair_forces = tf.where(is_bond[:, None], pair_forces, np.float64(0))
        atoms = tf.shape(data["atomic_mu_i"])[0]
        on_j, on_i = (
            tf.math.unsorted_segment_sum(pair_forces, data[end], atoms)
            for end in ("ind_j", "ind_i")
        )
        virial = sum_virials(TensorFlowArrays(), -pair_forces[None], data["bond_vector"][None])
        return {
            "atomic_energy": values[ENERGY],
            "total_energy": tf.reduce_sum(values[ENERGY], keepdims=True),
            "total_f": on_j - on_i,
            "virial": virial[0],
            "z_pair_f": pair_forces,
            **{
                name: tf.gather(tf.reshape(values[name], (atoms, -1)), descriptor.picks, axis=1)
                for name, descriptor in self._descriptors.items()
            },
        }


def compiled(method: Any, jit_compile: bool) -> Any:
    """Make a `tf.function` with the inputs of a SavedModel's signatures."""
    return tf.function(method, input_signature=[INPUTS], jit_compile=jit_compile, autograph=False)


def completed(data: Tensors) -> dict[str, Any]:
    """Return exactly the inputs of a signature, filling in those that follow from the others."""
    species = data["atomic_mu_i"]
    defaults = dict.fromkeys(("batch_tot_nat", "batch_tot_nat_real"), len(species))
    defaults |= {f"mu_{end}": tf.gather(species, data[f"ind_{end}"]) for end in "ij"}
    given = {**defaults, **data}
    return {name: TensorFlowArrays().cast(given[name], x.dtype.name) for name, x in INPUTS.items()}
