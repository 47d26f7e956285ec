"""Grades in the calculator and in exports, against upstream GRACE's and against their formulas."""

import contextlib
import copy
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import yaml
from ase import Atoms
from support import CASES, ROOT, assert_close, copy_case, model, results, structures
from support.grades import (
    GRADES,
    LACKS_TANTALUM,
    active_set,
    artifact,
    cells,
    expected,
    gamma,
    graded,
    tutorial,
)

from tensorpotential import Model, TPModel, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.cli import grace_utils
from tensorpotential.errors import ModelError
from tensorpotential.grades import formulas as grades
from tensorpotential.grades.basis import basis_digest, invariant_basis
from tensorpotential.grades.cluster_file import DIGEST
from tensorpotential.grades.graders import ModelGrader
from tensorpotential.grades.npz import Archive
from tensorpotential.model.formats.tensor_bundle import write_bundle
from tensorpotential.program import build as b
from tensorpotential.program.interpreter import BondGraph, Interpreter
from tensorpotential.uq.factories import get_gmm_uq_calculator

CASE = "2layer_latest"
KEYS = ("gamma", "atomic_sigma", "gmm_cluster", "features", "dsigma_dr", "virial_sigma")
FS_FILE = CASES / "fs" / "FS_model.yaml"

pytestmark = pytest.mark.filterwarnings(LACKS_TANTALUM)


def assert_like_upstream(calc, case, tolerance, count=30, keys=KEYS, prefix=""):
    for k, atoms in enumerate(cells(case)[:count]):
        found = results(calc, atoms)
        for key in keys:
            assert_close(found[key], expected(case)[prefix + key][k], tolerance, key)


def changed(path, folder, **members):
    arrays = {**np.load(path), **members}
    np.savez(folder / "gmm_artifacts.npz", **{k: x for k, x in arrays.items() if x is not None})
    return folder / "gmm_artifacts.npz"


def digest(source):
    basis, _ = invariant_basis(source.instructions, source.lowered)
    return {DIGEST: basis_digest(basis, source.lowered, source.weights)}


@pytest.mark.parametrize("case", [CASE, "fs"])
@pytest.mark.parametrize(
    "options, tolerance, count",
    [
        ({}, 1e-6, 30),
        (dict(exact=True), 1e-9, 30),
        (dict(backend="numpy"), 1e-9, 1),
        pytest.param(dict(backend="torch"), 1e-9, 1, marks=pytest.mark.framework),
        (dict(precision="float32"), 2e-4, 3),
    ],
)
def test_cluster_grades_equal_those_of_upstream(case, options, tolerance, count):
    calc = get_gmm_uq_calculator(CASES / case / "model.yaml", None, artifact(case), **options)
    assert_like_upstream(calc, case, tolerance, count)
    assert calc.results["total_sigma"] == pytest.approx(calc.results["atomic_sigma"].sum())


@pytest.mark.parametrize("schema", [3, 4])
def test_earlier_schemas(schema):
    calc = graded(model("fs"), GRADES / "fs" / f"schema{schema}.npz", exact=True)
    assert_like_upstream(calc, "fs", 1e-9, 2, prefix=f"{schema}/")


def test_an_element_without_clusters_gets_a_warning():
    with pytest.warns(UserWarning, match="no clusters for Ta, whose grades will be very large"):
        assert gamma(graded(model("fs"), artifact("fs"), exact=True), [Atoms("Ta")]) > 1000


@pytest.mark.parametrize("options", [{}, dict(precision="float32"), dict(backend="numpy")])
@pytest.mark.slow
def test_the_grades_of_the_tutorial(options):
    fs_file, asi, atoms, wanted = tutorial()
    calc = TPCalculator(fs_file, **options)
    calc.set_active_set(asi)
    calc.get_potential_energy(atoms)
    assert_close(calc.results["gamma"], wanted, 1e-5)


