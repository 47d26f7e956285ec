"""The ONNX export: its tensors and metadata, and what happens when the conversion fails."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from support import (
    CASES,
    ROOT,
    assert_close,
    assert_reproduces,
    calculator,
    model,
    random_crystal,
    structure_of,
)

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli.grace_utils import main
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.execution.bonds import find_bonds
from tensorpotential.execution.structure import species_of
from tensorpotential.export import writing
from tensorpotential.export.onnx import converter
from tensorpotential.model.formats.onnx_file import with_metadata

pytestmark = pytest.mark.framework

CASE = "linear"
SAMPLE = ROOT / "tests" / "formats" / "linear.v1.onnx"


def export(*arguments):
    return main(["-p", str(CASES / CASE), "export", *arguments])


def operators(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from operators(attribute.g)


def test_an_export_honours_its_contract(here, capsys):
    import onnx
    import onnxruntime

    assert export("--format", "onnx", "-n", "model") == 0
    assert [path.name for path in here.iterdir()] == ["model.onnx"]
    stored = onnx.load("model.onnx")
    onnx.checker.check_model(stored, full_check=True)
    assert {node.domain for node in operators(stored.graph)} == {""}
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["length_unit"], metadata["energy_unit"]) == ("angstrom", "eV")
    elements, cutoff = json.loads(metadata["elements"]), float(metadata["cutoff"])
    assert np.max(json.loads(metadata["cutoffs"])) == cutoff == model(CASE).cutoff

    rng = np.random.default_rng(0)
    for cells in [(1, 1, 1), (4, 4, 2), (5, 5, 3)]:  # the second fills a chunk exactly
        atoms = random_crystal(rng, elements, cells)
        species = species_of(atoms.numbers, elements)
        with_skin = find_bonds(structure_of(atoms), species, np.full((99, 99), cutoff + 1))
        order = rng.permutation(len(with_skin.centers))
        i, j, vectors = (x[order] for x in vars(with_skin).values())
        integers = dict(species=species, centers=i, neighbors=j)
        inputs = {name: x.astype(np.int64) for name, x in integers.items()}
        energies, forces, virial, gradients = session.run(None, inputs | {"bond_vectors": vectors})
        calc = calculator(CASE, exact=True)
        assert_close(energies, calc.get_potential_energies(atoms), 1e-9)
        assert_close(forces, calc.get_forces(atoms), 1e-9)
        assert_close(virial, calc.outputs[0]["virial"], 1e-9)
        assert_close(-np.diag(gradients.T @ vectors), virial[:3], 1e-9)

    assert main(["-p", "model.onnx", "summary"]) == 0
    assert f"Elements: {' '.join(elements)}" in capsys.readouterr().out


def test_files_of_every_version_open():
    assert_reproduces(pickle.loads(pickle.dumps(TPCalculator(SAMPLE))), CASE, 1e-9)


@pytest.mark.parametrize(
    "child, seconds, message",
    [
        (
            "import os, resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); os.abort()",
            "",
            "crashed (Aborted)",
        ),
        ("raise ValueError('no such op')", "", "failed: ValueError: no such op"),
        ("pass", "", "failed"),
        ("import time; time.sleep(60)", "0.2", "did not finish within 0.2 s"),
        ("pass", "soon", "Use a number of seconds"),
    ],
)
def test_a_failing_converter_leaves_no_file(here, monkeypatch, capsys, child, seconds, message):
    monkeypatch.setattr(converter, "_CHILD", child)
    monkeypatch.setenv("GRACE_ONNX_TIMEOUT", seconds)
    assert export("-n", "model.onnx") != 0
    assert message in capsys.readouterr().err and not list(here.iterdir())


def test_a_graph_with_other_numbers_does_not_replace_the_old_file(here, monkeypatch):
    import onnx

    stored = onnx.load(SAMPLE)
    del stored.metadata_props[:]
    monkeypatch.setattr(writing, "convert_in_child", lambda *_: stored.SerializeToString())
    original = model(CASE)
    writing.export_onnx_file(original, here / "model.onnx")
    before = (here / "model.onnx").read_bytes()
    names = (name for name, spec in original.lowered.weights.items() if spec.trainable)
    other = original.with_weights({name: original.weights[name] * (1 + 1e-7) for name in names})
    with pytest.raises(ModelError, match="was not written"):
        writing.export_onnx_file(other, here / "model.onnx")
    assert [path.read_bytes() for path in here.iterdir()] == [before]


def test_files_that_cannot_be_used(here):
    content, path = SAMPLE.read_bytes(), here / "model.onnx"
    middle = len(content) // 2
    newer = content.replace(b"grace_format\x12\x011", b"grace_format\x12\x012")
    for damaged, message in [
        (b"", "lacks the metadata"),
        (content[:middle], "is damaged"),
        (content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :], "has changed"),
        (newer, "Update tensorpotential"),
        (with_metadata(b"", model(CASE)), "cannot load"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match=rf"model\.onnx.*{message}|{message}.*model\.onnx"):
            TPCalculator(path)


def test_what_only_the_model_can_do(here):
    shutil.copyfile(SAMPLE, "model.onnx")
    for options in (
        dict(backend="jax"),
        dict(precision="float32"),
        dict(extra_properties=["1L_basis"]),
    ):
        with pytest.raises(OptionError, match="the model that it comes from"):
            TPCalculator("model.onnx", **options)
    with pytest.raises(OptionError, match="--format onnx"):
        TPCalculator(model(CASE), backend="onnx")
    with pytest.raises(ModelError, match="is an ONNX file"):
        load_model("model.onnx")


def test_a_missing_converter_is_named(here, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert export("-n", "model.onnx") != 0
    assert "pip install onnx onnxruntime tf2onnx" in capsys.readouterr().err
