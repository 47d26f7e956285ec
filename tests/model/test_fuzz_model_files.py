"""Damaged model files give one of our errors, or load. Nothing else may happen.

A longer round: GRACE_FUZZ_ROUNDS=50 GRACE_FUZZ_SEED=1 pytest tests/model/test_fuzz_model_files.py
"""

import contextlib
import copy
import io
import json
import os
import random
import shutil
import warnings
import zipfile
from functools import cache

import numpy as np
import pytest
import yaml
from support import CASE_NAMES, CASES, ROOT, model, structures

from tensorpotential import Model, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import TensorPotentialError
from tensorpotential.execution.loading import open_source
from tensorpotential.grades.active_set import basis_functions
from tensorpotential.grades.files import read_grade_file
from tensorpotential.grades.npz import Archive
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.checkpoint import read_counters, restore
from tensorpotential.model.formats.fs_writer import encode_fs_file
from tensorpotential.model.formats.onnx_file import read_onnx_file
from tensorpotential.model.formats.protobuf import Message, Reader, WireError, field
from tensorpotential.model.formats.tensor_bundle import (
    TensorBundle,
    encode_table,
    masked_crc,
    read_table,
    write_bundle,
)
from tensorpotential.model.summary import summarize

ROUNDS = float(os.environ.get("GRACE_FUZZ_ROUNDS", 1))
SEED = os.environ.get("GRACE_FUZZ_SEED", "0")
DATA, GRAPH = "checkpoint.data-00000-of-00001", "_CHECKPOINTABLE_OBJECT_GRAPH"
CLUSTERS = ROOT / "tests/grades/fs/gmm_artifacts.npz"

INTEGERS = [0, 1, 2, 3, 7, 12, 13, 255, 4096, 2**31, 2**32, 2**63, 2**64 - 1]
VALUES = [
    *(*INTEGERS, -1, 10**150, 10**400, 0.5, -0.0, 1e-300, 1e300, float("nan"), float("inf")),
    *(None, True, False, "", "No", "Y", "x" * 300, "a\nb", "é", "{0}", "1e-3", "*", "a/b"),
    *([], {}, [[]], [None], [0], [1, 2], [[0, 1]], [[0, -1]], [[12, 1]], ["Mo"], {0: 1}, {"Mo": 0}),
]
TOKENS = [
    *b"\t|: |- |[|]|{|}|&a |*a|<<: |? |---\n|#|'|\"|\0|\xff|\r|\xc2\x85|%YAML 9.9\n|0x|0b_".split(
        b"|"
    ),
    *b'!!int |!!float |!!bool |!!set |!!map |!!omap |!!binary |!!timestamp |"\\ud800"|='.split(
        b"|"
    ),
]


def damaged_bytes(rng, data, tokens=(b"\0", b"\xff" * 9 + b"\1", b"\x80")):
    at, choice = rng.randrange(len(data) + 1), rng.randrange(6)
    if choice < 2 and at < len(data):
        return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    if choice == 2:
        return data[:at] + data[at + rng.choice([1, 8, 100, len(data)]) :]
    token = rng.choice(tokens)
    return data[:at] + token + data[at + len(token) * (choice == 3) :]


def places(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield value, key
            yield from places(value[key])


def damaged_document(rng, document):
    """Half of the new values are of the right kind, and so get past the first check."""
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2])):
        found = list(places(document)) or [([0], 0)]
        (owner, key), choice = rng.choice(found), rng.randrange(8)
        if choice == 0:
            del owner[key]
        elif choice == 1 and isinstance(owner, dict):
            owner[rng.choice([False, 0, None, "x"])] = owner.pop(key)
        elif choice < 4:
            owner[key] = copy.deepcopy(rng.choice(VALUES))
        else:
            alike = [x[k] for x, k in found if k == key] if choice < 6 else VALUES
            alike = [x for x in alike if type(x) is type(owner[key])] or VALUES
            owner[key] = copy.deepcopy(rng.choice(alike))
    return document