@pytest.mark.slow
def test_an_active_set_follows_the_order_of_its_fs_file(tmp_path):
    """A model's grades are those of the file that it exports to; a shuffled file has its own."""
    path, pool = active_set(tmp_path), cells("fs")[:2]
    wanted = gamma(graded(model("fs"), path, exact=True), pool)
    assert_close(gamma(graded(FS_FILE, path, exact=True), pool) / wanted, 0 * wanted + 1, 1e-6)

    document, inverses = yaml.load(FS_FILE.read_text(), yaml.CSafeLoader), dict(np.load(path))
    for k, element in enumerate(document["elements"]):
        order = np.random.default_rng(k).permutation(len(inverses[element]))
        document["functions"][k] = [document["functions"][k][n] for n in order]
        inverses[element] = inverses[element][order]
    (tmp_path / "FS.yaml").write_text(yaml.dump(document, Dumper=yaml.CSafeDumper))
    np.savez(tmp_path / "set.npz", **inverses)
    reduced = pickle.loads(pickle.dumps(load_model(tmp_path / "FS.yaml"))).reduce_elements(
        ["Ta", "Nb", "Mo"]
    )
    found = gamma(graded(reduced, tmp_path / "set.npz", exact=True), pool)
    assert_close(found / wanted, 0 * wanted + 1, 1e-6)


@pytest.mark.parametrize("size", [1, 2, 5, 16])
def test_the_largest_and_the_first_smallest_from_primitives(size):
    values = np.random.default_rng(size).integers(0, 4, (40, size)).astype(float)  # many ties
    row, column = (b.filled(0, "atom", shape, True) for shape in [(1, size), (size, 1)])
    interpreter = Interpreter(BondGraph(np.zeros(40, int), None, None, None, 1))
    given = {row: values[:, None], column: values[:, :, None]}
    largest, first = interpreter.run([grades._largest(row), grades._first_smallest(column)], given)
    assert (largest[:, 0, 0] == values.max(axis=1)).all()
    assert (first[:, :, 0] == np.eye(size)[values.argmin(axis=1)]).all()


def test_grades_are_computed_only_when_read_and_change_no_other_bit(monkeypatch, tmp_path):
    calls, grade = [], ModelGrader.grades
    monkeypatch.setattr(ModelGrader, "grades", lambda *x: calls.append(1) or grade(*x))
    calc, (first, second) = graded(model(CASE), artifact(CASE), exact=True), cells(CASE)[:2]
    calc.get_forces(first)
    kept = calc.results
    forces = calc.get_forces(second)
    assert "gamma" in calc.results and not calls
    assert_close(kept["gamma"], expected(CASE)["gamma"][0], 1e-9)
    assert kept["features"].shape == (8, 11) and len(calls) == 1

    save_runtime_file(model(CASE), tmp_path / "a.grace", exact=True, grades=artifact(CASE))
    assert (TPCalculator(tmp_path / "a.grace").get_forces(second) == forces).all()


@pytest.mark.slow
def test_modes_copies_and_batches(tmp_path):
    path, atoms = shutil.copy(artifact(CASE), tmp_path), cells(CASE)[0]
    calc = graded(model(CASE), path, exact=True)
    (tmp_path / "gmm_artifacts.npz").unlink()
    assert calc.available_uq_modes == ["full", "gamma_only"]
    assert "dsigma_dr" in results(calc, atoms)
    calc.disable_uq()
    assert "gamma" not in results(calc, atoms)
    calc.enable_uq()
    assert "dsigma_dr" not in results(calc, atoms) and not results(calc, Atoms())["gamma"].size
    for twin in (pickle.loads(pickle.dumps(calc)), copy.deepcopy(calc)):
        found = predict_structures(cells(CASE)[:2], twin, extra=["gamma"])["gamma"]
        assert_close(found, expected(CASE)["gamma"][:2], 1e-9)
    for other, message in [(model(CASE), "grace_uq build"), ([model("linear")] * 2, "ensemble")]:
        with pytest.raises(RuntimeError, match=message):
            TPCalculator(other, exact=True).enable_uq()


