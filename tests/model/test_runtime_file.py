import ctypes
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
from support import ROOT, assert_reproduces, bound, model, structures

from tensorpotential import save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError, OptionError, StructureError
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.native.library import load_library
from tensorpotential.model.formats import runtime_file

# Written by the release that introduced each version. Never write these again.
SAMPLES = {
    "two_layers.v1.grace": "2layer_latest",
    "pair_cutoffs.v1.grace": "rare_pair_bases",
}


@pytest.fixture
def path(tmp_path):
    save_runtime_file(model("fs"), tmp_path / "fs.grace")
    return tmp_path / "fs.grace"


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("name", SAMPLES)
def test_files_of_every_version_open(name, backend):
    calc = TPCalculator(ROOT / "tests" / "formats" / name, backend=backend)
    assert_reproduces(calc, SAMPLES[name], 1e-6)


@pytest.mark.parametrize(
    "case",
    [
        "fs",
        "float32",
        "pair_cutoffs_zbl",
        "omat_2layer",
        pytest.param("3layer", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_round_trip(tmp_path, case, exact):
    save_runtime_file(model(case), tmp_path / "a.grace", exact=exact)
    (tmp_path / "a.grace").rename(tmp_path / "renamed")
    calc, original = TPCalculator(tmp_path / "renamed", exact=exact), TPCalculator(model(case))
    (tmp_path / "renamed").unlink()
    assert_reproduces(pickle.loads(pickle.dumps(calc)), case, bound(case, tables=not exact))
    for name in ("cutoff", "cutoff_dict", "element_map"):
        assert getattr(calc, name) == getattr(original, name)


def test_a_file_for_some_elements(tmp_path):
    save_runtime_file(model("2layer_latest"), tmp_path / "a.grace", elements=["O", "Al"])
    calc = TPCalculator(tmp_path / "a.grace")
    assert_reproduces(calc, "reduced", 1e-6)
    with pytest.raises(StructureError, match="is Li, but the model knows only O, Al"):
        calc.get_forces(structures("2layer_latest")["bulk"])


def test_it_is_safetensors_and_the_same_every_time(path):
    assert "program" in safetensors.numpy.load_file(path)
    first = path.read_bytes()
    save_runtime_file(model("fs"), path)
    assert path.read_bytes() == first and list(path.parent.iterdir()) == [path]


def test_a_huge_file_is_refused_unread(path):
    os.truncate(path, 100 << 30)  # sparse, so it takes no room
    with pytest.raises(ModelError, match=r"fs\.grace: it is larger than 8,192 MiB"):
        TPCalculator(path)
    library = load_library()
    assert library.grace_model_load(bytes(path), 0, ctypes.byref(ctypes.c_void_p()))
    assert b"larger than 8192 MiB" in library.grace_last_error()
    path.unlink()


def test_requests_that_cannot_be_met(path):
    with pytest.raises(OptionError, match="holds spline tables"):
        TPCalculator(path, exact=True)
    with pytest.raises(OptionError, match=r"must end in \.grace"):
        save_runtime_file(model("fs"), path.with_name("model.yaml"))
    with pytest.raises(OptionError, match="no element 'Xe'"):
        save_runtime_file(model("fs"), path, elements=["Xe"])


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*fs\.grace"):
        save_runtime_file(model("linear"), path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_any_damage_is_noticed_by_both_readers(path):
    sound, rng = path.read_bytes(), np.random.default_rng(0)
    for position in [*range(12), *rng.integers(4000, size=30), *rng.integers(len(sound), size=30)]:
        flipped = bytearray(sound)
        flipped[position] ^= 1 << rng.integers(8)
        for content in (sound[:position], bytes(flipped), sound + b" "):
            path.write_bytes(content)
            with pytest.raises(ModelError, match=r"fs\.grace: the runtime file is damaged"):
                TPCalculator(path, backend="numpy")
            with pytest.raises(ModelError, match="the runtime file is damaged"):
                NativeExecutor(content, "float64")


def places(value):
    """Every (container, key) of a JSON document."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places(value[key])


@pytest.mark.slow
def test_a_wrong_program_with_a_valid_checksum_is_refused_by_name_or_runs(tmp_path):
    save_runtime_file(model("linear"), path := tmp_path / "linear.grace", exact=True)
    arrays, rng = safetensors.numpy.load_file(path), np.random.default_rng(0)
    description = json.loads(arrays["program"].tobytes())
    short = [description, description["elements"], description["outputs"]]
    chosen = [
        (container, key)
        for container, key in places(description)
        if any(container is x for x in short) or rng.random() < 0.02
    ]
    odd = [None, True, -1, 1.5, 10**30, "", "Xx", "Al", "0", "program", [], {}, [[]], ["Al"] * 3]
    atoms, refused = structures("linear")["bulk"], 0
    for container, key in chosen:
        sound = container[key]
        for k in rng.choice(len(odd), 5, replace=False):
            container[key] = odd[k]
            path.write_bytes(runtime_file.pack(description, arrays, "1"))
            try:
                TPCalculator(path, backend=("native", "numpy")[k % 2], threads=1).get_forces(atoms)
            except ModelError as error:
                assert str(error).startswith(f"{path}: the runtime file is damaged")
                refused += 1
            except StructureError as error:  # another element, or an overflow
                assert "atom" in str(error)
        container[key] = sound
    assert refused > 3 * len(chosen)


@pytest.mark.parametrize(
    "content",
    [b"", b"units metal\n" * 9, safetensors.numpy.save({"weights": np.ones(3)}), b"\xff" * 99],
    ids=["empty", "text", "safetensors", "binary"],
)
def test_a_foreign_file(tmp_path, content):
    (path := tmp_path / "mon modèle.grace").write_bytes(content)
    with pytest.raises(ModelError, match=r"mon modèle\.grace: .*another kind of file"):
        TPCalculator(path)
    with pytest.raises(ModelError, match="another kind of file"):
        NativeExecutor(content, "float64")


def test_a_newer_version_asks_for_an_update(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runtime_file, "FORMAT_VERSION", "99")
        save_runtime_file(model("fs"), path)
    with pytest.raises(ModelError, match=r"version 99.*Update"):
        TPCalculator(path)
    with pytest.raises(ModelError, match=r"version 99.*Update"):
        NativeExecutor(path.read_bytes(), "float64")
