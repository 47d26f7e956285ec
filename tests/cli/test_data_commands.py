"""What all commands that read data owe the user: odd names and files work, and a failing disk or a
kill loses nothing."""

import codecs
import os
import resource
import shlex
import shutil
import signal
from importlib import import_module
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from support import contents, model
from support.data import write_vasprun
from support.disks import files_limited_to, read_only

from tensorpotential import save_runtime_file
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.reading import read_frames
from tensorpotential.data.shards.reading import open_shards
from tensorpotential.errors import DataError
from tensorpotential.instructions.model_yaml import encode_model_yaml
from tensorpotential.model.formats.checkpoint import encode_checkpoint

GRADED = "--model m --artifact m/given.npz --dataset {data}"
COMMANDS = {
    "out.pkl.gz": "extxyz2df {data} --output-dataset-filename {out}",
    "out.xyz": "df2extxyz {data} -o {out}",
    "runs.pkl": "grace_collect -wd runs --output-dataset-filename {out}",
    "shards": "grace_preprocess {data} -o {out}",
    **{f"out.{x}": "grace_predict -m m.grace -d {data} -o {out}" for x in ("db", "traj", "json")},
    "out.npz": "grace_uq build --model-yaml m --train-data {data} --rp-dim 2 --n-clusters 1 "
    "--no-export --restart --output-path {out}",
    "out.asi": "grace_uq activeset -d {data} -o {out} m",
    "graded.xyz": f"grace_uq predict {GRADED} --output {{out}}",
    "picked.pkl": f"grace_uq select {GRADED} --strategy random-all:2 --output {{out}}",
}
pytestmark = pytest.mark.filterwarnings("ignore:.*has no clusters for")


def run(output, data="in.xyz", folder="."):
    words = shlex.split(COMMANDS[output])
    name, *words = (word.format(data=data, out=Path(folder, output)) for word in words)
    return import_module(f"tensorpotential.cli.{name}").main(words)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, linear = tmp_path_factory.mktemp("inputs"), model("linear")
    (folder / "m").mkdir()
    save_runtime_file(linear, folder / "m.grace", exact=True)
    yaml = encode_model_yaml(linear.instructions, linear.dtype)
    files = {folder / "m/model.yaml": yaml, **encode_checkpoint(linear, folder / "m/checkpoint")}
    for path, content in files.items():
        path.write_bytes(content)
    cells = [bulk(linear.elements[0], "bcc", a, cubic=True) for a in (3.0, 3.1, 3.2)]
    for k, atoms in enumerate(cells):
        atoms.rattle(0.1, seed=k)
        atoms.info |= {"REF_energy": -1.5 - k, "config_type": "été"}
    ase.io.write(folder / "in.xyz", cells)
    write_vasprun(folder / "runs" / "a", ["Al", "Cu"], [-5])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert run("out.npz") == 0
    (folder / "out.npz").rename(folder / "m/given.npz")
    return folder


@pytest.fixture(params=COMMANDS)
def output(request, prepared, here):
    shutil.copytree(prepared, here, dirs_exist_ok=True)
    return request.param


def is_killed_in_mid_write(output, size):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with files_limited_to(size):
                run(output)
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGXFSZ


def test_a_full_disk_or_a_kill_leaves_what_was_there(output, here, capsys):
    assert run(output) == 0
    if output == "shards":  # or else there is nothing to write
        Path("shards/stage3/shard_00000-00000.bin").unlink()
    before = {path: x for path, x in contents(here).items() if "stage3" not in path.parts}
    with files_limited_to(300):
        assert run(output) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"error: {output}")
    assert {x for x in contents(here) if "stage3" not in x.parts} == set(before)
    assert is_killed_in_mid_write(output, 300)
    assert before.items() <= contents(here).items()
    for path in contents(here).keys() - before.keys():
        assert any(part.startswith(".") for part in path.relative_to(here).parts)
    if output == "shards":
        with pytest.raises(DataError, match="incomplete"):
            open_shards("shards")
        assert run(output) == 0 and len(open_shards("shards")) == 3


def test_a_read_only_folder_is_named_before_the_work(output, capsys):
    Path("there").mkdir()
    with read_only("there"):
        assert run(output, folder="there") == 1
    *log, message = capsys.readouterr().err.splitlines()
    assert not any("structures" in line for line in log)
    assert f"there/{output}" in message and "Permission denied" in message


def test_a_file_from_windows_under_an_odd_name_gives_the_same(output):
    odd = Path(os.fsdecode("a b/é@1:[x]*?$".encode() + b"\xe9"))
    odd.mkdir(parents=True)
    text = Path("in.xyz").read_text().replace("\n2\n", "\n\n2\n").replace("\n", "\r\n").rstrip()
    title = "# a title in Latin-1: été\r\n".encode("latin-1")
    (odd / "IN@0.XYZ").write_bytes(codecs.BOM_UTF8 + title + text.encode())
    assert run(output) == run(output, odd / "IN@0.XYZ", odd) == 0
    if output in ("out.npz", "out.asi"):
        found, wanted = np.load(odd / output), np.load(output)
        assert all((found[key] == wanted[key]).all() for key in wanted)
        return
    key = "energy" if output in ("runs.pkl", "out.pkl.gz") else "REF_energy"
    read = open_shards if output == "shards" else lambda x: read_frames(x, ReadOptions(key))
    for found, wanted in zip(read(odd / output), read(Path(output)), strict=True):
        assert (found.structure.positions == wanted.structure.positions).all()
        assert found.energy == wanted.energy and found.energy is not None
        assert found.config_type == (None if output == "runs.pkl" else "été")
