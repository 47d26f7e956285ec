"""grace_uq: what it builds, and what it selects."""

import shutil
import sys

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from support import CASES, MO_FS, ROOT, assert_close, contents, copy_case, model, structure_of
from support.data import CFG
from support.grades import (
    GRADES,
    LACKS_TANTALUM,
    artifact,
    cells,
    expected,
    gamma,
    graded,
)

from tensorpotential import Model
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import grace_uq
from tensorpotential.uq import cluster_model
from tensorpotential.uq.cluster_model import ClusterOptions, build_cluster_model
from tensorpotential.uq.kmeans import elbow, k_means, refined
from tensorpotential.uq.maxvol import MaxVolOptions, _inverse_of_active_set, swap_in
from tensorpotential.uq.pool.graded_atoms import GradedAtoms
from tensorpotential.uq.pool.select import with_enough_atoms
from tensorpotential.uq.pool.strategies import SelectionOptions, Selector
from tensorpotential.uq.training_atoms import ElementFeatures, TrainingStructure

CASE = "2layer_latest"
POOL, TRAIN = GRADES / CASE / "pool.extxyz.gz", GRADES / "fs" / "train.extxyz.gz"
MODEL = ["--model", CASES / CASE, "--artifact", artifact(CASE)]
BUILD = ["build", "--model-yaml", CASES / "fs", "--rp-dim", 12, "--no-export"]

pytestmark = pytest.mark.filterwarnings(LACKS_TANTALUM)


def run(*words):
    assert grace_uq.main(list(map(str, words))) == 0


def compressed(structures, volume):
    smaller = [atoms.copy() for atoms in structures]
    for atoms in smaller:
        atoms.set_cell(atoms.cell * volume ** (1 / 3), scale_atoms=True)
    return smaller


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    path = tmp_path_factory.mktemp("uq") / "predicted.pkl.gz"
    features = ["--save-features", "--features-gamma-min", 1]
    run("predict", *MODEL, "--dataset", POOL, "--output", path, *features, "--n-workers", 4)
    return path


@pytest.mark.slow
def test_build_in_a_fits_folder_gives_the_model_its_grades(here, capsys):
    copy_case("fs", here)
    pd.DataFrame({"ase_atoms": cells("fs", "train")}).to_pickle("training_set.pkl.gz")
    run("build", "--rp-dim", 12, "--n-clusters", 1, 2, 4, "--export-path", "model.grace")
    assert "The data have no Ta" in capsys.readouterr().err
    assert (here / "gmm_artifacts_elbow.png").exists()
    ours, theirs = np.load("gmm_artifacts.npz"), np.load(artifact("fs"))
    assert set(ours) == {*theirs, "basis_digest"}
    assert all(ours[k].dtype.kind == theirs[k].dtype.kind for k in theirs)
    assert (ours["uq_rp_matrix"] == theirs["uq_rp_matrix"]).all()
    for source in (".", "model.grace"):
        known = gamma(TPCalculator(source), cells("fs", "train"))
        assert 0.4 < np.median(known) < 0.8 and np.mean(known > 1) < 0.07

    before = contents(here)
    run("build", "--no-export", "--rp-dim", 3)
    run("info", "-v")
    said = capsys.readouterr()
    assert contents(here) == before and "--restart builds it anew" in said.err
    assert "D = 14 features" in said.out and "559" in said.out


