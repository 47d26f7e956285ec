"""Casting, reducing and writing models."""

from pathlib import Path

import numpy as np
import pytest
from support import (
    CASE_NAMES,
    CASES,
    ROOT,
    assert_reproduces,
    assert_same_results,
    bound,
    calculator,
    contents,
    model,
    mostly_slow,
    results,
    structures,
)

from tensorpotential import Model, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError
from tensorpotential.export import writing
from tensorpotential.instructions.display_names import display_name
from tensorpotential.model.formats.checkpoint import ObjectGraph
from tensorpotential.model.formats.protobuf import Message
from tensorpotential.model.formats.tensor_bundle import TensorBundle

WITH_OTHER_NAMES = {"legacy_list", "sparse_list", "flat_dict", "reduced"}  # old, or lost


def written(new, original, folder):
    writing.save_with_checkpoint(new, original, folder / "model.yaml", folder / "checkpoint")
    return load_model(folder)


@pytest.mark.parametrize("case", mostly_slow(CASE_NAMES))
def test_a_written_model_is_the_same_model(tmp_path, case):
    copy = written(model(case), model(case), tmp_path)
    assert dict(copy.instructions) == dict(model(case).instructions)
    for name, item in copy.instructions.items():
        assert item.training_hints == model(case).instructions[name].training_hints
    for name, array in model(case).weights.items():
        assert copy.weights[name].dtype == array.dtype and np.array_equal(copy.weights[name], array)


@pytest.mark.parametrize("case", mostly_slow(CASE_NAMES))
def test_every_model_can_be_reduced(tmp_path, case):
    kept = model(case).elements[::-1][: max(1, min(len(model(case).elements) - 1, 3))]
    reduced = written(model(case).reduce_elements(kept), model(case), tmp_path)
    assert reduced.elements == kept
    atoms = structures(case)["bulk"]
    atoms.symbols = list(np.resize(kept, len(atoms)))
    before = results(calculator(case, exact=True, precision="float64"), atoms)
    after = results(TPCalculator(reduced, exact=True, precision="float64"), atoms)
    assert_same_results(after, before, 1e-12)


def test_a_reduced_model_has_the_weights_of_upstream():
    ours = model("2layer_latest").reduce_elements(["O", "Al"])
    assert ours.weights.keys() == model("reduced").weights.keys()
    assert all(np.array_equal(x, model("reduced").weights[k]) for k, x in ours.weights.items())


@pytest.mark.parametrize(
    "case", mostly_slow(["3layer", "pair_cutoffs_zbl", "float32", "rare_norms", "fs"], ["fs"])
)
def test_casting_changes_nothing_but_the_rounding(tmp_path, case):
    single = written(model(case).cast("float32"), model(case), tmp_path / "32")
    double = written(single.cast("float64"), single, tmp_path / "64")
    assert single.cutoff == model(case).cast("float32").cutoff
    assert (single.dtype, double.dtype) == ("float32", "float64")
    assert all(np.array_equal(x, double.weights[name]) for name, x in single.weights.items())
    assert_reproduces(TPCalculator(single), case, bound(case, "float32"))
    faint = structures(case)["dimer"]
    faint.set_distance(0, 1, model(case).cutoff - 0.03)  # where the ε of a norm counts
    first, second = (
        results(TPCalculator(m, precision="float64", exact=True), faint) for m in (single, double)
    )
    assert_same_results(first, second, 1e-13)


@pytest.mark.framework
def test_tensorflow_reads_our_checkpoints(tmp_path):
    import tensorflow as tf

    written(model("lora"), model("lora"), tmp_path)
    root = tf.train.Checkpoint(
        step=tf.Variable(7), epoch=tf.Variable(7), intra_epoch_save=tf.Variable(True)
    )
    from tensorpotential.execution.tf.views import views_of

    root.model = tf.Module()
    root.model.instructions = views_of(Model(model("lora").instructions, seed=1))
    root.read(str(tmp_path / "checkpoint")).assert_consumed()
    for view in root.model.instructions.values():
        for name, variable in view.variables_by_weight().items():
            assert np.array_equal(variable, model("lora").weights[name])


def test_checkpoints_of_every_version_open():
    assert_reproduces(TPCalculator(ROOT / "tests/formats/cast_model.v1"), "3layer", 2e-4)


@pytest.mark.parametrize("case", sorted(set(CASE_NAMES) - WITH_OTHER_NAMES))
def test_weights_have_the_names_that_users_know(case):
    bundle = TensorBundle(CASES / case / "checkpoint")
    nodes = Message(bundle.read("_CHECKPOINTABLE_OBJECT_GRAPH").item()).messages(1)
    graph = ObjectGraph(bundle)
    for name, spec in model(case).lowered.weights.items():
        owner, path = name.split("/", 1)
        stored = nodes[graph.find(0, f"model/instructions/{name}")].messages(2)[0].text(2)
        assert not spec.trainable or display_name(model(case).instructions[owner], path) == stored


def test_what_fails_its_check_is_not_written(tmp_path):
    other = Model(model("fs").instructions, seed=1)
    with pytest.raises(ModelError, match=r"model\.yaml was not written"):
        written(other, model("fs"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_old_files(tmp_path, monkeypatch):
    written(model("fs"), model("fs"), tmp_path)
    before, calls = contents(tmp_path), []

    def fails_at_the_last_file(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").resolve().parent == tmp_path:  # not in the trial
            calls.append(descriptor)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fails_at_the_last_file)
    with pytest.raises(OSError, match=rf"No space.*{tmp_path.name}/checkpoint\.index"):
        written(model("linear"), model("linear"), tmp_path)
    assert contents(tmp_path) == before