def damaged_yaml(rng, document):
    is_textual = rng.random() < 0.25
    document = document if is_textual else damaged_document(rng, document)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.dump(document, Dumper=dumper, sort_keys=False, encoding="utf-8")
    if is_textual and rng.random() < 0.5:
        start = text.find(b": ", rng.randrange(len(text))) + 2
        return text[:start] + rng.choice(TOKENS) + text[start:]
    return damaged_bytes(rng, text, TOKENS) if is_textual else text


def damaged_message(rng, data):
    """One field, at any depth, is changed, dropped or repeated; the lengths around it follow."""
    reader, fields = Reader(data), []
    try:
        while not reader.at_end():
            start, (number, kind) = reader.position, divmod(reader.varint(), 8)
            value = reader.take(4) if kind == 5 else reader.varint()
            value = reader.take(value) if kind == 2 else value
            fields.append((number, value, data[start : reader.position]))
    except WireError:
        fields = []
    if not fields:
        return damaged_bytes(rng, data)
    parts, k = [raw for _, _, raw in fields], rng.randrange(len(fields))
    number, value, raw = fields[k]
    if rng.random() < 0.15:
        parts[k] = raw * rng.choice([0, 2, 40])
    elif isinstance(value, int):
        parts[k] = field(number, rng.choice([*INTEGERS, value + 1, rng.randrange(80)]))
    else:
        parts[k] = field(number, damaged_message(rng, value))
    return b"".join(parts)


def damaged_array(rng, x):
    return rng.choice(
        [
            lambda: x.ravel()[: rng.randrange(3)],
            lambda: x[None],
            lambda: x.T,
            lambda: np.full(x.shape, rng.choice([0, -1, 7, 1e300, np.nan, np.inf])),
            lambda: np.full(x.shape, rng.choice([0, -1, 2**40])),
            lambda: np.ones(x.shape, rng.choice(["?", "f4", "i4"])),
            lambda: np.full(x.shape, rng.choice([b"Mo", b"\xff", b""]), object),
            lambda: np.array(1.5),
        ]
    )()


@cache
def document_at(path):
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def description(case):
    return read_model_yaml(CASES / case / "model.yaml")


@cache
def tensors_at(prefix):
    bundle = TensorBundle(prefix)
    return {key: bundle.read(key) for key in bundle.keys()}


@cache
def small_fs_document():
    document = yaml.safe_load(encode_fs_file(model("fs_shifted").reduce_elements(["Mo"])))
    return document | {"functions": {0: document["functions"][0][::-12]}}


def assert_same_arrays(found, expected):
    assert found.keys() == expected.keys()
    assert all(np.array_equal(found[key], expected[key]) for key in expected)


def model_yaml(rng, folder):
    case = rng.choice(CASE_NAMES)
    path = folder / "model.yaml"
    path.write_bytes(damaged_yaml(rng, document_at(CASES / case / "model.yaml")))
    instructions = read_model_yaml(path).instructions
    summarize(instructions, lower(instructions, "float64"), "float64", 2)


def instruction_settings(rng, folder):
    """Also the settings that no file has, with values that their own checks let through."""
    instructions = list(description(case := rng.choice(CASE_NAMES)).instructions)
    for k in rng.sample(range(len(instructions)), rng.choice([1, 1, 2])):
        item = instructions[k]
        for _ in range(30):
            key = rng.choice(list(type(item).model_fields))
            alike = [getattr(x, key) for x in instructions if hasattr(x, key)]
            value = rng.choice(
                rng.choice([VALUES, alike, [x.name for x in instructions[:k]] or alike])
            )
            with contextlib.suppress(TensorPotentialError):
                if key != "name" and value != getattr(item, key):
                    instructions[k] = type(item)(**vars(item) | {key: value})
                    break
    lowered = lower(instructions, "float64")
    is_small = all(np.prod(x.shape) < 20_000 for x in lowered.program.nodes)
    if is_small and rng.random() < 0.3:
        atoms = next(iter(structures(case).values()))[:2]
        TPCalculator(Model(instructions), exact=True).get_forces(atoms)


