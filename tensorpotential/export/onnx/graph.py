"""Converts a schedule to an ONNX graph with tf2onnx. converter.py runs it in a child process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from tf2onnx.tfonnx import process_tf_graph

from tensorpotential.execution.chunked.dense import DenseAtoms, DenseRun, Visit
from tensorpotential.execution.chunked.unfused import UnfusedInterpreter
from tensorpotential.execution.tf import tf
from tensorpotential.export.onnx.arrays import OnnxArrays, grouped
from tensorpotential.model.formats.onnx_file import OPSET, SIGNATURE
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.schedule import Schedule

INPUTS = [
    tf.TensorSpec([None], tf.int64, "species"),
    tf.TensorSpec([None], tf.int64, "centers"),
    tf.TensorSpec([None], tf.int64, "neighbors"),
    tf.TensorSpec([None, 3], tf.float64, "bond_vectors"),
]
_ATOMS_IN_CHUNK = 32


@dataclass
class OnnxGraph(DenseRun):
    """A schedule as a TensorFlow function whose operations all become standard ONNX.

    It never scatters, because onnxruntime adds scattered terms in no fixed order. It sorts the
    bonds and gathers instead.
    """

    schedule: Schedule
    precision: str
    constants: Mapping[Node, Array]
    xp = OnnxArrays()
    interpreter = UnfusedInterpreter

    def compute(
        self, species: Array, centers: Array, neighbors: Array, bond_vectors: Array
    ) -> dict[str, Array]:
        """The function that is exported. docs/frameworks.md lists its inputs and outputs.

        Extra atoms without bonds fill up the last chunk, so that no array is ever empty.
        """
        cutoffs = self.schedule.program.cutoffs
        far = 2 * cutoffs.max()
        count = tf.size(species, tf.int64)
        padded = (count // _ATOMS_IN_CHUNK + 1) * _ATOMS_IN_CHUNK
        species = tf.concat([species, tf.zeros([padded - count], tf.int64)], 0)

        bonds, used, slots = grouped(centers, padded)
        own = tf.range(padded)[:, None]
        ends = tf.where(used, tf.gather(tf.concat([neighbors, [0]], 0), bonds), own)
        vectors = tf.gather(tf.concat([bond_vectors, np.full((1, 3), far)], 0), bonds)
        limits = tf.gather(tf.gather(cutoffs**2, species), tf.gather(species, ends), batch_dims=1)
        used &= ~(tf.reduce_sum(vectors * vectors, 2) >= limits)  # a NaN is kept, so that it shows
        vectors = tf.where(used[:, :, None], vectors, np.float64(far))

        found = self.results(DenseAtoms(species, ends, used, vectors))
        return {
            "energies": found.energies[:count],
            "forces": found.forces[:count],
            "virial": tf.reduce_sum(found.virials, 0),
            "bond_gradients": tf.gather(tf.reshape(found.bond_gradients, (-1, 3)), slots),
        }

    def over_chunks(
        self, visit: Visit, results: Sequence[Node], atoms: DenseAtoms, own: Sequence[Array]
    ) -> list[Array]:
        count = tf.size(atoms.species)
        steps = count // _ATOMS_IN_CHUNK

        def step(k: Array, stacks: list[Any]) -> tuple[Array, list[Any]]:
            rows = k * _ATOMS_IN_CHUNK + np.arange(_ATOMS_IN_CHUNK, dtype=np.int32)
            some = DenseAtoms(*(tf.gather(x, rows) for x in atoms))
            found = visit(some, [tf.gather(x, rows) for x in own])
            return k + 1, [stack.write(k, x) for stack, x in zip(stacks, found, strict=True)]

        empty = [
            tf.TensorArray("float64" if node.double else self.precision, steps) for node in results
        ]
        _, stacks = tf.while_loop(lambda k, _: k < steps, step, (0, empty))
        found = []
        for node, stack in zip(results, stacks, strict=True):
            x = tf.reshape(stack.stack(), (-1, *node.shape))
            if node.scatters:
                x = self.xp.segment_sum(x, tf.reshape(atoms.neighbors, (-1,)), count)
            found.append(x)
        return found


def convert(schedule: Schedule, precision: str) -> bytes:
    """Trace the schedule with TensorFlow, and return the bytes of the ONNX model.

    This calls a low-level function of tf2onnx. The usual entry points continue after an error, and
    spend minutes on optimizations that a runtime makes anyway.
    """
    function = tf.function(OnnxGraph(schedule, precision, {}).compute, INPUTS, autograph=False)
    concrete = function.get_concrete_function()
    inputs = {x.name: spec.name for x, spec in zip(concrete.inputs, INPUTS, strict=True)}
    outputs = {x.name: name for name, x in concrete.structured_outputs.items()}
    graph = process_tf_graph(
        concrete.graph,
        continue_on_error=False,
        opset=OPSET,
        input_names=list(inputs),
        output_names=sorted(outputs, key=lambda x: list(SIGNATURE).index(outputs[x])),
        tensors_to_rename=inputs | outputs,
    )
    model = graph.make_model("A GRACE interatomic potential", graph_name="grace")
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    for value in [*model.graph.input, *model.graph.output]:
        kind = value.type.tensor_type.elem_type
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, kind, SIGNATURE[value.name]))
    onnx.checker.check_model(model)  # also that every operator is a standard one
    return model.SerializeToString()
