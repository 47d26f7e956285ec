"""Which structures a fit takes, and with what weights."""

from pathlib import Path

import ase.io
import numpy as np
import pandas
import pytest
from support.fits import gracemaker, labelled_cells, set_up_fit

from tensorpotential.cli import grace_preprocess
from tensorpotential.training.initial.starting_point import StartingPoint
from tensorpotential.training.input.reading import read_input
from tensorpotential.training.preparation import prepare
from tensorpotential.training.sets.loading import load_sets
from tensorpotential.training.sets.weighting import weighted

pytestmark = pytest.mark.usefixtures("here")


def sets_with(*overrides):
    settings = read_input(Path("input.yaml"), overrides)
    return {name: list(x) for name, x in weighted(load_sets(settings), settings.fit).items()}


def indices(frames):
    return [frame.index for frame in frames]


def test_sizes_draw_as_pandas_does(here):
    set_up_fit(here)
    kept = pandas.Series(range(16)).sample(n=10, random_state=7)
    test = kept.sample(n=3, random_state=7)
    sets = sets_with("seed=7", "data.train_size=10", "data.test_size=3")
    assert (indices(sets["train"]), indices(sets["test"])) == (
        list(kept.drop(test.index)),
        list(test),
    )
    sets = sets_with("data.test_filename=data.extxyz", "data.test_size=0.5")
    assert (len(sets["train"]), len(sets["test"])) == (16, 8)


def test_the_last_shards_can_be_the_test_set(here):
    set_up_fit(here)
    ase.io.write("more.extxyz", labelled_cells(3))
    assert grace_preprocess.main(["data.extxyz", "more.extxyz"]) == 0
    sets = sets_with("data={distributed: true, path: tf_dataset/stage3, test_shards: 1}")
    assert [{frame.source for frame in x} for x in sets.values()] == [
        {"data.extxyz"},
        {"more.extxyz"},
    ]


def test_validation_spares_the_rare_types(here):
    cells = labelled_cells(30, sizes=[1])
    for k, atoms in enumerate(cells):
        atoms.info["config_type"] = "surface" if k < 10 else "bulk"
    set_up_fit(here, cells)
    sets = sets_with("data.test_size=null", "data.validation_size=0.5")
    assert [frame.config_type for frame in sets["test"]] == ["bulk"] * 15


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ("energy: cohesive, DEup: 2.2", [0, 1, 2, 3, 4]),
        ("energy: cohesive, nfit: 2", [0, 1]),
        ("energy: cohesive, n_lower: 0, DEup: 1.7", [2, 3]),
        ("energy: cohesive, reftype: cluster", [7]),
        ("energy: zero_formation_energy, DEup: 1", [0, 1, 2, 3]),  # Cu lies at -4.099 eV
    ],
)
def test_energy_weighting(rules, kept, here):
    cells = labelled_cells(8, sizes=[1])
    for k, atoms in enumerate(cells):
        atoms.numbers[:], atoms.pbc = 29, k < 7
        atoms.calc.atoms = atoms.copy()
        atoms.calc.results["energy"] = 4 * (-5 + k / 2)
    set_up_fit(here, cells, data={"test_size": None})
    frames = sorted(sets_with(f"fit.weighting={{{rules}}}")["train"], key=lambda x: x.index)
    assert indices(frames) == kept
    heights = (np.array(kept) / 2 - (5 - 4.099207) * ("zero" in rules)).clip(0)
    expected = (heights + 1) ** -2
    assert [frame.energy_weight for frame in frames] == pytest.approx(expected / expected.sum())
    assert sum(frame.force_weight.sum() for frame in frames) == pytest.approx(1)


def test_a_cutoff_in_nanometres_is_noticed(here, caplog):
    set_up_fit(here, cutoff=0.42)
    prepare(read_input(here / "input.yaml"), StartingPoint(None))
    assert "No two training atoms are within the cutoff" in caplog.text


def test_force_weights_per_structure(here):
    set_up_fit(here)
    frames = sets_with("fit.normalize_force_per_structure=true")["train"]
    assert [frame.force_weight.sum() for frame in frames] == pytest.approx([1 / 3] * 12)


def test_core_repulsion_begins_below_all_data_and_the_like_pairs(here):
    pairs = [("Cu2", 2.005), ("Al2", 1.905), ("AlCu", 2.25), ("AlO", 1.205), ("O2", 3)]
    dimers = [ase.Atoms(x, [(0, 0, 0), (0, 0, r)], info={"REF_energy": r}) for x, r in pairs]
    ase.io.write("dimers.xyz", dimers)
    gracemaker("--data", "dimers.xyz", "--check")
    settings = read_input(Path("input.yaml"))
    expected = dict(AlAl=1.9, AlCu=1.95, AlO=1.2, CuCu=2.0, CuO=1.59, OO=1.18)
    assert settings.potential.kwargs["zbl_cutoff"] == expected
    assert list(settings.fit.full_loss.terms) == ["energy"]