def fs_file(rng, folder):
    (folder / "fs.yaml").write_bytes(damaged_yaml(rng, small_fs_document()))
    load_model(folder / "fs.yaml")


def checkpoint_bytes(rng, folder):
    """The checksums stay as they were, so whatever loads must have the same weights."""
    victim = rng.choice(["checkpoint.index", DATA])
    for name in ("checkpoint.index", DATA):
        content = (CASES / "linear" / name).read_bytes()
        (folder / name).write_bytes(damaged_bytes(rng, content) if name == victim else content)
    found = restore(description("linear"), folder / "checkpoint")
    assert_same_arrays(found.weights, model("linear").weights)


def checkpoint_index(rng, folder):
    """With new checksums for its blocks. Those of the tensors still guard the weights."""
    shutil.copyfile(CASES / "linear" / DATA, folder / DATA)
    entries = list(read_table((CASES / "linear/checkpoint.index").read_bytes()).items())
    if rng.random() < 0.7:
        key, value = entries[k := rng.randrange(len(entries))]
        entries[k] = key, damaged_message(rng, value)
        index = encode_table(entries)
    else:
        index, size = encode_table(entries), len(encode_table(entries)) - 200
        while masked_crc(index[:size]).to_bytes(4, "little") != index[size : size + 4]:
            size += 1  # to the end of the first block
        block = damaged_bytes(rng, index[:size])[:size].ljust(size, b"\0")
        index = block + masked_crc(block).to_bytes(4, "little") + index[size + 4 :]
    (folder / "checkpoint.index").write_bytes(index)
    found = restore(description("linear"), folder / "checkpoint")
    assert_same_arrays(found.weights, model("linear").weights)


def write_damaged_tensors(rng, source, prefix):
    tensors = dict(tensors_at(source))
    if rng.random() < 0.4:
        tensors[GRAPH] = np.array(damaged_message(rng, tensors[GRAPH].item()), object)
    else:
        key = rng.choice(sorted(tensors))
        tensors[key] = damaged_array(rng, tensors[key])
    write_bundle(prefix, tensors)


def checkpoint_content(rng, folder):
    case = rng.choice(["linear", "named_cutoffs", "basis_gaussian", "sparse_list"])
    write_damaged_tensors(rng, CASES / case / "checkpoint", folder / "checkpoint")
    read_counters(folder / "checkpoint")
    restore(description(case), folder / "checkpoint")


def saved_model_folder(rng, folder):
    source, choice = ROOT / "tests/formats/saved_model.v1", rng.randrange(4)
    shutil.copytree(source, folder, dirs_exist_ok=True)
    if choice == 0:
        seal = folder / saved_model.SEAL
        seal.write_bytes(damaged_bytes(rng, seal.read_bytes()))
        saved_model.is_sealed(folder, "")
        return
    (folder / "model.yaml").unlink()  # or TensorFlow would be asked whether it fits
    if choice == 1:
        write_damaged_tensors(rng, source / saved_model.VARIABLES, folder / saved_model.VARIABLES)
        if rng.random() < 0.5:
            (folder / "metadata.yaml").unlink()
    else:
        metadata = document_at(source / "metadata.yaml")
        count = len(metadata["chemical_symbols"])
        more = {"cutoff_matrix": [[metadata["cutoff"]] * count] * count} if choice == 2 else {}
        (folder / "metadata.yaml").write_bytes(damaged_yaml(rng, metadata | more))
    saved_model.has_grades(folder)
    found = open_source(folder)
    assert found.cutoffs.shape == (len(found.elements),) * 2 and np.isfinite(found.cutoffs).all()


