"""Builds and saves the TensorFlow graph of a SavedModel. Importing this module loads TensorFlow."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.progress import working
from tensorpotential.execution.tf import tf
from tensorpotential.execution.tf.graph import FlatGraph, Tensors, compiled
from tensorpotential.execution.tf.views import views_of
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.formulas import GRADES_AND_FEATURES, ClusterGrade
from tensorpotential.grades.npz import encode_archive
from tensorpotential.model import Model
from tensorpotential.model.descriptors import find_descriptor
from tensorpotential.model.formats.saved_model import describe
from tensorpotential.program.inference import ENERGY


class GradeGraph(FlatGraph):
    """The two signatures of a SavedModel that give the grades of a cluster model.

    The "energy" of this graph is gamma. For the real energy and forces it calls the model's own
    signature, so that no part is traced twice.
    """

    def __init__(
        self, model: Model, grade: ClusterGrade, model_signature: Any, jit_compile: bool
    ) -> None:
        whole = model.lowered.program
        program = grade.program(whole, model.weights, model.elements, with_gradient=True)
        self._set_program(program, model.dtype, {})
        self._model_signature = model_signature
        self.signatures = {
            "compute_uq_gamma_only": compiled(self._gamma_only, jit_compile),
            "compute_uq": compiled(self._with_gradient, jit_compile),
        }

    def _gamma_only(self, data: Tensors) -> dict[str, Any]:
        outputs = dict(self._model_signature(data))
        outputs["pair_f"] = outputs.pop("z_pair_f")
        table = self._run(data, [ENERGY, GRADES_AND_FEATURES])[0][GRADES_AND_FEATURES][:, 0]
        is_real = tf.range(tf.shape(table)[0]) < data["batch_tot_nat_real"]
        table = tf.where(is_real[:, None], table, np.float64(0))
        return outputs | {
            "gamma": table[:, 0],
            "atomic_sigma": table[:, 1],
            "gmm_cluster": tf.cast(table[:, 2], tf.int32),
            "total_sigma": tf.reduce_sum(table[:, 1]),
            "features": table[:, 3:],
        }

    def _with_gradient(self, data: Tensors) -> dict[str, Any]:
        own = self.compute(data)
        return self.signatures["compute_uq_gamma_only"](data) | {
            "dsigma_dr": -own["total_f"],
            "dsigma_dr_pair": -own["z_pair_f"],
            "virial_sigma": -own["virial"],
        }


def write_saved_model(
    model: Model,
    folder: Path,
    jit_compile: bool,
    descriptors: Sequence[str],
    clusters: ClusterFile | None = None,
) -> None:
    """Write a SavedModel into `folder`, without checking it."""
    graph = FlatGraph(model, {name: find_descriptor(model, name) for name in descriptors})
    root = tf.Module()
    root.instructions = views_of(model)
    for view in root.instructions.values():
        if hasattr(view, "basis_function"):  # upstream GRACE's readers look for the cutoff here
            view.rc = view.basis_function.rc
    root.frozen = list(graph.constants.values())
    root.compute = compiled(graph.compute, jit_compile)
    root.compute_energy = compiled(graph.compute_energy, jit_compile)
    signatures = {"compute": root.compute, "compute_energy": root.compute_energy}
    signatures["serving_default"] = root.compute  # for older readers
    if clusters:
        grades = GradeGraph(model, clusters.grade_of(model), root.compute, jit_compile)
        root.frozen_for_grades = list(grades.constants.values())
        signatures |= grades.signatures
        for name, function in grades.signatures.items():
            setattr(root, name, function)
    try:
        with working("Tracing the model"):
            tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:
        is_full = isinstance(error, tf.errors.ResourceExhaustedError)
        reason = error.message.rpartition("; ")[2]  # without the temporary path before it
        raise OSError(errno.ENOSPC if is_full else errno.EIO, reason) from None
    describe(model, folder, encode_archive(clusters.arrays) if clusters else None)
