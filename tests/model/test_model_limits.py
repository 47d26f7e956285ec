"""What is beyond the limits of docs/formats.md is refused before it is read or built."""

import itertools
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from support import CASES, ROOT, copy_case, model

from tensorpotential import Model, load_model
from tensorpotential import instructions as ins
from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.yaml_text import parse_yaml_text
from tensorpotential.cli.grace_utils import main
from tensorpotential.errors import ModelError
from tensorpotential.model.formats.checkpoint import checkpoint_tensors
from tensorpotential.model.formats.protobuf import field, varint
from tensorpotential.model.formats.tensor_bundle import (
    encode_table,
    masked_crc,
    read_table,
    write_bundle,
)
from tensorpotential.potentials import get_preset

ALL = {symbol: k for k, symbol in enumerate(SYMBOLS[1:])}
ANY_PARITY = [[l, parity] for l in range(13) for parity in (-1, 1)]


def chain(link, count):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{k + 1}: &a{k + 1} {link.replace('*', f'*a{k}')}\n" for k in range(count)
    )


@pytest.mark.parametrize(
    "text, message",
    [
        (chain("{<<: [*, *]}", 30), "over 200,000 values"),
        (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 100}]", "over 200,000 values"),
        (chain("[*]", 70), "line 63: it is nested too deeply"),
        ("a: &a {<<: *a}", "an alias stands for a block that holds it"),
        ("a: 0x" + "f" * 5000, "over 200 digits"),
        ("a: !!float " + "1:" * 5000 + "1.5", "over 200 digits"),
    ],
    ids=["merges", "long text", "depth by aliases", "cycle", "hexadecimal", "base 60"],
)
def test_yaml(text, message):
    with pytest.raises(ModelError, match=message):
        parse_yaml_text(text.encode())


def test_aliases_in_an_fs_file(tmp_path):
    (tmp_path / "a").write_text(chain("[*, *]", 40) + (CASES / "fs/FS_model.yaml").read_text())
    with pytest.raises(ModelError, match=r"line \d+: .* over 100,000,000 values"):
        load_model(tmp_path / "a")


@pytest.mark.parametrize(
    "given, victim",
    [
        ("fs", "fs/model.yaml"),
        ("fs", "fs/checkpoint.index"),
        ("FS.yaml", "FS.yaml"),
        ("a.onnx", "a.onnx"),
        *(("export", f"export/{x}") for x in ("metadata.yaml", "model.yaml", "saved_model.pb")),
    ],
)
def test_huge_files(here, given, victim):
    copy_case("fs", here / "fs"), Path("a.onnx").touch()
    shutil.copyfile(CASES / "fs/FS_model.yaml", "FS.yaml")
    shutil.copytree(ROOT / "tests/formats/saved_model.v1", "export")
    os.truncate(victim, 3 << 30)  # sparse, so it takes no room
    with pytest.raises(ModelError, match=f"{victim}.* is larger than"):
        load_model(given)
    os.remove(victim)


def test_pipes(tmp_path):
    os.mkfifo(pipe := tmp_path / "model.yaml")
    with pytest.raises(ModelError, match="is a pipe"):
        load_model(pipe)
    with pytest.raises(ModelError, match="holds no instructions"):  # and nothing writes to it
        ins.load_instructions(pipe)

    descriptor = os.open(pipe, os.O_RDWR)  # open throughout, so that the reader finds no end
    writer = threading.Thread(target=os.write, args=(descriptor, b"#" * (3 << 20)), daemon=True)
    writer.start()
    with pytest.raises(ModelError, match="larger than 2 MiB"):
        ins.load_instructions(pipe)
    writer.join(), os.close(descriptor)


def test_an_index_whose_keys_share_a_long_beginning(tmp_path):
    size = 100_000
    index = encode_table([(b"a" * size, b""), (b"b", b"v" * size)])
    start, end = index.index(b"b" + b"v" * 9) - 5, index.index(b"v" * 9) + size
    entries = b"".join(varint(size) + b"\2\0" + k.to_bytes(2, "big") for k in range(1000))
    block = index[:start] + entries.ljust(end - start, b"\0") + index[end : end + 13]
    index = block + masked_crc(block).to_bytes(4, "little") + index[len(block) + 4 :]
    (copy_case("fs", tmp_path) / "checkpoint.index").write_bytes(index)
    with pytest.raises(ModelError, match="unpacks to far more"):
        load_model(tmp_path)