@cache
def sound_archive(is_packed):
    file = io.BytesIO()
    arrays = {"uq_rp_normalize": np.array(1), "Mo": np.eye(3), "Nb": np.arange(4.0)}
    (np.savez_compressed if is_packed else np.savez)(file, **arrays)
    return file.getvalue(), arrays


def archive_bytes(rng, folder):
    content, arrays = sound_archive(rng.random() < 0.5)
    (folder / "a.npz").write_bytes(damaged_bytes(rng, content))
    found = Archive(folder / "a.npz")  # a reader asks by name, and has defaults for what is absent
    assert_same_arrays({name: found[name] for name in arrays if name in found}, arrays)


@cache
def grade_arrays(is_active_set):
    places = basis_functions(model("fs")).places
    return (
        {e: np.eye(len(x)) for e, x in places.items()} if is_active_set else dict(np.load(CLUSTERS))
    )


def archive_content(rng, folder):
    arrays = grade_arrays(rng.random() < 0.2)
    victim, choice = rng.choice(sorted(arrays)), rng.randrange(4)
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        for name, x in arrays.items():
            if name == victim and choice < 2:
                x = rng.choice([x.astype("S"), np.zeros(x.shape, "V3,f8")]) if choice else x
                x = damaged_array(rng, x) if rng.random() < 0.8 else x
            np.save(file := io.BytesIO(), x)
            head, rest = file.getvalue()[:80], file.getvalue()[80:]
            if name == victim and choice == 2:
                head = damaged_bytes(rng, head, [b"(", b"-", b"'", b"9" * 30, b"[", b"\n ", b"0"])
            if name != victim or choice != 3:
                archive.writestr(f"{name}.npy", head + rest)
    grades = read_grade_file(folder / "a.npz")
    grades.grade_of(model("fs"))
    for element in model("fs").elements if hasattr(grades, "clusters_of") else ():
        grades.clusters_of(element)


def onnx_file(rng, folder):
    source, path = ROOT / "tests/formats/linear.v1.onnx", folder / "a.onnx"
    content, sound = source.read_bytes(), read_onnx_file(source)
    if rng.random() < 0.5:
        cut = rng.choice([0, len(content) - 400])
        path.write_bytes(content[:cut] + damaged_bytes(rng, content[cut:]))
        found = read_onnx_file(path)
        assert (found.elements, found.precision) == (sound.elements, sound.precision)
        assert np.array_equal(found.cutoffs, sound.cutoffs)
        assert Message(found.content).raw(7) == Message(content).raw(7)
        return
    texts = {x.text(1): x.text(2) for x in Message(content).messages(14) if x.text(1) != "checksum"}
    texts["shortest_distances"] = '{"Al-Li": 2.5}'
    key = rng.choice(["elements", "cutoffs", "shortest_distances"])
    texts[key] = json.dumps(damaged_document(rng, [json.loads(texts[key])]))[1:-1]
    path.write_bytes(b"".join(field(14, field(1, k) + field(2, x)) for k, x in texts.items()))
    read_onnx_file(path)


FUZZERS = {
    model_yaml: 30,
    instruction_settings: 40,
    fs_file: 50,
    checkpoint_bytes: 60,
    checkpoint_index: 60,
    checkpoint_content: 25,
    saved_model_folder: 60,
    archive_bytes: 300,
    archive_content: 40,
    onnx_file: 100,
}


@pytest.mark.parametrize("fuzzer", FUZZERS, ids=lambda fuzzer: fuzzer.__name__)
@pytest.mark.slow
def test_damage_is_refused_or_harmless(tmp_path, fuzzer):
    loaded, count = 0, round(ROUNDS * FUZZERS[fuzzer])
    for k in range(count):
        with warnings.catch_warnings(), contextlib.suppress(TensorPotentialError):
            warnings.simplefilter("ignore", UserWarning)
            print("seed", seed := f"{SEED}/{k}")  # the last one that is shown has failed
            fuzzer(random.Random(seed), tmp_path)
            loaded += 1
    assert 0 < loaded < count  # or the damage would never get past the first check, or do nothing