def test_new_weights_switch_the_grades_off():
    holder = TPModel(model(CASE).instructions)
    holder.load_weights(CASES / CASE / "checkpoint")
    calc = graded(holder, artifact(CASE), exact=True)
    holder.load_weights(CASES / CASE / "checkpoint")
    with pytest.warns(UserWarning, match="grades are now off"):
        assert "gamma" not in results(calc, cells(CASE)[0])


@pytest.mark.slow
def test_a_file_beside_a_model_is_used_only_if_it_is_known_to_belong_to_it(tmp_path, caplog):
    def modes(**options):
        return "gamma" in TPCalculator(tmp_path, exact=True, **options).implemented_properties

    copy_case(CASE, tmp_path)
    changed(artifact(CASE), tmp_path)
    with pytest.raises(RuntimeError, match="not known to belong to these weights"):
        TPCalculator(tmp_path, exact=True).enable_uq()
    changed(artifact(CASE), tmp_path, **digest(model(CASE).cast("float32").reduce_elements(["O"])))
    assert modes() and not modes(enable_uq_if_available=False)
    changed(artifact(CASE), tmp_path, **digest(Model(model(CASE).instructions)))
    assert not modes() and "built for other weights" in caplog.text


def test_a_foundation_model_has_the_file_of_its_checkpoint(tmp_path, monkeypatch):
    from tensorpotential.calculator import grace_fm

    monkeypatch.setenv("GRACE_CACHE", str(tmp_path))
    changed(artifact(CASE), copy_case(CASE, tmp_path / "checkpoints" / "GRACE-2L-OAM"))
    assert "gamma" not in results(grace_fm("GRACE-2L-OAM", exact=True), cells(CASE)[0])
    calc = grace_fm("GRACE-2L-OAM", enable_uq=True, exact=True)
    assert_like_upstream(calc, CASE, 1e-9, 1, KEYS[:4])


@pytest.mark.parametrize("factor, is_used", [(1, True), (1.01, False)])
def test_an_export_of_upstream_vouches_by_its_variables(tmp_path, factor, is_used):
    from tensorpotential.grades.files import own_cluster_file
    from tensorpotential.model.locate import Location

    arrays, folder = np.load(changed(artifact(CASE), tmp_path)), tmp_path / "saved_model"
    held = {"centroids": np.array([arrays[f"centroids_{k}"] for k in range(3)])}
    held["interp_thresholds"] = arrays["interp_thresholds"] * factor
    keyed = {f"_gmm_uq_model/{k}/.ATTRIBUTES/VARIABLE_VALUE": x for k, x in held.items()}
    write_bundle(folder / "variables/variables", keyed)
    (folder / "metadata.yaml").write_text("has_uq: true")
    location = Location(
        "SavedModel", folder, tmp_path / "model.yaml", folder / "variables/variables"
    )
    assert bool(own_cluster_file(location, model(CASE))) == is_used


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_runtime_file_of_version_2(backend):
    calc = TPCalculator(ROOT / "tests" / "formats" / "grades.v2.grace", backend=backend)
    assert_like_upstream(calc, CASE, 1e-9, 1, KEYS[:4])
    with pytest.raises(RuntimeError, match="no gradient of gamma"):
        calc.enable_uq("full")


@pytest.mark.slow
def test_an_export_of_some_elements_keeps_their_grades(here):
    export = ["-p", CASES / CASE, "export", "--exact", "-e", "O", "Al", "--uq-artifacts"]
    assert not grace_utils.main([*map(str, export), str(artifact(CASE)), "-n", "a.grace"])
    assert b'"grace_format":"2"' in (here / "a.grace").read_bytes()[:100]
    atoms = structures(CASE)["bulk"]
    atoms.symbols[atoms.symbols == "Li"] = "O"
    wanted = gamma(graded(model(CASE), artifact(CASE), exact=True), [atoms])
    assert_close(gamma(TPCalculator("a.grace"), [atoms]), wanted, 1e-9)


