"""grace_predict, from and to each kind of file."""

from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCom
from support import MO_FS, ROOT, assert_close, calculator, contents, model, random_crystal, results
from support.foundation import cached_by_upstream_grace

from tensorpotential import save_runtime_file
from tensorpotential.cli.grace_predict import main
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.reading import read_frames
from tensorpotential.foundation.cache import cache_folder

KEYS = ("energy", "forces", "stress")
FLAGS = ["-m", "m.grace"]


@pytest.fixture(scope="module")
def runtime_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.grace"
    save_runtime_file(model("linear"), path, exact=True)
    return path.read_bytes()


@pytest.fixture
def cells(here, runtime_file):
    """With labels of their own. The model cannot do the second."""
    (here / "m.grace").write_bytes(runtime_file)
    rng = np.random.default_rng(0)
    cells = [random_crystal(rng, model("linear").elements, (k, 2, 1)) for k in (1, 2, 3)]
    cells[1].symbols[0] = "Pu"
    for k, atoms in enumerate(cells):
        atoms.positions, atoms.cell = atoms.positions.round(6), atoms.cell.array.round(6)
        atoms.info["name"] = f"cell {k}"
        atoms.set_tags(range(len(atoms)))
        labels = dict(energy=k + 0.5, forces=np.full((len(atoms), 3), k), stress=np.arange(6.0))
        atoms.calc = SinglePointCalculator(atoms, **labels)
    return cells


def assert_predicted(row, atoms, tables=False):
    expected = results(calculator("linear", exact=not tables), atoms)
    for key in KEYS:
        assert_close(row[f"{key}_predicted"], expected[key], 1e-12, key)


def table_of(cells, **options):
    return pd.DataFrame({"ase_atoms": np.fromiter(cells, object)}, **options)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 10, 2),
        pd.Index([7, 3, 3, 1], name="id"),
        pd.Index(list("abcd"), dtype=object),
        pd.MultiIndex.from_product([[1, 2], [0.5, 4.0]], names=["x", "y"]),
    ],
)
def test_a_table_keeps_all_but_its_atoms(cells, index, capsys):
    table = table_of([*cells, None], index=index)
    table["n"], table["flag"] = np.arange(4, dtype="int32"), [True, False] * 2
    table["energy"], table["REF_energy"] = [1, np.nan, 3, 4], 0.0  # a fit would refuse these
    table["note"] = pd.Series(["a", None, {"k": [1]}, 2], index, object)
    table.to_pickle("dataset.pkl.gz")
    assert main(FLAGS) == 0
    found = pd.read_pickle("predicted_dataset.pkl.gz")
    assert list(found.columns[-3:]) == [f"{key}_predicted" for key in KEYS]
    kept = table.drop(columns="ase_atoms")
    pd.testing.assert_frame_equal(found.iloc[:, :-3], kept, check_column_type=False)
    assert found.energy_predicted.dtype == float
    assert found.iloc[[1, 3], -3:].isna().all(axis=None)
    for k in (0, 2):
        assert_predicted(found.iloc[k], cells[k])
    log = capsys.readouterr().err
    assert "dataset.pkl.gz, structure 1: atom 0 is Pu" in log and "2 of 4 structures" in log
    assert "structure 3: ase_atoms does not hold" in log


def test_fixed_atoms_and_gzip_under_any_name_are_as_in_upstream_grace(cells, capsys):
    cells[0].constraints = [FixAtoms([0]), FixCom()]
    cells[0].constraints[0].index = np.array([0, 0])  # which ASE would refuse to make
    table_of(cells[:1]).to_pickle("dataset.pkl.gz")
    assert main([*FLAGS, "-o", "out.pkl"]) == 0
    (forces,) = pd.read_pickle("out.pkl", compression="gzip").forces_predicted
    assert not forces[0].any() and forces[1].all()
    assert "ignore the constraint FixCom" in capsys.readouterr().err


@pytest.mark.parametrize(
    "source, target",
    [("pkl.gz", "xyz"), ("traj", "extxyz.gz"), ("xyz", "traj"), ("db", "json"), ("xyz", "db")],
)
def test_structures_keep_their_labels_beside_the_predictions(cells, source, target):
    cells[1].info["energy_predicted"] = 1.0  # of another model
    if source == "pkl.gz":
        labels = {key: [x.calc.results[key] for x in cells] for key in KEYS}
        table_of(cells).assign(**labels).to_pickle("in.pkl.gz")
    else:
        ase.io.write(f"in.{source}", cells)
    for _ in range(2):  # a database is replaced, and not added to
        assert main([*FLAGS, "-d", f"in.{source}", "-o", f"out.{target}"]) == 0
    found = ase.io.read(f"out.{target}", ":")
    assert found == cells
    if target in ("db", "json"):
        database = ase.db.connect(f"out.{target}")
        rows = [row.data for row in database.select()]
        assert [row.id for row in database.select("energy_predicted")] == [1, 3]
    else:
        rows = [x.info | x.arrays for x in found]
    assert not any("predicted" in key for key in rows[1])
    assert found[2].get_potential_energy() == 2.5 and (found[2].get_forces() == 2).all()
    assert found[2].get_stress().tolist() == list(range(6))
    assert found[2].get_tags().tolist() == list(range(len(cells[2])))
    assert source == "db" or rows[2]["name"] == "cell 2"
    assert_predicted(rows[2], cells[2])