@pytest.mark.parametrize("case, percentile", [(CASE, None), ("fs", 95)])
def test_upstream_centres_give_upstream_statistics(case, percentile):
    """The thresholds of upstream GRACE come from a histogram, whose bins are 1.2% wide."""
    calc, theirs = graded(model(case), artifact(case), exact=True), np.load(artifact(case))
    features, symbols = [], []
    for atoms in cells(case, "train"):
        calc.calculate(atoms)
        features += list(calc.results["features"])
        symbols += atoms.symbols
    for k in theirs["elements"]:
        own = np.array(features)[np.equal(symbols, model(case).elements[k])]
        atoms, recipe = (
            ElementFeatures(own, np.ones(len(own))),
            ClusterOptions(threshold_percentile=percentile),
        )
        ours = cluster_model._statistics(theirs[f"centroids_{k}"].astype(float), atoms, recipe)
        assert (ours["counts"] == theirs[f"counts_{k}"]).all()
        assert_close(ours["scatter"], theirs[f"scatter_{k}"], 1e-6)
        # Upstream inverts a float32 matrix, whose rounding is magnified by the condition number.
        pairs = zip(ours["inv_cov"], theirs[f"inv_cov_{k}"], ours["cond_number"], strict=True)
        for found, wanted, condition in pairs:
            assert_close(found, wanted, 2e-7 * condition)
        assert np.abs(np.cumsum(ours["hist"] - theirs[f"hist_{k}"], axis=1)).max() <= 2
        if len(own) > 100:  # the median of a few atoms is a matter of convention
            ratios = ours["interp_thresholds"] / theirs["interp_thresholds"][k]
            assert np.abs(ratios - 1).max() < 0.035


@pytest.mark.parametrize("kind", ["clusters", "active set"])
def test_a_trained_model_knows_its_cells_and_not_those_with_30_percent_less_volume(kind, here):
    known = [bulk("Mo", "bcc", a, cubic=True) * 2 for a in np.linspace(3.1, 3.22, 60)]
    for seed, atoms in enumerate(known):
        atoms.rattle(0.08, seed=seed)
    ase.io.write("known.xyz", known)
    if kind == "clusters":
        run("build", "--model-yaml", MO_FS, "--train-data", "known.xyz", "--no-export")
    else:
        run("activeset", "-d", "known.xyz", MO_FS)
    calc = graded(MO_FS, "gmm_artifacts.npz" if kind == "clusters" else "FS_model.asi")
    assert np.percentile(gamma(calc, known), 90) < 1.01
    assert gamma(calc, compressed(known[::10], 0.7)).min() > 10


def test_a_weight_counts_like_copies_and_a_filter_drops_structures(here, monkeypatch):
    (here / "only_first.py").write_text("def keep(atoms): return atoms.info['first']")
    monkeypatch.syspath_prepend(here)
    structures = cells("fs", "train")[:30]
    for k, atoms in enumerate(structures):
        atoms.info["first"] = k < 25
    ase.io.write("a.xyz", structures[:10])
    ase.io.write("b.xyz", structures[10:])
    weighted = ["--train-data-weighted", 3, "a.xyz", "--train-data-weighted", 1, "b.xyz"]
    run(
        *BUILD,
        *weighted,
        "--n-clusters",
        1,
        "--filter-fn",
        "only_first:keep",
        "--output-path",
        "UQ",
    )
    del sys.modules["only_first"]
    copies = [TrainingStructure(structure_of(x), "") for x in structures[:10] * 2 + structures[:25]]
    wanted, _ = build_cluster_model(model("fs"), copies, ClusterOptions([1], 12))
    found = np.load("UQ/gmm_artifacts.npz")
    for name in ("centroids_0", "inv_cov_1", "effective_count_0", "eff_interp_thresholds"):
        assert_close(found[name], wanted[name], 1e-5, name)


def test_k_means_finds_separate_groups_and_drops_one_that_is_too_small():
    rng, sizes = np.random.default_rng(0), [40, 90, 5, 60]
    points = np.repeat(20 * np.eye(4), sizes, axis=0) + rng.normal(size=(sum(sizes), 4))
    tried = k_means(points, [1, 2, 4, 8, 16], rng)
    assert elbow({count: inertia for count, (_, inertia) in tried.items()}) == 4
    centers = refined(tried[4][0], ElementFeatures(points, np.ones(len(points))), 10)
    assert centers.argmax(axis=1).tolist() == [1, 3, 0]
    assert len(k_means(np.ones((9, 4)), [4], rng)[4][0]) == 1


def test_maxvol_equals_its_plain_twin():
    rows = 3 * np.random.default_rng(0).normal(size=(200, 7))
    active, taken = np.eye(7), np.full(7, -1)
    while (sizes := np.abs(rows @ np.linalg.inv(active))).max() > 1.01:
        row, place = np.unravel_index(sizes.argmax(), sizes.shape)
        active[place], taken[place] = rows[row], row
    assert (swap_in(rows, 1.01, 1000) == taken).all() and taken.min() >= 0


