"""Damaged data files give our error or the right numbers, in bounded memory.

FUZZ_ROUNDS=100 FUZZ_SEED=1 runs a hundred times as many cases, and other ones.
"""

import bz2
import contextlib
import copy
import gzip
import json
import lzma
import os
import pickle
import pickletools
import random
import re
import shutil
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from support import ROOT, dft
from support.data import CFG, DUMP, TEXT, assert_same_frames, emt_frames, varied_frames

from tensorpotential.data.conversions import to_extxyz, to_table
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io import dataframe as pickled_table
from tensorpotential.data.io import files
from tensorpotential.data.io.dataframe import to_dataframe
from tensorpotential.data.prediction_files import write_predictions
from tensorpotential.data.reading import read_frames
from tensorpotential.data.shards import format as shard_format
from tensorpotential.data.shards.reading import open_shards
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError

OPTIONS = ReadOptions(type_map=("Al", "Cu"), dump_elements=("Al", "Cu"))
SHARDS = ROOT / "tests" / "formats" / "shards.v1"
WORDS = [
    *"""
    0 -1 1 2 3 1e308 -1e308 1e-320 nan inf 1D400 2.5 1000000000000 ٣ ² T F No X é " ' = : # [ ] {
    } , \\ _JSON [[1],[1,2]] {} null S R I L Z pos species energy forces stress virial pbc Lattice
    cell Properties name config_type ase_atoms info gamma Size Energy Feature BEGIN_CFG END_CFG
    direct_x type element mass xs id ITEM: TIMESTEP UNITS xy abc unit units Ha bohr weight move_mask
    """.split(),
    *("", " ", "\n", "\r", "\0", "\ufeff", "\x1a", "\x85", "9" * 400, "9" * 5000),
]
VALUES = [
    *(None, True, 0, -1, 2, 10**12, 10**400, 0.5, 1e308, float("nan"), 1j),
    *("", "x", "\0", "x" * 300, "O8", "U1", "M8", b"", b"\xff" * 8, (), (0,), (10**12, 0), [], {}),
    *([[1], [1, 2]], [None], {1: 2}, {"shape": (2,)}),
]


