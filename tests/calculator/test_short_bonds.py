"""A fitted model remembers its shortest distances, and a structure well below them is noticed."""

import pickle
from pathlib import Path

import ase.io
import numpy as np
import pytest
import yaml
from ase import Atoms
from ase.neighborlist import neighbor_list
from support import converted_here, copy_case, model, replace_text, structure_of
from support.fits import labelled_cells, quick, set_up_fit  # noqa: F401

from tensorpotential import load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.calculator.short_bonds import ShortBonds
from tensorpotential.errors import ModelError
from tensorpotential.execution.predictor import Predictor
from tensorpotential.export import writing
from tensorpotential.instructions import load_instructions, save_instructions_dict
from tensorpotential.instructions.fit_record import FitRecord, recorded
from tensorpotential.model.editing import with_new_elements
from tensorpotential.model.formats.fit_checkpoint import FitState
from tensorpotential.training.fit import Fitting
from tensorpotential.training.initial.starting_point import StartingPoint
from tensorpotential.training.input.reading import read_input
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.preparation import prepare

A, B = sorted(model("linear").elements)[:2]
SEEN = {(A, A): 1.0, (A, B): 2.0}


def remembering(distances=SEEN):
    plain = model("linear")
    return plain.with_record(FitRecord(distances))


def watch(*models):
    return ShortBonds([Predictor(x, "numpy", quiet=True) for x in models])


def check(watcher, symbols, *positions):
    atoms = Atoms(symbols, [[x, 0, 0] for x in positions])
    watcher.check(structure_of(atoms), np.diff(positions).min())


def test_the_record_survives_files_casts_reductions_and_pickles(tmp_path):
    new = pickle.loads(pickle.dumps(remembering())).cast("float32")
    writing.save_with_checkpoint(new, new, tmp_path / "model.yaml", tmp_path / "checkpoint")
    save_instructions_dict(tmp_path / "model.yaml", load_instructions(tmp_path / "model.yaml"))
    stored = yaml.safe_load((tmp_path / "model.yaml").read_text())["metadata"]
    assert stored["shortest_distances"] == {f"{A}-{A}": 1.0, f"{A}-{B}": 2.0}
    loaded = load_model(tmp_path)
    assert loaded.reduce_elements([B, A]).shortest_distances == SEEN
    assert loaded.reduce_elements([A]).shortest_distances == {(A, A): 1.0}
    assert model("linear").shortest_distances is None


@pytest.mark.parametrize("entry", ["[2]", "{Al-Cu: -1}", "{AlCu: 2}", "{Al-Cu: near}"])
def test_a_damaged_record_is_an_error(entry, tmp_path):
    path = copy_case("linear", tmp_path) / "model.yaml"
    replace_text(path, "metadata:\n", f"metadata:\n  shortest_distances: {entry}\n")
    with pytest.raises(ModelError, match=r"model\.yaml: shortest_distances must hold"):
        load_model(tmp_path)


def test_each_pair_has_its_own_limit_and_its_own_warning():
    watcher = watch(remembering())
    check(watcher, [A, A, B], 0, 0.86, 2.58)  # any warning fails a test
    watcher = pickle.loads(pickle.dumps(watcher))
    message = rf"atoms 1 \({A}\) and 2 \({B}\) are 1.68 Å apart.* no {A}-{B} distance below 2.00"
    with pytest.warns(UserWarning, match=message):
        check(watcher, [A, A, B], 0, 0.9, 2.58)
    check(watcher, [A, B], 0, 0.5)
    with pytest.warns(UserWarning, match=f"no {A}-{A} distance"):  # one alarm hides no other
        check(watcher, [A, A, B], 0, 0.8, 1.2)


def test_a_pair_that_was_never_seen_is_unknown_up_to_the_cutoff():
    with pytest.warns(UserWarning, match=f"below {model('linear').cutoff:.2f} Å"):
        check(watch(remembering()), [B, B], 0, 3)


def test_ordinary_structures_need_no_search(monkeypatch):
    monkeypatch.setattr("tensorpotential.calculator.short_bonds.BondFinder", None)
    check(watch(remembering()), [A, A], 0, 0.86)


def test_an_ensemble_knows_what_any_member_may_have_seen():
    check(watch(remembering(), model("linear")), [A, A], 0, 0.1)
    watcher = watch(remembering(), remembering({(A, A): 0.5}))
    check(watcher, [A, A], 0, 0.6)
    with pytest.warns(UserWarning, match="below 0.50"):
        check(watcher, [A, A], 0, 0.4)


@pytest.mark.parametrize(
    "route", ["model", "runtime file", pytest.param("onnx", marks=pytest.mark.framework), "batch"]
)
def test_the_calculator_warns_once(route, tmp_path):
    save_runtime_file(remembering(), tmp_path / "model.grace", exact=True)
    calc = TPCalculator(tmp_path / "model.grace" if route == "runtime file" else remembering())
    if route == "onnx":
        calc = TPCalculator(converted_here(remembering(), tmp_path / "model.onnx"))

    def evaluate(distance):
        atoms = Atoms([A, B], [[0, 0, 0], [distance, 0, 0]])
        return predict_structures([atoms], calc) if route == "batch" else calc.get_forces(atoms)

    evaluate(1.75)
    with pytest.warns(UserWarning, match=f"no {A}-{B} distance below 2.00"):
        evaluate(1.65)
    evaluate(1.2)


def shortest_in(cells):
    found = {}
    for atoms in cells:
        for i, j, d in zip(*neighbor_list("ijd", atoms, 4.2), strict=True):
            pair = tuple(sorted([atoms.symbols[i], atoms.symbols[j]]))
            found[pair] = min(found.get(pair, np.inf), round(d, 3))
    return found


@pytest.mark.slow
def test_a_fit_adds_its_training_set_to_what_is_known(quick):  # noqa: F811
    cells = labelled_cells(4, sizes=[1])
    data = {"test_size": None, "test_filename": "test.extxyz"}
    set_up_fit(quick, cells[1:], data=data, potential={"shift": False})
    cells[0].positions[0] = cells[0].positions[1] + 0.5
    ase.io.write("test.extxyz", cells[0], write_results=True)
    settings, seen = read_input(Path("input.yaml")), shortest_in(cells[1:])
    fitting = Fitting(settings, None, Folder.of(settings.seed), 0)

    def start(origin):
        prepared = prepare(settings, origin)
        fitting._set_up_folder(origin, prepared, prepared.state, False)
        found = recorded(load_instructions(Folder.of(settings.seed).model_yaml))
        assert found == recorded(prepared.state.model.instructions)
        return prepared.state.model, found.shortest_distances

    new, found = start(StartingPoint(None))
    assert found == seen and len(seen) == 3
    earlier = {("Al", "Al"): 0.5, ("Al", "Cu"): 4.0}
    parent = FitState(new.with_record(FitRecord(earlier)))
    assert start(StartingPoint(parent, is_restart=True))[1] == seen | {("Al", "Al"): 0.5}
    stranger = FitState(new.with_record(FitRecord(None)))
    assert start(StartingPoint(stranger))[1] == seen
    # A model of unknown origin may know the pairs that the new data lack, down to a real bond.
    wider = FitState(with_new_elements(stranger.model, ["Ni"]))
    assert start(StartingPoint(wider))[1]["Ni", "Ni"] == 1.49