def test_an_atom_outside_the_span_of_the_data_has_a_large_grade():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 4)) @ rng.normal(size=(4, 6))  # several batches
    inverse = _inverse_of_active_set(
        "H", ElementFeatures(rows, np.ones(len(rows))), MaxVolOptions()
    )
    assert 1 - 1e-6 < np.abs(rows @ inverse).max() <= 1.01
    assert np.abs((rows[0] + 0.01 * rng.normal(size=6)) @ inverse).max() > 100


def test_an_active_set_covers_its_training_atoms_and_selects_what_extends_it(here, capsys):
    shutil.copy(CASES / "fs" / "FS_model.yaml", here)
    run("activeset", "-d", TRAIN, "FS_model.yaml")
    run("info", "FS_model.asi")
    assert "functions" in capsys.readouterr().out
    calc, known = graded("FS_model.yaml", "FS_model.asi"), cells("fs", "train")
    assert 0.999 < gamma(calc, known).max() < 1.011
    new = compressed(known[:2], 0.3)
    ase.io.write("pool.xyz", [*known[:9], *new])
    options = ["--artifact", "FS_model.asi", "--gamma-min", 1.1, "--dataset", "pool.xyz"]
    run("select", "--model", "FS_model.yaml", *options)
    assert sorted(pd.read_pickle("selected.pkl.gz").index) == [9, 10]


def test_the_flags_of_activeset_reach_the_search(here, monkeypatch):
    calls, target = [], "tensorpotential.cli._subcommands.grace_uq.make_active_set"
    monkeypatch.setattr(target, lambda *arguments: calls.append(arguments[2]))
    run("activeset", "-d", TRAIN, MO_FS)
    run("activeset", "-d", TRAIN, MO_FS, "-g", 1.5, "-i", 7, "-r", 3)
    assert calls == [MaxVolOptions(1.01, 300, 20), MaxVolOptions(1.5, 7, 3)]


def test_predict_has_the_columns_and_numbers_of_upstream_grace(predicted):
    table = pd.read_pickle(predicted)
    for ours, theirs in [("gamma", "gamma"), ("sigma", "atomic_sigma"), ("features", "features")]:
        assert_close(np.stack(table[ours]), expected(CASE)[theirs], 1e-6)
    row, calc = table.iloc[9], TPCalculator(model(CASE), exact=True)
    assert_close(row.forces_predicted, calc.get_forces(row.ase_atoms), 1e-6)
    assert_close(table.cand_gamma[0], table.gamma[0][table.cand_atom_index[0]], 1e-6)


@pytest.mark.parametrize("route", ["features", "candidates", "dataset"])
def test_calm_greedy_selects_what_upstream_grace_does(predicted, route, here):
    pd.read_pickle(predicted).drop(columns="features").to_pickle("few.pkl.gz")
    source = {"features": predicted, "candidates": "few.pkl.gz"}.get(route)
    run(
        "select",
        *(
            ["--predicted", source, "--uq", artifact(CASE)]
            if source
            else [*MODEL, "--dataset", POOL]
        ),
    )
    table = pd.read_pickle("selected.pkl.gz")
    assert list(table.index) == list(expected(CASE)["selected"]) and "gamma" not in table
    assert_close(table.gamma_at_pick.to_numpy(), expected(CASE)["gamma_at_pick"], 1e-5)
    assert (table.ase_atoms[9].positions == cells(CASE)[9].positions).all()


def test_strategies_follow_one_another_within_the_window(predicted, here):
    parts = ["calm-greedy:2", "fps-extrap:3", "random-extrap:3", "fps-all:2", "random-all:99"]
    options = ["--gamma-min", 1.2, "--gamma-max", 2, "--no-element-stratified", "--output", "s.xyz"]
    run("select", "--predicted", predicted, "--uq", artifact(CASE), "--strategy", *parts, *options)
    found, places = ase.io.read("s.xyz", ":"), [x.positions.tobytes() for x in cells(CASE)]
    picked = [places.index(atoms.positions.tobytes()) for atoms in found]
    assert sorted(picked) == list(range(30)) and found[2].info["strategy"] == "fps-extrap"
    grades = expected(CASE)["gamma"][picked[:8]]
    assert ((grades > 1.2) & (grades < 2)).any(axis=1).all() and 9 not in picked[:8]


