"""An active set or a cluster model that we built is refused with any other model."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from support import CASES, MO_FS, borrowed, model
from support.grades import GRADES, LACKS_TANTALUM, active_set, cells, gamma, graded

from tensorpotential import Model, load_model, save_runtime_file
from tensorpotential.cli import grace_uq, grace_utils
from tensorpotential.errors import ModelError
from tensorpotential.export.writing import export_fs_file, save_with_checkpoint
from tensorpotential.grades.active_set import basis_functions, encode_active_set, fingerprints
from tensorpotential.grades.files import read_grade_file
from tensorpotential.grades.npz import encode_archive

pytestmark = pytest.mark.filterwarnings(LACKS_TANTALUM)


def nudged(source, name, index=...):
    """As after one small step of a fit."""
    weight = source.weights[name].copy()
    weight[index] += np.random.default_rng(0).normal(0, 3e-3, weight[index].shape)
    return source.with_weights({name: weight})


def others():
    fs = model("fs")
    density = fs.instructions["A"].model_copy(update={"avg_n_neigh": 31.1})
    yield Model(fs.instructions)
    yield Model({**fs.instructions, "A": density}, fs.weights)
    yield from (nudged(fs, name) for name in ("R/crad", "A/lin_transform/w", "E/reducing_A"))
    yield nudged(fs, "Z/w", 1)


@pytest.mark.slow
def test_an_active_set_is_refused_with_another_model(tmp_path):
    path = active_set(tmp_path)
    for other in others():
        with pytest.raises(ModelError, match=r"set\.asi was built for another model"):
            graded(other, path)


@pytest.mark.slow
def test_it_is_refused_on_every_route(here, capsys):
    train, other = str(GRADES / "fs" / "train.extxyz.gz"), nudged(model("fs"), "R/crad")
    assert grace_uq.main(["activeset", "-d", train, "-o", "set.asi", str(CASES / "fs")]) == 0
    save_with_checkpoint(other, other, here / "model.yaml", here / "checkpoint")
    export_fs_file(other, here / "FS.yaml")
    with_data = ["--artifact", "set.asi", "--dataset", train]
    for main, arguments in [
        (grace_utils.main, ["-p", ".", "export", "-n", "m.grace", "--active-set", "set.asi"]),
        (grace_uq.main, ["predict", "--model", "FS.yaml", *with_data]),
        (grace_uq.main, ["select", "--model", ".", *with_data]),
    ]:
        assert main(arguments) == 1
        assert "was built for another model" in capsys.readouterr().err
    with pytest.raises(ModelError, match="another model"):
        save_runtime_file(other, "m.grace", grades="set.asi")
    with pytest.raises(ModelError, match="another model"):
        pickle.loads(pickle.dumps(read_grade_file(here / "set.asi"))).grade_of(other)


@pytest.mark.parametrize("name", ["fs", "fs_shifted", "trained", "of the tutorial"])
@pytest.mark.slow
def test_it_is_accepted_with_its_model_in_any_form(tmp_path, name):
    if name == "of the tutorial":
        original = load_model(borrowed("public-files/tutorial/alli_fs/saved_model.yaml"))
    else:
        original = load_model(MO_FS if name == "trained" else CASES / name)
    units = {e: np.eye(len(places)) for e, places in basis_functions(original).places.items()}
    export_fs_file(original, tmp_path / "FS.yaml")
    exported = load_model(tmp_path / "FS.yaml")
    save_with_checkpoint(exported, exported, tmp_path / "model.yaml", tmp_path / "checkpoint")
    forms = [original, exported, load_model(tmp_path / "model.yaml"), exported.cast("float32")]
    forms += [original.cast("float32"), original.reduce_elements(original.elements[:-3:-1])]
    for builder in (original, exported):
        (tmp_path / "set.asi").write_bytes(encode_active_set(builder, units))
        file = read_grade_file(tmp_path / "set.asi")
        for form in forms:
            assert file.grade_of(form).inverses.keys() == set(form.elements)


def test_other_readers_see_only_the_matrices(tmp_path):
    path = active_set(tmp_path)
    arrays, comment = dict(np.load(path)), zipfile.ZipFile(path).comment
    assert tuple(arrays) == model("fs").elements and comment
    plain = io.BytesIO()
    np.savez(plain, **arrays)
    assert path.read_bytes()[: -len(comment) - 2] == plain.getvalue()[:-2]  # then comes its length
    (tmp_path / "plain.asi").write_bytes(plain.getvalue())
    grades = [
        gamma(graded(model("fs"), x), cells("fs")[:1]) for x in (path, tmp_path / "plain.asi")
    ]
    assert np.array_equal(*grades)


def test_stored_fingerprints_stay_valid():
    mixtures, energies = fingerprints(model("fs"))["Nb"]
    as_first_written = [0.6861976523, -0.5780047248, -0.1078867184]
    assert [mixtures[0], mixtures[-1], energies[0]] == pytest.approx(as_first_written, rel=1e-8)


@pytest.mark.slow
def test_a_cluster_model_is_refused_after_fine_tuning_the_weights_of_elements(here):
    case, source = "2layer_latest", model("2layer_latest")
    data = ["--train-data", str(GRADES / case / "pool.extxyz.gz"), "--rp-dim", "4", "--no-export"]
    assert grace_uq.main(["build", "--model-yaml", str(CASES / case), *data]) == 0
    read = read_grade_file(here / "gmm_artifacts.npz")
    (here / "copy.npz").write_bytes(encode_archive(read.arrays))  # as a SavedModel gets it
    for file in (read, read_grade_file(here / "copy.npz")):
        file.grade_of(source.cast("float32").reduce_elements(["O", "Al"]))
        for name in ("I1/reducing_AA", "Z/w"):
            with pytest.raises(ModelError, match="built for other weights"):
                file.grade_of(nudged(source, name, 1))
