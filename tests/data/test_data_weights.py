"""Weights and masks, from the files of other programs to the loss and the errors of a fit."""

from dataclasses import replace
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian
from support.data import TEXT, emt_frames

from tensorpotential.cli import df2extxyz, extxyz2df, grace_preprocess
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.io.dataframe import to_atoms
from tensorpotential.data.io.extxyz import write_extxyz
from tensorpotential.data.reading import read_frames
from tensorpotential.data.shards import format as shard_format
from tensorpotential.data.shards.reading import open_shards
from tensorpotential.errors import DataError, InputError
from tensorpotential.training.input.settings import Input
from tensorpotential.training.loss import Loss, labels_of
from tensorpotential.training.metrics import Tally
from tensorpotential.training.sets.batching import batching_of_fit
from tensorpotential.training.sets.loading import load_sets
from tensorpotential.training.sets.weighting import weighted
from tensorpotential.validation.comparison import FORCES, STRESS, Comparison, Predicted, Residuals

TERM = {"weight": 1, "normalize_by_samples": False}


def read(text):
    Path("a.xyz").write_text(text)
    return read_frames(Path("a.xyz"), ReadOptions())[0]


def weights_of(frame):
    labels = labels_of(frame)
    return [labels[f"{x}_weight"].tolist() for x in ("energy", "forces", "stress")]


def settings_of(data, **fit):
    loss = dict.fromkeys(("energy", "forces", "stress"), TERM)
    document = {
        "data": {"reference_energy": 0} | data,
        "potential": {},
        "fit": {"loss": loss} | fit,
    }
    return Input.model_validate(document)


def train_set(data, **fit):
    settings = settings_of(data, **fit)
    return weighted(load_sets(settings), settings.fit)["train"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("config_weight=3", (3, 3, 3)),
        ("Weight=3 energy_weight=0.5", (1.5, 3, 3)),
        ('config_weight="3" config_forces_weight=2 config_energy_weight=0', (0, 6, 3)),
        ("config_stress_weight=0", (1, 1, 0)),
        ("config_virials_weight=4", (1, 1, 4)),
        ("config_virials_weight=4 config_stress_weight=5", (1, 1, 5)),
        ("w_energy=0.25 w_forces=2", (0.25, 2, 1)),
        ("weight=heavy molecular_weight=90", (1, 1, 1)),
    ],
)
def test_keys_of_weights(here, keys, expected):
    frame = read(TEXT.replace("energy=", f"{keys} energy="))
    energy, forces, stress = expected
    assert weights_of(frame) == [[energy], [forces] * 2, [stress]] and frame.energy == -1.5


@pytest.mark.parametrize("keys", ["weight=-1", "config_weight=nan", "w_energy=1 energy_weight=2"])
def test_bad_weights_are_refused(here, keys):
    with pytest.raises(DataError, match="weight"):
        read(TEXT.replace("energy=", f"{keys} energy="))


def test_a_placeholder_may_be_anything(here):
    assert read(TEXT.replace("-1.5", "nan config_energy_weight=0")).energy is None
    keys = 'stress="0 0 0 0 0 0" config_stress_weight=0 virial="-40 0 0 0 0 0"'
    frame = read(TEXT.replace('stress="1 2 3 4 5 6"', keys))
    assert frame.stress[0] == 1 and frame.virial_weight is None


def test_pacemaker(here):
    x = emt_frames()[0]
    row = dict(ase_atoms=to_atoms(x), energy_corrected=-6.5, forces=x.forces, site_ratio_energy=3.0)
    row |= dict(w_energy=np.array([0.25]), w_forces=np.arange(4.0)[:, None], sampled_energy=7.0)
    pd.DataFrame([row]).to_pickle("a.pckl.gzip", compression="gzip")
    (frame,) = read_frames(Path("a.pckl.gzip"), ReadOptions())
    assert (frame.energy, frame.corrected_energy, frame.energy_weight) == (None, -6.5, 0.25)
    assert frame.force_weight.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["a.xyz", "a.traj", "a.db", "a.pkl"])
@pytest.mark.parametrize("constraint", [FixAtoms([0, 2]), FixCartesian([0, 2], [0, 0, 1])])
def test_zero_forces_of_frozen_atoms(here, name, constraint):
    x, images = emt_frames()[0], []
    for is_zeroed in (True, False):
        atoms, forces = to_atoms(x), x.forces.copy()
        atoms.set_constraint(constraint)
        if is_zeroed:
            constraint.adjust_forces(atoms, forces)
        atoms.arrays["REF_forces"] = forces
        if name in ("a.traj", "a.db"):
            atoms.calc = SinglePointCalculator(atoms, forces=atoms.arrays.pop("REF_forces"))
        images.append(atoms)
    if name == "a.pkl":
        pd.DataFrame([dict(ase_atoms=x) for x in images]).to_pickle(name)
    else:
        ase.io.write(name, images)
    zeroed, true = read_frames(Path(name), ReadOptions())
    assert zeroed.force_weight.tolist() == [0, 1, 0, 1] and true.force_weight is None