def test_fps_takes_the_structure_farthest_from_those_it_has():
    points = np.array([[0.0], [1], [100], [99], [50], [2], [70]])
    atoms = GradedAtoms(np.array([0, 0, 1, 2, 3, 4, 5]), np.ones(7, int), np.full(7, 2.0), points)
    selector = Selector(atoms, range(6), SelectionOptions(seed=0))
    assert list(selector.pick([("fps-all", 2), ("fps-extrap", 9)])) == [1, 0, 3, 5, 2, 4]


def test_the_last_picks_make_way_for_a_rare_element():
    numbers = dict(enumerate(map(np.array, [[1, 1], [1, 1], [1, 1], [1, 8], [8, 8]])))
    picks = {k: {} for k in (2, 0, 1)}
    assert list(with_enough_atoms(picks, numbers, 2)) == [2, 0, 4]
    assert list(with_enough_atoms(picks, numbers, 3, may_grow=True)) == [2, 0, 1, 4, 3]


def dump_frame(distance):
    head = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp pp\n" + "0 4\n" * 3
    return f"{head}ITEM: ATOMS id type x y z\n2 2 0 0 {distance}\n1 1 0 0 0\n"


def test_a_dump_of_types_and_a_structure_that_fails(here, capsys):
    (here / "md.dump").write_text(dump_frame(2) + dump_frame(0))
    predict = ["predict", *MODEL, "--dataset", "md.dump", "--output", "out.xyz"]
    run(*predict, "--dump-elements", "O,Al")
    assert "md.dump, structure 1: atoms 0 and 1 coincide" in capsys.readouterr().err
    good, bad = ase.io.read("out.xyz", ":")
    assert list(good.symbols) == ["O", "Al"] and "gamma" not in bad.arrays
    assert_close(good.arrays["gamma"], gamma(graded(model(CASE), artifact(CASE)), [good])[0], 1e-9)


def test_an_mtp_file_is_a_pool_too(here):
    (here / "a.cfg").write_text(CFG)
    run("predict", *MODEL, "--dataset", "a.cfg", "--type-map", "Al", "O", "--output", "out.xyz")
    assert list(ase.io.read("out.xyz").symbols) == ["O", "Al"]


@pytest.mark.framework
def test_a_saved_model_has_the_grades_in_its_graph_and_runs_them_natively(here):
    small = ["--train-data", TRAIN, "--rp-dim", 3, "--n-clusters", 2]
    run("build", "--model-yaml", CASES / "linear", *small)
    native, atoms = TPCalculator("saved_model", exact=True), cells("fs", "train")[0]
    (here / "saved_model" / "model.yaml").unlink()
    graph = TPCalculator("saved_model")
    assert isinstance(native.models[0], Model) and not isinstance(graph.models[0], Model)
    native.enable_uq("full")
    native.calculate(atoms)
    gradient = graph.ensemble.grader.gradient(
        structure_of(atoms)
    )  # the export has checked gamma itself
    assert_close(-gradient.forces, native.results["dsigma_dr"], 1e-9)
    assert_close(-gradient.virial, native.results["virial_sigma"], 1e-9)


SELECT = ["select", "--predicted", "p.pkl.gz"]


