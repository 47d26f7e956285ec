"""The warnings about labels fire on wrong ones, and only on those."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase.calculators.emt import EMT
from support import borrowed, structure_of
from support.data import TEXT, emt_frames

from tensorpotential.data.checks.duplicates import find_originals
from tensorpotential.data.checks.plausibility import sample, warn_about_labels
from tensorpotential.data.frame import GPA, Frame, ReadOptions
from tensorpotential.data.io.dataframe import to_atoms
from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.data.reading import read_frames
from tensorpotential.training.input.settings import Input
from tensorpotential.training.sets.loading import load_sets


def assert_tells_right_from_wrong(frames, caplog):
    warn_about_labels(frames)
    assert "stress" not in caplog.text and "forces" not in caplog.text
    for factor, word in [(-1, "negated"), (GPA, "units"), (-10 * GPA, "units"), (None, "")]:
        caplog.clear()
        warn_about_labels([replace(x, stress=x.stress * (factor or -x.volume)) for x in frames])
        assert word in caplog.text and "data.stress_units" in caplog.text, factor


@pytest.mark.parametrize(
    "settings", [dict(), dict(rattle=0), dict(strain=0, repeat=2), dict(elements=("Cu",))]
)
def test_stress_of_small_sets(settings, caplog):
    assert_tells_right_from_wrong(emt_frames(14, **settings), caplog)


@pytest.mark.parametrize(
    "name",
    [
        *(f"data/mlearn/{x}_test.extxyz.gz" for x in ("Mo", "Cu", "Ni", "Li", "Si")),
        "data/nbmotaw/test.extxyz.gz",
        "data/dataframes/MoNbTaW_train50.pkl.gz",
        "data/dataframes/MoNbTaW_test50.pkl.gz",
        "public-files/tutorial/collected.pkl.gz",
    ],
)
@pytest.mark.slow
def test_stress_of_real_sets(name, caplog):
    assert_tells_right_from_wrong(sample(read_frames(borrowed(name), ReadOptions())), caplog)


def test_of_the_public_files_only_ethanol_is_doubted(caplog):
    folder = borrowed("public-files")
    for path in sorted([*folder.glob("*xyz"), *folder.glob("*.xml"), *folder.glob("*.traj")]):
        if "missing_counts" not in path.name and "two_energies" not in path.name:
            warn_about_labels(read_frames(path, ReadOptions()))
    (warning,) = [x.getMessage() for x in caplog.records if x.levelname == "WARNING"]
    assert "ethanol" in warning and "kcal/mol" in warning


def test_forces_in_kcal(caplog):
    warn_about_labels([replace(x, forces=x.forces * 23.06) for x in emt_frames()])
    assert "kcal/mol/Å" in caplog.text


def warnings_about(frames, caplog):
    caplog.clear()
    warn_about_labels(frames)
    return caplog.text


def trajectory(count=8):
    """Small steps of one structure, as in MD."""
    atoms, rng, frames = to_atoms(emt_frames()[0]), np.random.default_rng(0), []
    atoms.calc = EMT()
    for index in range(count):
        atoms.positions += rng.normal(0, 0.01, (4, 3))
        labels = atoms.get_potential_energy(), atoms.get_forces()
        frames.append(Frame(structure_of(atoms.copy()), "md", index, *labels))
    return frames


@pytest.mark.parametrize("make", [trajectory, lambda: emt_frames(14)])
def test_gradients(make, caplog):
    frames = make()
    assert not warnings_about(frames, caplog)
    said = warnings_about([replace(x, forces=-x.forces) for x in frames], caplog)
    assert "negated, like gradients, in the structures 0, 1, 2" in said and "-eV/A" in said


def test_gradients_in_a_part_of_a_file(caplog):
    frames = [replace(x, forces=-x.forces) if x.index > 7 else x for x in trajectory(16)]
    assert "in the structures 8, 9, 10" in warnings_about(frames, caplog)


def test_forces_in_other_units_than_the_energy(caplog):
    said = warnings_about([replace(x, forces=x.forces / 51.42) for x in trajectory()], caplog)
    assert "about 0.019" in said and "data.forces_units" in said


@pytest.mark.parametrize("name", ["mlearn/Mo_train.extxyz.gz", "acac/train_300K.xyz.gz"])
@pytest.mark.slow
def test_gradients_of_real_sets(name, caplog):
    frames = read_frames(borrowed(f"data/{name}"), ReadOptions())
    assert not warnings_about(frames, caplog)
    assert "gradients" in warnings_about([replace(x, forces=-x.forces) for x in frames], caplog)


def test_each_odd_structure_is_named(caplog):
    frames, free = list(emt_frames()), np.arange(4)[:, None] > 0
    frames[1] = replace(frames[1], forces=frames[1].forces + 0.05)
    frames[2] = replace(frames[2], forces=frames[2].forces * free)
    frames[3] = replace(frames[3], energy=0.0)
    frames[4] = replace(frames[4], stress=np.zeros(6))
    molecule = replace(frames[5].structure, pbc=np.zeros(3, bool))
    arms = molecule.positions - molecule.positions.mean(axis=0)
    frames[5] = replace(frames[5], structure=molecule, forces=np.cross([0, 0, 0.1], arms))
    said = warnings_about(frames, caplog)
    for words in (
        "(3) have an energy of exactly zero",
        "(4) have a stress of exactly zero",
        "(5) are not periodic, and have a net torque",
    ):
        assert f"emt: 1 of 6 structures {words}" in said
    assert "emt: 2 of 6 structures (1, 2) have a net force" in said
    masks = [{}, dict(force_weight=np.zeros(4)), dict(force_weight=free[:, 0] * 1.0)]
    masks += [dict(energy_weight=0.0), dict(virial_weight=0.0)]
    assert not warnings_about(
        [replace(x, **y) for x, y in zip(frames, masks, strict=False)], caplog
    )


@pytest.mark.parametrize(
    ("keys", "count"),
    [("converged=F", 1), ('SCFConverged="no"', 1), ("converged=T ionic_converged=F", 0)],
)
def test_a_key_says_that_a_calculation_is_unconverged(here, keys, count, caplog):
    Path("a.xyz").write_text(TEXT + TEXT.replace("energy", f"{keys} energy"))
    read_frames(Path("a.xyz"), ReadOptions())
    assert caplog.text.count("a.xyz: 1 of 2 structures (1) are unconverged") == count


def test_copies_are_found_however_they_are_written():
    frames = list(emt_frames())
    x = frames[2].structure
    moved = x.positions + np.array([[0], [1], [0], [-2]]) * x.cell[0]
    copies = [
        x,
        replace(x, positions=x.positions.round(5), cell=x.cell.round(5)),
        replace(x, positions=moved[::-1], numbers=x.numbers[::-1]),
    ]
    others = [
        replace(x, positions=x.positions + 1e-3 * np.eye(4, 3)),
        replace(x, numbers=x.numbers[::-1]),
        replace(x, pbc=np.array([True, True, False])),
        *[replace(x, numbers=x.numbers[:1], positions=x.positions[:1], cell=20 * np.eye(3))] * 2,
    ]
    frames += [replace(frames[2], structure=y) for y in copies + others]
    assert find_originals(frames).tolist() == [*range(6), 2, 2, 2, *range(9, 14)]


def test_a_fit_names_copies_and_test_structures_that_it_trains_on(here, caplog):
    frames = emt_frames()
    write_extxyz([*frames[:4], frames[1]], here / "train.xyz")
    write_extxyz(frames[3:], here / "test.xyz")
    data = {"filename": "train.xyz", "test_filename": "test.xyz"}
    load_sets(Input.model_validate({"data": data, "potential": {}, "fit": {}}))
    twice, shared = caplog.messages
    assert twice.startswith("1 of 5 train structures are duplicates")
    assert "train.xyz, structure 4 is the same as structure 1" in twice
    assert shared.startswith("1 of 3 test structures are also in the train set")
    assert "test.xyz, structure 0 is the same as train.xyz, structure 3" in shared