@pytest.mark.parametrize("target", ["xyz", "traj", "db", "json"])
def test_values_that_a_format_cannot_hold_are_left_out(cells, target):
    ase.io.write("in.cif", cells[0])  # ASE adds a Spacegroup on reading
    assert main([*FLAGS, "-d", "in.cif", "-o", f"out.{target}"]) == 0
    assert ase.io.read(f"out.{target}").symbols.formula == cells[0].symbols.formula


@pytest.mark.parametrize("name", ["out.db", "out.json"])
def test_no_earlier_prediction_survives_in_a_database(cells, name):
    ase.io.write("in.xyz", cells[0])
    assert main([*FLAGS, "-d", "in.xyz", "-o", name]) == main([*FLAGS, "-e", "-d", name]) == 0
    columns = pd.read_pickle("predicted_dataset.pkl.gz").columns
    assert [x for x in columns if "predicted" in x] == [f"{key}_predicted" for key in KEYS]


def test_a_fit_is_warned_of_predictions_among_its_labels(cells, caplog):
    del cells[0].calc.results["stress"]
    ase.io.write("in.xyz", cells[0])
    assert main([*FLAGS, "-d", "in.xyz", "-o", "out.xyz"]) == 0
    read_frames(Path("out.xyz"), ReadOptions("energy_predicted", "forces_predicted"))
    assert "a model's predictions" not in caplog.text
    read_frames(Path("out.xyz"), ReadOptions("energy", "forces"))
    assert "a model's predictions, 'stress_predicted'" in caplog.text


def test_a_foundation_model_by_its_alias(cells, capsys):
    cached_by_upstream_grace("GRACE-1L-OAM", "linear")
    table_of(cells).to_pickle("dataset.pkl.gz")
    assert main(["--model", "GRACE-1L-OAM_2Feb25"]) == 0
    assert_predicted(pd.read_pickle("predicted_dataset.pkl.gz").iloc[2], cells[2], tables=True)
    assert "Academic Software License" in capsys.readouterr().err
    weights = cache_folder() / "checkpoints/GRACE-1L-OAM/checkpoint.data-00000-of-00001"
    for model_name in ("GRACE-1L-OAM", str(weights.parent)):
        assert main(["-m", model_name, "-o", str(weights)]) == 1
        assert "is an input" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["xyz", "traj"])
def test_an_unreadable_structure_keeps_its_row(cells, source, capsys):
    cells[1] = Atoms("H", [[np.nan, 0, 0]])
    ase.io.write(f"in.{source}", cells)
    assert main([*FLAGS, "-d", f"in.{source}"]) == 0
    found = pd.read_pickle("predicted_dataset.pkl.gz")
    assert found.energy.fillna(-1).tolist() == [0.5, -1, 2.5] and found.forces_predicted[1] is None
    assert_predicted(found.iloc[2], cells[2])
    assert main([*FLAGS, "-d", f"in.{source}", "-o", "out.xyz"]) == 0
    assert ase.io.read("out.xyz", ":") == cells[::2]
    assert "out.xyz lacks the 1 structures" in capsys.readouterr().err
    assert main([*FLAGS, "-d", f"in.{source}", "-e"]) == 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["-e"], "(structure 1): atom 0 is Pu"),
        (["-o", "in.xyz"], "is an input"),
        (["-o", "m.grace"], "is an input"),
        (["-o", "out.cif"], "cannot hold predictions"),
        (["-o", "out.traj.gz"], "Leave out .gz"),
        (["-o", "in.xyz/out.xyz"], "in.xyz/out.xyz"),
        (["-d", "on.xyz"], "Did you mean in.xyz?"),
        (["-m", "nowhere"], "nowhere"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(cells, here, arguments, message, capsys):
    ase.io.write("in.xyz", cells)
    before = contents(here)
    assert main([*FLAGS, "-d", "in.xyz", *arguments]) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last and contents(here) == before


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "data" / "pickles").iterdir()), ids=lambda x: x.name
)
def test_tables_of_other_pandas_versions_keep_their_rows(cells, path):
    assert main([*FLAGS, "-d", str(path)]) == 0
    found = pd.read_pickle("predicted_dataset.pkl.gz")
    assert "ase_atoms" not in found and found.energy.notna().any()


def test_a_dump_that_is_cut_short_is_refused(here, capsys):
    frame = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n"
    frame += "0 3.2\n" * 3 + "ITEM: ATOMS id element x y z\n1 Mo 0 0 0\n2 Mo 1.6 1.6 1.6\n"
    arguments = ["-m", str(MO_FS), "-d", "run.dump", "-o", "out.extxyz"]
    (here / "run.dump").write_text(frame + frame.removesuffix("2 Mo 1.6 1.6 1.6\n"))
    assert main(arguments) != 0 and "ends within a frame" in capsys.readouterr().err
    (here / "run.dump").write_text(frame + frame)
    assert main(arguments) == 0
