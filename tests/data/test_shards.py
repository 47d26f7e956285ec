"""grace_preprocess, and the folders that it writes."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ase.neighborlist import neighbor_list
from support import ROOT, contents, replace_text
from support.data import LABELS, assert_same_frames, emt_frames, varied_frames

from tensorpotential.cli.grace_preprocess import main
from tensorpotential.data.io.dataframe import to_atoms, to_dataframe, write_dataframe
from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.data.shards import making as shard_making
from tensorpotential.data.shards import preprocessing
from tensorpotential.data.shards import reading as shards
from tensorpotential.data.shards.ledger import Ledger
from tensorpotential.data.shards.reading import is_shard_folder, open_shards
from tensorpotential.errors import DataError


@pytest.fixture
def data(here, monkeypatch):
    monkeypatch.setattr(shard_making, "CHUNK_FRAMES", 4)
    write_extxyz(emt_frames(14), here / "a.xyz.gz")
    return emt_frames(14)


def result(folder):
    return {path.name: x for path, x in contents(Path(folder, "stage3")).items()}


def test_records_and_statistics(data, monkeypatch):
    Path("b.xyz").write_text("1\nenergy=-1\nH 0 0 0\n")
    assert main(["a.xyz.gz", "b.xyz", "-c", "4", "-b", "4"]) == 0
    monkeypatch.setattr(shards, "_OPEN_FILES", 2)
    found = open_shards(Path("tf_dataset"))
    assert found.shard_sizes == [4, 4, 4, 2, 1]
    with ThreadPoolExecutor(4) as pool:
        assert_same_frames(list(pool.map(found.__getitem__, range(14))), data)
    assert [x.place for x in found[-2:]] == ["a.xyz.gz, structure 13", "b.xyz, structure 0"]
    bonds = 1 + sum(len(neighbor_list("i", to_atoms(x), 4.0)) for x in data)
    assert found.stats["avg_n_neigh"] == bonds / 57
    assert found.stats["scale"] == pytest.approx(np.sqrt(np.mean([x.forces**2 for x in data])))
    assert found.stats["element_map"] == {"Al": 0, "Cu": 1, "H": 2}
    assert found.stats["total_num_of_batches"] == 4


def test_the_frozen_sample_opens():
    found = open_shards(ROOT / "tests" / "formats" / "shards.v1")
    assert_same_frames(found, varied_frames(), tolerance=1e-6)
    assert (found[0].name, found[3].place) == ("first", "emt.pkl.gz, structure 3")


def test_the_chosen_energy_is_what_a_fit_sees(data, capsys):
    write_dataframe(to_dataframe(varied_frames()), Path("b.pkl"))
    assert main(["b.pkl"]) == 0
    assert_same_frames(open_shards("tf_dataset/stage3"), varied_frames())
    assert main(["b.pkl", "--energy-col", "energy"]) == 0
    assert open_shards("tf_dataset")[0].corrected_energy is None
    assert main(["b.pkl", "a.xyz.gz"]) == 1
    assert "only 4 of 18" in capsys.readouterr().err


@pytest.mark.slow
def test_stages_tasks_and_workers_give_the_same_bytes(data, monkeypatch):
    flags = ["-c", "5", "-e", "Cu", "Al", "Ni", "-cd", "{AlAl: 4}"]
    assert main(["a.xyz.gz", "-o", "plain", *flags]) == 0
    for stage, tasks in [(1, 3), (2, 1), (3, 3), (4, 1)]:
        for task in range(tasks):
            job = [f"--stage-{stage}", f"--task-id={task}", f"--total-task-num={tasks}"]
            assert main(["a.xyz.gz", "-o", "staged", *job, *flags * (stage == 1)]) == 0
            if (stage, task) == (1, 1):
                with pytest.raises(DataError, match="incomplete"):
                    open_shards("staged")
    monkeypatch.setattr(preprocessing, "_PARALLEL_BYTES", 0)
    monkeypatch.setattr(preprocessing, "worker_count", lambda: 2)
    assert main(["a.xyz.gz", "-o", "parallel", *flags]) == 0
    assert result("plain") == result("staged") == result("parallel")


@pytest.mark.slow
def test_it_resumes_after_any_write(data, monkeypatch):
    assert main(["a.xyz.gz", "-o", "whole"]) == 0
    write = Ledger.write
    for count in range(12):
        left = iter(range(count))

        def dying(self, path, content, left=left):
            if next(left, None) is None:
                (self.work / ".task0-1").write_bytes(content[:9])
                raise KeyboardInterrupt
            write(self, path, content)

        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "write", dying)
            assert main(["a.xyz.gz", "-o", f"{count}"]) == 130
        assert is_shard_folder(Path(f"{count}"))
        with pytest.raises(DataError, match="incomplete"):
            open_shards(f"{count}")
        first = Path(f"{count}/stage3/shard_00000-00000.bin")
        inode = first.stat().st_ino if count > 1 else None
        assert main(["a.xyz.gz", "-o", f"{count}"]) == 0
        assert result(f"{count}") == result("whole") and inode in (None, first.stat().st_ino)
        assert not list(Path(f"{count}").rglob(".*"))


def test_elements_in_flags_are_no_truth_values(here):
    Path("a.xyz").write_text("3\nenergy=-1\nN 0 0 0\nY 3 0 0\nNo 0 0 3\n")
    assert main(["a.xyz", "-e", "N", "Y", "No", "-cd", "{No: 4, NY: 2e0, NNo:2.5, Y: 3}"]) == 0
    stats = open_shards("tf_dataset").stats
    assert stats["element_map"] == {"N": 0, "No": 1, "Y": 2} and stats["total_num_of_neighs"] == 3
    assert stats["cutoff_dict"] == {"No": 4, "NY": 2, "NNo": 2.5, "Y": 3}


def test_changes_are_noticed(data):
    assert main(["a.xyz.gz"]) == 0
    write_extxyz(data[5:10], Path("a.xyz.gz"))
    assert main(["a.xyz.gz"]) == 0
    assert_same_frames(open_shards("tf_dataset"), data[5:10], LABELS)
    assert main(["a.xyz.gz", "-c", "3"]) == main(["a.xyz.gz", "-c", "3", "-o", "new"]) == 0
    assert result("tf_dataset") == result("new")


@pytest.mark.slow
def test_damage_is_found_and_repaired(data):
    assert main(["a.xyz.gz"]) == 0
    whole = result("tf_dataset")
    for name in ("shard_00000-00001.bin", "manifest.json", "stats.json"):
        path, content = Path("tf_dataset/stage3", name), whole[name]
        at = content.rindex(b"4")
        for bad in (content[:-9], content[:at] + b"5" + content[at + 1 :], b""):
            path.write_bytes(bad)
            with pytest.raises(DataError, match=f"{name} is damaged"):
                open_shards("tf_dataset")
            assert main(["a.xyz.gz"]) == 0
            assert result("tf_dataset") == whole
    opened = open_shards("tf_dataset")
    with open("tf_dataset/stage3/shard_00000-00000.bin", "r+b") as file:
        os.pwrite(file.fileno(), b"damage", 100)
    with pytest.raises(DataError, match="record 0: its checksum"):
        opened[0]


def test_folders_of_other_makers(data):
    shutil.copytree(ROOT / "tests" / "formats" / "shards.v1", "newer")
    replace_text(Path("newer/manifest.json"), '"version": 1', '"version": 2')
    with pytest.raises(DataError, match=r"version 2.*Upgrade"):
        open_shards("newer")
    Path("theirs/stage3/shard_1-of-1").mkdir(parents=True)
    Path("theirs/stage3/stats.json").write_text(json.dumps({"cutoff": 6}))
    with pytest.raises(DataError, match="TensorFlow"):
        open_shards("theirs")
    assert main(["a.xyz.gz", "-o", "theirs"]) == 1
    assert not is_shard_folder(Path()) and not is_shard_folder(Path("a.xyz.gz"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-e", "Cu"], "structure 0: Al is not among"),
        (["-e", "Cu,Xx"], "'Xx'"),
        (["-c", "nan"], "positive"),
        (["-cd", "[1"], "--cutoff_dict"),
        (["--task-id", "1"], "--total-task-num"),
        (["--forces-col", "force"], "Did you mean 'forces'"),
        (["a.xyz"], "Did you mean a.xyz.gz"),
    ],
)
def test_mistakes(data, capsys, flags, message):
    assert main(["a.xyz.gz", *flags]) == 1
    assert message in capsys.readouterr().err
    assert not Path("tf_dataset/stage3/manifest.json").exists()