@pytest.mark.parametrize(
    "words, message",
    [
        (["hal", "--tau", 1], "no `grace_uq hal`. Run hot MD"),
        (["select", "--hal-dirs", "w 0"], "--dataset 'w 0/hal_collected.extxyz'"),
        (["build", "--step", 1], "has no workers"),
        (BUILD, "no training_set.pkl.gz here"),
        (
            [*BUILD, "--train-data", GRADES / CASE / "train.extxyz.gz"],
            "(structure 0): atom 0 is Al",
        ),
        ([*BUILD, "--train-data", TRAIN, "--frac", 1e-9], "no training structure is left"),
        ([*BUILD, "--train-data", TRAIN, "--filter-fn", "os:none"], "cannot be imported"),
        ([*BUILD, "--train-data-weighted", TRAIN], "give a positive weight"),
        ([*BUILD, "--artifact-path", "p.pkl.gz"], "must end in .npz"),
        ([*BUILD, "--artifact-path", artifact(CASE)], "belongs to another model"),
        (["activeset", "-d", TRAIN, CASES / CASE], "needs an FS model"),
        (["info", "p.pkl.gz"], "not a NumPy archive"),
        (["predict", *MODEL[:2], "--dataset", POOL], "no data for grades"),
        (["predict", *MODEL, "--dataset", "p.pkl.gz", "--output", "p.pkl.gz"], "is an input"),
        (["predict", *MODEL, "--dataset", "types.dump"], "give --dump-elements"),
        (["predict", *MODEL, "--dataset", "cut.dump"], "cut.dump ends within a frame"),
        (SELECT, "calm-greedy needs a gmm_artifacts.npz"),
        ([*SELECT, "--strategy", "fps-extra"], "Did you mean 'fps-extrap'?"),
        ([*SELECT, "--strategy", "random-all"], "needs a number of structures"),
        ([*SELECT, "--strategy", "fps-all:2"], "lacks the features"),
        ([*SELECT, "--uq", artifact("fs")], "graded with another --artifact"),
        (["select", "--predicted", "all.pkl.gz", "--uq", "other.npz"], "not those of other.npz"),
        (["select", "--predicted", POOL, "--uq", artifact(CASE)], "have no grades"),
    ],
)
def test_mistakes(predicted, words, message, here, capsys):
    table, arrays = pd.read_pickle(predicted), dict(np.load(artifact(CASE)))
    table.drop(columns="features").to_pickle("p.pkl.gz")
    table[["ase_atoms", "gamma", "features"]].to_pickle("all.pkl.gz")
    np.savez("other.npz", **arrays | {"inv_cov_1": 2 * arrays["inv_cov_1"]})
    (here / "types.dump").write_text(dump_frame(2))
    (here / "cut.dump").write_text(dump_frame(2).removesuffix("1 1 0 0 0\n"))
    before = contents(here)
    assert grace_uq.main(list(map(str, words))) == 1
    assert message in capsys.readouterr().err.rpartition("error: ")[2]
    assert contents(here) == before


def test_an_ensemble_selects_where_its_forces_differ_most(here, capsys):
    models = [MO_FS, ROOT / "examples" / "mo_fs"]
    pool = [bulk("Mo", cubic=True) * (2, 1, 1) for _ in range(6)]
    for k, atoms in enumerate(pool):
        atoms.rattle([0.1, 0.01, 0.2, 0.05, 0.15, 0.02][k], seed=k)
    ase.io.write("pool.traj", [*pool[:2], bulk("Cu"), *pool[2:]])  # no model knows copper
    first, second = ([TPCalculator(x).get_forces(atoms) for atoms in pool] for x in models)
    spreads = np.sort(np.linalg.norm(np.subtract(first, second), axis=2).max(axis=1) / 2)[::-1]

    def selected(*words):
        run("select", "--ensemble", *models, "--dataset", "pool.traj", "--output", "a.xyz", *words)
        return [x.info["force_spread"] for x in ase.io.read("a.xyz", ":")]

    assert_close(selected("-n", 2), spreads[:2], 1e-6)
    assert "failed for 1 of 7" in capsys.readouterr().err
    between = "--spread-min", spreads[3:5].mean(), "--spread-max", spreads[:2].mean()
    assert_close(selected(*between), spreads[1:4], 1e-6)
    words = ["select", "--ensemble", *map(str, models), "--dataset", "pool.traj", "-n", "1"]
    assert grace_uq.main([*words, "--gamma-min", "2"]) == 1
    assert "--gamma-min cannot go with --ensemble" in capsys.readouterr().err
