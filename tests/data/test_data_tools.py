"""extxyz2df, df2extxyz and grace_collect."""

import os
from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from support import borrowed
from support.data import LABELS, assert_same_frames, emt_frames, varied_frames, write_vasprun

from tensorpotential.cli import df2extxyz, extxyz2df, grace_collect
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import to_dataframe, write_dataframe
from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.data.reading import read_frames


def test_there_and_back_with_the_defaults(here):
    more = dict(info={"note": 'a "b"', "step": 3}, arrays={"charge": np.arange(4.0)})
    frames = [replace(x, corrected_energy=None, **more) for x in varied_frames()]
    write_extxyz(frames, here / "a.xyz" / "b.extxyz")
    assert extxyz2df.main(["a.xyz/b.extxyz"]) == 0
    assert pd.read_pickle("a.xyz/b.pkl.gz")["info"][3] == more["info"]
    assert df2extxyz.main(["a.xyz/b.pkl.gz"]) == 0
    found = read_frames(Path("a.xyz/b.xyz"), ReadOptions())
    assert_same_frames(found, frames, (*LABELS, "config_type"))
    atoms = ase.io.read("a.xyz/b.xyz", 0)
    assert atoms.get_potential_energy() == atoms.info["REF_energy"] == frames[0].energy
    assert (atoms.get_stress() == frames[0].stress).all()
    assert (atoms.arrays["REF_forces"] == frames[0].forces).all()
    assert atoms.info["note"] == 'a "b"' and found[0].arrays["charge"][3] == 3


@pytest.mark.parametrize("text", ["No", "T", "1e3", "007", "nan", "=1+1", 'a "b" \\', "'a'", "# é"])
def test_text_stays_text(here, text):
    frame = replace(emt_frames()[0], config_type=text, info={"name": f"{text}\n2\nenergy=1"})
    write_extxyz([frame], here / "a.xyz")
    assert extxyz2df.main(["a.xyz"]) == df2extxyz.main(["a.pkl.gz"]) == 0
    assert pd.read_pickle("a.pkl.gz")["config_type"][0] == text
    (found,) = read_frames(Path("a.xyz"), ReadOptions())
    assert (found.config_type, found.name) == (text, f"{text} 2 energy=1")
    assert found.energy == frame.energy


def test_a_key_is_quoted_in_a_printed_flag(here, capsys):
    Path("a.xyz").write_text('1\nenergy=-9 "x; $(y) energy"=1\nH 0 0 0\n')
    assert extxyz2df.main(["a.xyz"]) == 0
    assert "give --energy-key 'x; $(y) energy'." in capsys.readouterr().err


def test_a_name_cannot_steer_the_terminal(here, capsys):
    Path("\x1b[2J.xyz").write_text("1\nenergy=1\nH 0 0 0\n")
    assert extxyz2df.main(["\x1b[2J.xyz"]) == 0 and extxyz2df.main(["\x1b[2J"]) == 1
    said = capsys.readouterr().err
    assert "\x1b" not in said and "error: \\x1b[2J:" in said


def test_the_choice_of_the_energy(here, capsys):
    table = to_dataframe(varied_frames()).assign(mine=5.0)
    write_dataframe(table, here / "a.pckl.gzip")
    for flags, column in [
        ([], "energy_corrected"),
        (["-e", "energy"], "energy"),
        (["-e", "mine"], "mine"),
    ]:
        assert df2extxyz.main(["a.pckl.gzip", *flags]) == 0
        assert read_frames(Path("a.xyz"), ReadOptions())[0].energy == table[column][0]
    assert df2extxyz.main(["a.pckl.gzip", "-f", "forcs"]) == 1
    assert "Did you mean 'forces'?" in capsys.readouterr().err
    table.loc[0, "energy_corrected"] = np.nan
    write_dataframe(table, here / "a.pckl.gzip")
    assert df2extxyz.main(["a.pckl.gzip"]) == 1
    assert "only 3 of 4" in capsys.readouterr().err


def test_flags_for_labels(here, capsys):
    Path("a.xyz").write_text(
        '1\nLattice="2 0 0 0 2 0 0 0 2" energy=1 REF_energy=2 stress="16 0 0 0 0 0"\nH 0 0 0\n'
    )
    assert extxyz2df.main(["a.xyz"]) == 1
    assert "--energy-key" in capsys.readouterr().err and os.listdir() == ["a.xyz"]
    assert extxyz2df.main(["a.xyz", "--energy-key", "REF_energy", "--stress-units", "-kbar"]) == 0
    row = pd.read_pickle("a.pkl.gz").iloc[0]
    assert (row["energy"], row["stress"][0]) == pytest.approx((2, -0.01), rel=2e-3)


def test_no_input_is_replaced(here):
    write_extxyz(emt_frames(), here / "a.xyz")
    content = Path("a.xyz").read_bytes()
    Path("link").symlink_to("a.xyz")
    assert extxyz2df.main(["link", "--output-dataset-filename", "a.xyz"]) == 1
    assert df2extxyz.main(["a.xyz", "-o", "./a.xyz"]) == 1
    assert Path("a.xyz").read_bytes() == content
    os.mkfifo("pipe")
    assert df2extxyz.main(["a.xyz", "-o", "pipe"]) == 1 and Path("pipe").is_fifo()


def test_collecting(here, capsys):
    write_vasprun("runs/alloy", ["Al", "Cu"], [-5, -6, -7])
    write_vasprun("runs/atom", ["Al"], [-0.25], side=9)
    write_vasprun("runs/bulk", ["Cu"], [-3])
    Path("runs/bulk/OUTCAR").write_text("the job died")

    def collected(*flags):
        assert grace_collect.main(["-wd", "runs", *flags]) == 0
        return pd.read_pickle("collected.pkl.gz")

    table = collected()
    assert "Skipped" in capsys.readouterr().err
    assert table["name"][0] == f"{here}/runs/alloy/vasprun.xml##2"
    assert list(table["energy"]) == list(table["energy_corrected"]) == [-7, -0.25, -3]
    assert table["results"][0]["energy"] == pytest.approx(-6.9)
    assert table["stress"][0][0] == pytest.approx(-1 / 1602.1766)
    assert list(collected("--free-atom-energy", "auto")["energy_corrected"]) == [-6.75, 0, -3]
    assert collected("--free-atom-energy", "Cu:-1")["energy_corrected_per_atom"][0] == -3
    assert list(collected("--selection", "first_and_last")["energy"]) == [-5, -7, -0.25, -3]
    assert list(collected("--selection", "-2:")["energy"]) == [-6, -7, -0.25, -3]
    for flags in (["--selection", "::0"], ["--free-atom-energy", "Al=1"], ["-wd", "none"]):
        assert grace_collect.main(flags) == 1


def test_collecting_an_outcar(here):
    Path("OUTCAR.1").write_bytes(borrowed("public-files/OUTCAR_TiO_v6").read_bytes())
    assert grace_collect.main([]) == 0
    assert list(pd.read_pickle("collected.pkl.gz")["energy"]) == [-57.48343729]