@pytest.fixture
def rounds(here, monkeypatch):
    """Gives a generator of random numbers for each case, which its seed alone repeats."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    seed, factor = os.environ.get("FUZZ_SEED", "0"), int(os.environ.get("FUZZ_ROUNDS", "1"))
    return lambda count: (random.Random(f"{seed} {k}") for k in range(count * factor))


def mutated(parts, spares, rng):
    parts = list(parts)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, other = rng.randrange(len(parts)), rng.randrange(len(parts))
        parts[at : at + 1] = rng.choice(
            [
                *[[rng.choice(spares)]] * 4,
                [parts[other]],
                [parts[at], *parts[other : other + rng.randrange(9)]],
                [],
            ]
        )
        if not parts:  # a file of one line has lost it
            break
    return parts


def use(content, name):
    """Use a file as all commands would, and return whether its labels could be read."""
    Path(name).write_bytes(content)
    with contextlib.suppress(DataError):
        source = StructureFile(Path(name), OPTIONS)
        for output in ("out.pkl", "out.xyz", "out.json"):
            rows = {index: {} for index in range(len(source.records))}
            write_predictions(source, rows, Path(output), (), with_atoms=True)
    try:
        to_table(Path(name), Path("out.pkl"), OPTIONS)
        to_extxyz(Path(name), Path("out.xyz"), OPTIONS, "energy")
    except DataError as error:
        assert name in str(error)
        return False
    assert len(read_frames(Path("out.xyz"), ReadOptions())) == len(source.records)
    return True


MORE = TEXT.replace("R:3 e", 'R:3:tag:S:1:fixed:L:1:Z:I:1 pbc="T F T" info="_JSON [1]" name=a e')
TEXTS = {
    "a.xyz": re.sub(r"(?m)00$", "00 a T 29", MORE) + TEXT.replace("stress", "virial"),
    "a.cfg": CFG.replace("cartes", "direct") + CFG,
    "a.dump": DUMP + re.sub(" element| Al| Cu", "", DUMP),
    "units.xyz": TEXT.replace("energy", "units=au stress_unit=GPa weight=2 converged=F energy_Ha"),
    "OUTCAR": dft.outcar_start(["Cu", "Al"], [2, 2]) + dft.outcar_step(emt_frames()[0]),
    "ML_AB": dft.ml_ab(emt_frames()[:1]),
    "a.json": dft.matpes_entry(emt_frames()[0]),
    "cp2k.out": dft.cp2k_start(emt_frames()[0], "ENERGY") + dft.cp2k_step(emt_frames()[0], 2024),
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.slow
def test_text(rounds, name):
    assert use(TEXTS[name].encode(), name)
    tokens, lines = re.findall(r"[\w.-]+|[\s\S]", TEXTS[name]), TEXTS[name].splitlines(True)
    outcomes = set()
    for rng in rounds(60):
        parts = mutated(tokens if rng.random() < 0.8 else lines, WORDS, rng)
        outcomes.add(use("".join(parts).encode(), name))
    assert outcomes == {True, False}


def table():
    table = to_dataframe(varied_frames()[:2])
    atoms = table["ase_atoms"][0]
    atoms.calc, atoms.constraints = SinglePointCalculator(atoms, energy=1.0), [FixAtoms([0])]
    atoms.info["words"], table["kind"] = np.array(["a", "b"]), table["name"].astype("category")
    return table.assign(when=np.datetime64("2020-01-01"), count=table["energy"].astype("Float64"))


def steps(content):
    """Each opcode with its argument; without frames, whose lengths would reveal any change."""
    found = list(pickletools.genops(content))
    ends = [at for _, _, at in found[1:]] + [len(content)]
    pairs = zip(found, ends, strict=True)
    return [content[at:end] for (step, _, at), end in pairs if step.name != "FRAME"]


def pickles():
    samples = sorted((ROOT / "tests" / "data" / "pickles").iterdir())
    contents = [gzip.decompress(path.read_bytes()) for path in samples]
    return [steps(x) for x in (*contents, *(pickle.dumps(table(), k) for k in (2, 4, 5)))]


@pytest.mark.slow
def test_pickles(rounds):
    """Most changes replace one value and keep the memo in step, so that the pickle still loads."""
    samples, outcomes = pickles(), set()
    values = [b"".join(steps(pickletools.optimize(pickle.dumps(x, 3)))[1:-1]) for x in VALUES]
    memo = [bytes([pickle.BINGET[0], k]) for k in range(0, 250, 7)]
    for rng in rounds(80):
        parts = list(rng.choice(samples))
        if rng.random() < 0.2:
            parts = mutated(parts, values + memo, rng)
        else:
            places = [
                k for k, x in enumerate(parts) if x[:1] in b"KMJGNXCBRbhtu\x85\x86\x87\x88\x8c"
            ]
            parts[rng.choice(places)] += pickle.POP + rng.choice(rng.choice([values, memo]))
        outcomes.add(use(b"".join(parts), "a.pkl"))
    assert outcomes == {True, False}


@pytest.mark.parametrize("value", [[[1], [1, 2]], np.ones(6) * 1j, 10**400, {1: 2}])
def test_odd_cells(here, value):
    odd = table().assign(stress=np.fromiter([value] * 2, object))
    odd["ase_atoms"][0].calc.results[1] = value
    assert not use(pickle.dumps(odd), "a.pkl")


def damaged(content, rng):
    at = rng.randrange(1, len(content))
    flipped = bytes([content[at] ^ 1 << rng.randrange(8)])
    rest = content[at + 1 :]
    return content[:at] + rng.choice(
        [flipped + rest, flipped + rest, rest, b"\0" * 9 + rest[8:], b""]
    )


@pytest.mark.parametrize("packing", [gzip, bz2, lzma])
def test_a_damaged_compressed_file_gives_no_other_numbers(rounds, packing):
    path = Path("a.xyz")
    for content in (TEXT.encode() * 3, pickle.dumps(table()) + bytes(100_000)):
        path.write_bytes(packed := packing.compress(content))
        frames = read_frames(path, OPTIONS)
        for rng in rounds(25):
            path.write_bytes(damaged(packed, rng))
            with contextlib.suppress(DataError):
                assert_same_frames(read_frames(path, OPTIONS), frames)


@pytest.mark.parametrize("packing", [gzip, bz2, lzma])
def test_a_damaged_second_part_is_not_taken_for_the_end(here, packing):
    noise = random.Random(0).randbytes(20_000).hex()
    second = packing.compress(f"#{noise}\n{TEXT}".encode())
    Path("a.xyz").write_bytes(packing.compress(TEXT.encode()) + b"?" + second[1:])
    with pytest.raises(DataError, match="damaged"):
        read_frames(Path("a.xyz"), OPTIONS)


@pytest.mark.slow
def test_damaged_shards_give_no_other_numbers(rounds):
    whole = open_shards(SHARDS)
    for rng in rounds(100):
        shutil.copytree(SHARDS, "shards", dirs_exist_ok=True)
        path = rng.choice(sorted(Path("shards").iterdir()))
        path.write_bytes(damaged(path.read_bytes(), rng))
        with contextlib.suppress(DataError):
            found = open_shards("shards")
            assert_same_frames(found, whole)
            assert found.stats == whole.stats


def change_a_value(document, rng):
    while True:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        if not (isinstance(document[key], dict | list) and rng.random() < 0.8):
            document[key] = rng.choice([x for x in VALUES if not isinstance(x, bytes | complex)])
            return
        document = document[key]


@pytest.mark.slow
def test_shards_whose_checksums_fit_their_damage(rounds):
    originals = [json.loads((SHARDS / x).read_text()) for x in ("manifest.json", "stats.json")]
    records = [shard_format.encode_record(frame) for frame in open_shards(SHARDS)]
    outcomes = set()
    for rng in rounds(200):
        (manifest, stats), parts, target = copy.deepcopy(originals), records[:], rng.randrange(4)
        if target == 0:
            body = damaged(parts[k := rng.randrange(len(parts))][4:], rng)
            parts[k] = struct.pack("<I", zlib.crc32(body)) + body
        shard = shard_format.encode_shard(parts)
        if target == 1:
            shard = damaged(shard[:40], rng) + shard[40:]
        if target == 2:
            change_a_value(stats, rng)
        entry = manifest["shards"][0]
        Path(entry["file"]).write_bytes(shard)
        entry |= {"bytes": len(shard), "crc32": zlib.crc32(shard)}
        manifest["stats_crc32"] = shard_format.sealed(stats)["crc32"]
        if target == 3:
            change_a_value(manifest, rng)
        Path("stats.json").write_text(json.dumps(stats))
        Path("manifest.json").write_text(json.dumps(shard_format.sealed(manifest)))
        try:
            found = open_shards(".")
            assert all(np.isfinite(x.structure.positions).all() for x in found)
            assert len(found) / found.stats["total_num_of_batches"] >= 0  # as a fit needs
            outcomes.add(True)
        except DataError:
            outcomes.add(False)
    assert outcomes == {True, False}


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def in_a_cell(value):
    return pickle.dumps(table().assign(forces=np.fromiter([value] * 2, object)))


def array(shape, content):
    function, arguments, _ = np.zeros(0).__reduce__()
    return Call(
        function, arguments, (1, shape, np.dtype("O" if content == [] else "f8"), False, content)
    )


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


LARGE = list(range(20_000))
BOMBS = {
    "10^12 atoms": lambda: b"1000000000000\n\nH 0 0 0\n",
    "10^12 atoms in a cfg": lambda: CFG.replace(" 2\n", " 1e12\n", 1).encode(),
    "10^12 atoms in a dump": lambda: (DUMP.replace("\n2\n", "\n1000000000000\n") + DUMP).encode(),
    "10^12 columns": lambda: TEXT.replace("forces:R:3", "forces:R:1000000000000").encode(),
    "an endless line": lambda: gzip.compress(b"2\n" + b"1" * 3_000_000),
    "endless comments": lambda: TEXT.encode() + b"#\n" * 30_000 + TEXT.encode(),
    "endless gaps": lambda: TEXT.replace("\nAl", "\n" * 30_000 + "Al").encode(),
    "an endless cfg": lambda: CFG.replace("END", "\n" * 30_000 + "END").encode(),
    "an endless dump": lambda: (DUMP + "\n" * 30_000).encode(),
    "one long word": lambda: ("1001\n\n" + "H 0 0 0\n" * 1000 + "H" * 10**6 + " 0 0 0\n").encode(),
    "a compressed bomb": lambda: bz2.compress(TEXT.encode() + (b"#" * 999 + b"\n") * 5000),
    "a huge memo": lambda: b"\x80\x04Nr\x00\x00\x00\x08.",
    "a huge bytearray": lambda: b"\x80\x05\x96" + struct.pack("<Q", 1 << 30) + b".",
    "a deep key": lambda: b"\x80\x04})" + b"\x85" * 2000 + b"Ns.",
    "a key of 2^60 values": lambda: b"\x80\x04})" + b"2\x86" * 60 + b"Ns.",
    "a huge array": lambda: in_a_cell(array((10**12,), b"")),
    "a huge empty array": lambda: in_a_cell(array((10**12, 0), [])),
    "a cell of 2^60 values": lambda: in_a_cell(doubled(1.0, 60)),
    "a long list many times": lambda: in_a_cell([LARGE] * 20_000),
    "a large array many times": lambda: in_a_cell([np.zeros(20_000)] * 20_000),
    "many copies": lambda: pickle.dumps([Call(list, (LARGE,)) for _ in range(2000)]),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_cannot_ask_for_much(here, monkeypatch, name):
    """With lower limits, to be quick."""
    monkeypatch.setattr(files, "MAX_FRAME_LINES", 20_000)
    monkeypatch.setattr(files, "ALWAYS_UNPACKED_BYTES", 4 << 20)
    monkeypatch.setattr(pickled_table, "MAX_CELL_VALUES", 50_000)
    Path("a.xyz").write_bytes(BOMBS[name]())
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"a\.xyz"):
            read_frames(Path("a.xyz"), OPTIONS)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
