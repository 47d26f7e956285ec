"""Pickled DataFrames."""

import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from support import ROOT, borrowed
from support.data import LABELS, assert_same_frames, emt_frames, varied_frames

from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import to_dataframe, write_dataframe
from tensorpotential.data.reading import read_frames
from tensorpotential.errors import DataError


def read(table, protocol=4, **options):
    Path("a.pkl").write_bytes(pickle.dumps(table, protocol))
    return read_frames(Path("a.pkl"), ReadOptions(**options))


@pytest.mark.parametrize("name", ["a.pkl.gz", "a.pkl"])
def test_round_trip(here, name):
    write_dataframe(to_dataframe(varied_frames()), here / name)
    assert_same_frames(read_frames(here / name, ReadOptions()), varied_frames())
    table = pd.read_pickle(name)
    assert list(table["name"][:2]) == ["first", "emt:1"]
    assert list(table["group__fcc"]) == [True, False, True, False]
    assert b"tensorpotential" not in pickle.dumps(table)
    assert os.listdir() == [name]


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
def test_a_table_that_has_been_worked_on(here, protocol):
    table = pd.DataFrame(to_dataframe(emt_frames()).to_dict("records"), index=list("abcdef"))
    table["config_type"] = pd.Categorical(["x", "y", None] * 2)
    table["energy"] = table["energy"].astype("Float64")
    table["when"] = pd.Timestamp("2020-01-01")
    table["REF_energy"] = 7.0  # the documented column wins
    table["results"] = [{"stress": x, "energy": 1.0} for x in table.pop("stress")]
    table["forces"] = [np.asfortranarray(x.astype(">f8")) for x in table["forces"]]
    table["ase_atoms"].iloc[0].set_constraint(FixAtoms([0]))
    frames = read(table.iloc[::-1], protocol)[::-1]
    assert_same_frames(frames, emt_frames(), LABELS)
    assert [x.config_type for x in frames[:3]] == ["x", "y", None]
    assert frames[0].name == "emt:0" and frames[0].extra["REF_energy"] == 7


@pytest.mark.parametrize("name", ["pandas1.5_numpy1.23_ase3.19", "pandas3.1_pyarrow"])
def test_tables_of_other_versions(name):
    frames = read_frames(ROOT / "tests" / "data" / "pickles" / f"{name}.pkl.gz", ReadOptions())
    assert [x.energy for x in frames] == [2, 3, 4, 1, 2, 3, 4]
    assert [(x.name, x.config_type, x.groups) for x in frames[:2]] == [
        ("né1", "b", ()),
        (None, "a", ("x",)),
    ]
    assert frames[0].volume == 27 and frames[0].structure.pbc.all() and frames[0].forces.sum() == 12


def test_labels_of_a_calculator_count_only_for_its_structure(here):
    table = to_dataframe(emt_frames())[["ase_atoms"]]
    for atoms, x in zip(table["ase_atoms"], emt_frames(), strict=True):
        atoms.calc = SinglePointCalculator(atoms, energy=x.energy, forces=x.forces, stress=x.stress)
    table["ase_atoms"][5].rattle()
    *frames, moved = read(table)
    assert_same_frames(frames, emt_frames()[:5], LABELS)
    assert moved.energy is None


def test_a_named_energy_sets_the_corrected_one_aside(here):
    (frame, *_) = read(to_dataframe(varied_frames()).assign(other=3.0), energy_key="other")
    assert (frame.energy, frame.corrected_energy) == (3, None)


def test_empty_cells_and_bad_ones(here):
    table = to_dataframe(emt_frames())
    table.loc[1, ["energy", "forces", "stress"]] = np.nan
    frame = read(table)[1]
    assert frame.energy is frame.forces is frame.stress is None
    for bad, message in [
        (table.assign(forces=table["forces"] * np.nan), "structure 0: forces holds NaN"),
        (table.assign(forces=table["stress"]), "each of 4 atoms"),
        (table.assign(energy_weight=-1), "not negative"),
        (table.rename(columns={"ase_atoms": "atoms"}), "Did you mean 'atoms'"),
        (table.assign(group__x="False"), "must be True or False"),
        (table[:0], "no structures"),
        ([1, 2], "not a pandas DataFrame"),
    ]:
        with pytest.raises(DataError, match=message):
            read(bad)


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "call",
    [
        Call(os.mkdir, "made"),
        Call(eval, "open('made', 'w')"),
        Call(pickle.loads, pickle.dumps(Call(os.mkdir, "made"))),
        Call(np.save, "made", 1),
        Call(pd.read_pickle, "made"),
        Call(pd.DataFrame.to_csv, pd.DataFrame(), "made"),
        Call(np.ndarray, (1,), np.dtype(object), b"12345678"),
    ],
)
def test_nothing_in_a_pickle_is_called(here, call):
    with pytest.raises(DataError, match=r"a\.pkl"):
        read(to_dataframe(emt_frames()).assign(note=call))
    assert os.listdir() == ["a.pkl"]


def test_a_cut_pickle_is_an_error(here):
    content = pickle.dumps(to_dataframe(varied_frames()))
    for size in range(2, len(content), 199):
        Path("a.pkl").write_bytes(content[:size])
        with pytest.raises(DataError, match="cut short"):
            read_frames(Path("a.pkl"), ReadOptions())


@pytest.mark.parametrize(
    ("name", "count", "energy", "corrected"),
    [
        ("data/dataframes/MoNbTaW_train50.pkl.gz", 50, -197.239577, -197.239577),
        ("data/dataframes/MoNbTaW_test50.pkl.gz", 50, -193.137106, -193.137106),
        ("data/dataframes/HEA_randII_example.pckl.gzip", 20, -615596.4375, -877.5625),
        ("public-files/tutorial/collected.pkl.gz", 605, -117.72958, -117.72958),
        ("reference-files/toy.pkl.gz", 12, 0.271286, None),
    ],
)
@pytest.mark.slow
def test_real_tables(name, count, energy, corrected):
    frames = read_frames(borrowed(name), ReadOptions())
    assert len(frames) == count
    assert (frames[0].energy, frames[0].corrected_energy) == pytest.approx(
        (energy, corrected), abs=1e-6
    )
    assert all(x.forces is not None and (x.stress is None) == ("HEA" in name) for x in frames)