def test_a_huge_tensor_is_judged_by_the_index_alone(tmp_path):
    beside = {"model/instructions/R/extra": np.zeros(1)}
    write_bundle(
        copy_case("fs", tmp_path) / "checkpoint", checkpoint_tensors(model("fs"), beside=beside)
    )
    table = read_table((tmp_path / "checkpoint.index").read_bytes())
    (key,) = (key for key in table if b"extra" in key)
    table[key] = field(1, 2) + field(2, field(2, field(1, 2**28))) + field(5, 2**31)
    (tmp_path / "checkpoint.index").write_bytes(encode_table(list(table.items())))
    os.truncate(data := tmp_path / "checkpoint.data-00000-of-00001", 3 << 30)
    with pytest.raises(ModelError, match="no instruction uses its weight 'R/extra'"):
        load_model(tmp_path)
    data.unlink()


def squares(count, **settings):
    names = ["A", *(f"P{k}" for k in range(count))]
    return [
        ins.ProductFunction(name=name, left=x, right=x, keep_parity=ANY_PARITY, **settings)
        for x, name in itertools.pairwise(names)
    ]


@pytest.mark.parametrize(
    "lmax, width, added, message",
    [
        (0, 1, lambda: [ins.BondLength(name=f"r{k}") for k in range(1000)], "The limit is 1,000"),
        (0, 1, lambda: squares(30, lmax=0, Lmax=0), "over 64 factors"),
        (12, 1, lambda: squares(2, lmax=12, Lmax=12), "over 20000 blocks"),
        (
            12,
            1,
            lambda: [
                *squares(1, lmax=12, Lmax=12, is_left_right_equal=False),
                ins.FCRight2Left(left="P0", right="P0"),
            ],
            "pairs of blocks",
        ),
        (
            12,
            4096,
            lambda: [ins.FCRight2Left(name=f"L{k}", left="A", right="A") for k in range(9)],
            "multiply-adds",
        ),
        (
            4,
            4096,
            lambda: [*squares(1, lmax=4, Lmax=0), ins.CollectInvarBasis(instructions=["P0"])],
            "constant numbers",
        ),
        (
            0,
            1,
            lambda: [
                ins.RadialBasis(
                    name="g", bonds="BondLength", basis_type="SBessel", nfunc=1, rcut=1e-300
                )
            ],
            "too large or too small",
        ),
        (
            0,
            1,
            lambda: [
                ins.MLPRadialFunction(
                    basis="RadialBasis", lmax=0, n_rad_max=1, hidden_layers=[4096] * 32
                )
            ],
            "constant numbers",
        ),
    ],
)
@pytest.mark.slow
def test_settings_that_are_absurd_only_together(lmax, width, added, message):
    base = get_preset("LINEAR")({"Mo": 0}, max_order=1, lmax=lmax, n_rad_max=width)
    with pytest.raises(ModelError, match=message):
        Model([*base.values(), *added()])


def test_a_preset_and_its_summary(here, capsys):
    def preset(width):
        return get_preset("GRACE_2LAYER_latest")(ALL, n_rad_max=width, prod_func_n_max=width)

    with pytest.raises(ModelError, match="over 1,000,000,000 weights"):
        Model(preset(2048))
    ins.save_instructions_dict("absurd.yaml", preset(2048))
    assert main("-p absurd.yaml summary".split()) == 1
    assert "error: absurd.yaml: instruction" in capsys.readouterr().err
    ins.save_instructions_dict("large.yaml", preset(512))
    assert main("-p large.yaml summary".split()) == 0  # its weights would take gigabytes
    assert int(capsys.readouterr().out.split("Params: ")[1].split()[0]) > 4e8
