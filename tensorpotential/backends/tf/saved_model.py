"""Writes a SavedModel."""

import errno
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from tensorpotential.backends.tf.grade_graph import GradeGraph
from tensorpotential.backends.tf.graph import FlatGraph, compiled
from tensorpotential.backends.tf.views import views_of
from tensorpotential.descriptors import find_descriptor
from tensorpotential.formats.cluster_file import ClusterFile
from tensorpotential.formats.npz import encode_archive
from tensorpotential.formats.saved_model import describe
from tensorpotential.model import Model
from tensorpotential.progress import working


def write_saved_model(
    model: Model,
    folder: Path,
    jit_compile: bool,
    descriptors: Sequence[str],
    clusters: ClusterFile | None = None,
) -> None:
    graph = FlatGraph(model, {name: find_descriptor(model, name) for name in descriptors})
    root = tf.Module()
    root.instructions = views_of(model)
    for view in root.instructions.values():
        if hasattr(view, "basis_function"):  # where readers look for the cutoff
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
        reason = error.message.rpartition("; ")[2]  # a temporary path comes first
        raise OSError(errno.ENOSPC if is_full else errno.EIO, reason) from None
    describe(model, folder, encode_archive(clusters.arrays) if clusters else None)