def write_weighted():
    """Four structures: plain, three times as heavy, with placeholders, and with a frozen atom."""
    a, b, c, d = emt_frames()[:4]
    free = np.arange(4) > 0
    frames = [
        replace(a, config_type="bulk"),
        replace(b, info={"config_weight": 3}, config_type="300"),
        replace(c, energy=0.0, stress=np.zeros(6), info=dict(w_energy=0, config_stress_weight=0)),
        replace(d, forces=d.forces * free[:, None], arrays={"move_mask": free}),
    ]
    write_extxyz(frames, Path("a.xyz"))
    return a, b, c, d


@pytest.mark.parametrize("route", ["a.xyz", "a.pkl.gz", "b.xyz", "shards"])
def test_weights_reach_the_loss_and_masks_the_errors(here, route):
    true = write_weighted()
    assert extxyz2df.main(["a.xyz"]) == df2extxyz.main(["a.pkl.gz", "-o", "b.xyz"]) == 0
    assert grace_preprocess.main(["a.xyz", "-o", "shards"]) == 0
    frames = list(train_set({"filename": route}))
    # A model that errs by 1 in every true label.
    found = [Predicted(x.energy + 4, x.forces + 1, x.stress + 1) for x in true]
    outputs = [
        np.array([x.energy for x in found]),
        np.concatenate([x.forces for x in found]),
        np.array([x.stress * y.volume for x, y in zip(found, true, strict=True)]),
    ]
    loss, tally = Loss(settings_of({}).fit.full_loss), Tally.empty(())
    tally.add(loss, loss.weighted([labels_of(x) for x in frames]), outputs, [()] * 4)
    expected = {"energy": 1 + 3 + 0 + 1, "forces": 3 * (4 + 12 + 4 + 3), "stress": 6 * (1 + 3 + 1)}
    assert {term: tally[term] for term in expected} == pytest.approx(expected)
    row = tally.row("train", loss, 4, 0)
    assert [row[f"rmse/{x}"] for x in ("depa", "f_comp", "stress")] == pytest.approx([1, 1, 1])
    report = Residuals(Comparison("train", frames, found, 4))
    assert report.errors(FORCES).rmse == pytest.approx(1) and report.errors(STRESS).structures == 3


def test_a_placeholder_does_not_move_the_reference_energies(here):
    a, b, _, d = write_weighted()
    energies = train_set({"filename": "a.xyz", "reference_energy": "auto"}).energies
    true = np.array([a.energy, b.energy, d.energy])
    assert energies[[0, 1, 3]] == pytest.approx(true - true.mean()) and np.isnan(energies[2])


def test_masks_and_factors_outlast_other_weighting(here):
    write_weighted()
    train = train_set({"filename": "a.xyz"}, normalize_force_per_structure=True)
    assert [12 * x.force_weight[0] for x in train] == pytest.approx([1, 3, 1, 0])
    assert len(train_set({"filename": "a.xyz"}, compute_convex_hull=True)) == 4
    data = {"filename": "a.xyz", "energy_key": "REF_energy"}
    Path("a.xyz").write_text(Path("a.xyz").read_text().replace("w_energy=0", ""))
    plain, heavy = (
        {x.index: x for x in train_set(data | more, weighting={})}
        for more in ({}, {"config_type_weights": {"bulk": 5}})
    )
    assert plain[3].force_weight[0] == 0 < plain[3].force_weight[1] and plain[2].stress is None
    assert heavy[0].energy_weight == pytest.approx(5 * plain[0].energy_weight)


def test_weights_by_config_type(here):
    write_weighted()
    by_type = {"bulk": {"forces": 0, "stress": 7}, 300: 2, "Default": {"energy": 5}}
    train = train_set({"filename": "a.xyz", "config_type_weights": by_type})
    assert [weights_of(x) for x in train] == [
        [[1], [0] * 4, [7]],
        [[6], [6] * 4, [6]],
        [[0], [1] * 4, [0]],
        [[5], [0, 1, 1, 1], [1]],
    ]
    assert train[0].forces is None
    with pytest.raises(InputError, match=r"'Bulk'\. Did you mean 'bulk'"):
        train_set({"filename": "a.xyz", "config_type_weights": {"Bulk": 2}})


@pytest.mark.parametrize("is_of_first_release", [False, True])
@pytest.mark.parametrize(("strategy", "size"), [("structures", 2), ("atoms", 8), ("neighbours", 0)])
def test_a_fit_batches_shards_as_they_were_made(here, strategy, size, is_of_first_release):
    write_extxyz(emt_frames(), here / "a.xyz")
    flags = ["a.xyz", "-o", "shards", "-c", "3.1", "-s", strategy, "-b", str(size or 96)]
    assert grace_preprocess.main(flags) == 0
    if is_of_first_release:
        folder, stats = here / "shards/stage3", open_shards("shards").stats
        del stats["strategy"]
        manifest = pd.read_json(folder / "manifest.json", typ="series").to_dict()
        manifest["stats_crc32"] = shard_format.sealed(stats)["crc32"]
        (folder / "stats.json").write_bytes(shard_format.encode_json(stats))
        (folder / "manifest.json").write_bytes(
            shard_format.encode_json(shard_format.sealed(manifest))
        )
    settings = settings_of({"distributed": True, "path": "shards"})
    batching = batching_of_fit(settings, load_sets(settings)["train"], np.full(6, 48), 1)
    assert [len(x) for x in batching.batches()] == [2, 2, 2]
