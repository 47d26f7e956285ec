import json

import numpy as np
import pytest
import yaml
from support import CASES, assert_reproduces, model, structures

from tensorpotential import Model, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError
from tensorpotential.export.writing import export_fs_file
from tensorpotential.instructions import TrainableShiftTarget
from tensorpotential.model.formats.fs_writer import encode_fs_file

TEXT = (CASES / "fs" / "FS_model.yaml").read_text()


def parsed(text):
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def assert_same_document(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same_document(*pair)
    else:
        assert type(found) is type(expected)
        assert found == expected or abs(found / expected - 1) < 1e-12


@pytest.mark.parametrize("case", ["fs", "fs_shifted"])
def test_the_export_is_that_of_upstream_grace_function_by_function(case):
    theirs = CASES / case / "FS_model.yaml"
    for source in (model(case), load_model(theirs)):
        assert_same_document(parsed(encode_fs_file(source)), parsed(theirs.read_text()))


@pytest.mark.parametrize("case", ["fs", "fs_shifted"])
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_an_export_of_upstream_grace_runs(case, backend):
    assert_reproduces(TPCalculator(CASES / case / "FS_model.yaml", backend=backend), case, 1e-6)


def test_trained_shifts_and_tiny_numbers_are_written(tmp_path):
    shift = TrainableShiftTarget(target="atomic_energy", number_of_atom_types=3)
    weights = {**model("fs").weights, "TrainableShiftTarget/at_shifts": [[1e-5], [-2.0], [3e22]]}
    export_fs_file(Model([*model("fs").instructions.values(), shift], weights), tmp_path / "a.yaml")
    assert yaml.safe_load((tmp_path / "a.yaml").read_text())["E0"] == [1e-5, -2.0, 3e22]


@pytest.mark.parametrize(
    "case, reason",
    [
        ("1layer_latest", "MLPRadialFunction"),
        ("pair_cutoffs_zbl", "BondSpecific"),
        ("basis_gaussian", ""),
    ],
)
def test_what_the_format_cannot_express(tmp_path, case, reason):
    with pytest.raises(ModelError, match=f"cannot express this model.*{reason}.*--format native"):
        export_fs_file(model(case), tmp_path / "a.yaml")
    assert not list(tmp_path.iterdir())


def test_a_subclass_is_not_taken_for_its_base():
    class OwnShift(TrainableShiftTarget):
        pass

    shift = OwnShift(target="atomic_energy", number_of_atom_types=3)
    with pytest.raises(ModelError, match=r"cannot express this model.*OwnShift"):
        encode_fs_file(Model([*model("fs").instructions.values(), shift]))


def test_the_order_of_the_keys_does_not_matter(tmp_path):
    (tmp_path / "a.yml").write_text(json.dumps(parsed(TEXT), indent=1, sort_keys=True))
    assert_reproduces(TPCalculator(tmp_path / "a.yml"), "fs", 1e-6)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("SBessel", "ChebExpCos", "radial_basis.radbasename must be SBessel"),
        ("scale: 1.0", "scal: 2.0", "Did you mean 'scale'"),
        ("scale: 1.0", "scale: .nan", "scale holds something that is not a number"),
        ("scale: 1.0", "shift: 1.0", "given twice"),
        ("scale: 1.0", "<<: {scale: 2.0}", "line 1: a key of this block is not a plain name"),
        ("ns: 1,", "ns: 0,", r"functions\.0\[0\]\.ns must be from 1 to 6"),
        ("ms_combs: [0]", "ms_combs: [1]", "must be from -l to l"),
        ("Z_shape: [3, 6]", "Z_shape: [6, 3]", r"Z_shape must be \[3, 6\]"),
        ("[Mo, Nb, Ta]", "[Mo, Nb, Tx]", "'Tx' is not a chemical element"),
        ("nnorm: ", "nnorm: " + "[" * 20 + "]" * 20 + " #", "nested too deeply"),
        ("nnorm: ", "nnorm: " + "[" * 100_000, "(nested too deeply|line 2)"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes(tmp_path, old, new, message):
    assert old in TEXT
    (tmp_path / "a.yaml").write_text(TEXT.replace(old, new, 1))
    with pytest.raises(ModelError, match=rf"a\.yaml: .*{message}"):
        TPCalculator(tmp_path / "a.yaml")


def test_a_truncated_file_is_noticed(tmp_path):
    line_ends = [k for k in range(200, TEXT.rindex("rank")) if TEXT[k] == "\n"]
    for end in [*np.random.default_rng(0).choice(line_ends, 15), line_ends[-1], len(TEXT) // 2]:
        (tmp_path / "a.yaml").write_text(TEXT[:end])
        with pytest.raises(ModelError, match=r"a\.yaml"):
            TPCalculator(tmp_path / "a.yaml").get_forces(structures("fs")["bulk"])


def test_a_truncated_file_of_one_element(tmp_path):
    lines = encode_fs_file(
        model("fs_shifted").reduce_elements(model("fs_shifted").elements[0])
    ).splitlines()
    (tmp_path / "ours.yaml").write_bytes(b"\n".join(lines[:-1]))
    with pytest.raises(ModelError, match="emb_spec is missing"):
        load_model(tmp_path / "ours.yaml")
    as_theirs = [lines[-1], *(line for line in lines[:-5] if not line.startswith(b"s"))]
    (tmp_path / "theirs.yaml").write_bytes(b"\n".join(as_theirs))
    with pytest.warns(UserWarning, match="Is it truncated"):
        load_model(tmp_path / "theirs.yaml")