@pytest.mark.parametrize(
    "members, message",
    [
        (dict(__schema_version__=7), "not a cluster model of schema 3, 4 or 6"),
        (dict(uq_feature_transform="tanh"), "unknown transform"),
        (dict(uq_rp_matrix=np.ones((5, 8))), "belongs to another model: it has 5 basis"),
        (dict(uq_rp_add_density_channel=None), "belongs to another model"),
        (dict(eff_interp_thresholds=np.zeros((3, 4))), "must be positive"),
        (dict(eff_interp_thresholds=np.ones((3, 300))), "more than 256 clusters"),
        (dict(element_map=["Al"]), "element_map .* lacks one of its elements"),
        (dict(inv_cov_1=None), "lacks the member inv_cov_1"),
        (dict(centroids_2=np.full((4, 11), np.nan)), "centroids_2 must hold finite numbers"),
        (dict(element_map=np.array([print], object)), "Object arrays cannot be loaded"),
    ],
)
def test_a_bad_cluster_model_is_refused(members, message, tmp_path):
    path = changed(artifact(CASE), tmp_path, **members)
    with pytest.raises(ModelError, match=f"gmm_artifacts.npz.*{message}"):
        gamma(graded(model(CASE), path, backend="numpy"), [Atoms("Al")])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_read_one_archive_at_the_same_time():
    archive, wanted = Archive(artifact(CASE)), dict(np.load(artifact(CASE)))

    def reads_correctly():
        return all(np.array_equal(archive[name], wanted[name]) for name in [*wanted] * 10)

    if not (child := os.fork()):
        try:
            os._exit(0 if reads_correctly() else 1)
        finally:
            os._exit(2)
    assert reads_correctly() and os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.slow
def test_no_damaged_byte_changes_or_hides_a_member_of_an_archive(save, tmp_path):
    arrays, path = {"Mo": np.eye(2), "uq_rp_normalize": np.array(1)}, tmp_path / "a.npz"
    save(path, **arrays)
    sound = path.read_bytes()
    for k in range(len(sound)):
        for damaged in (sound[:k], sound[:k] + bytes([sound[k] ^ 64]) + sound[k + 1 :]):
            path.write_bytes(damaged)
            with contextlib.suppress(ModelError):
                np.testing.assert_equal(dict(Archive(path)), arrays)


def test_a_bad_active_set_is_refused(tmp_path):
    calc, path = TPCalculator(model("fs"), exact=True), active_set(tmp_path)
    sound, good = path.read_bytes(), dict(np.load(path))

    def refused(message, path=path, calc=calc):
        with pytest.raises(ModelError, match=message):
            calc.set_active_set(path)

    refused("an active set needs an FS model", calc=TPCalculator(model(CASE), exact=True))
    refused("other.asi is not a file", tmp_path / "other.asi")
    for content in (b"", sound[:-30], b"Mo: 1\n" * 20):
        path.write_bytes(content)
        refused("set.asi is cut short, or is not a NumPy archive")
    path.write_bytes(sound[:999] + bytes([sound[999] ^ 1]) + sound[1000:])
    refused("Mo cannot be read")
    with zipfile.ZipFile(path, "w") as archive, archive.open("Mo.npy", "w") as file:
        header = dict(descr="<f8", fortran_order=False, shape=(10**6, 10**6))
        np.lib.format.write_array_header_1_0(file, header)
    refused("Mo cannot be read")
    for arrays, message in [
        ({"Mo": good["Mo"]}, "no active set for Nb"),
        (good | {"Nb": np.eye(3)}, r"Nb must hold .* its shape is \[3, 3\]"),
        (good | {"Nb": 0 * good["Nb"]}, "active set of Nb is zero"),
    ]:
        np.savez(tmp_path / "set.npz", **arrays)
        refused(message, tmp_path / "set.npz")
