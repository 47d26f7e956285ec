"""Writing SavedModels, and running ours and those of upstream GRACE."""

import pickle
import shutil

import ase.io
import numpy as np
import pytest
import yaml
from support import (
    CASES,
    ROOT,
    assert_close,
    assert_honours_the_signature,
    assert_reproduces,
    borrowed,
    bound,
    cases_on,
    contents,
    model,
    replace_text,
    run_python,
    signature_inputs,
    structures,
)

from tensorpotential import TensorPotential, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.export.writing import export_saved_model

CASE = "pair_cutoffs_zbl"
NONE, OF_ASE, OF_LAMMPS = (0, 0, 0), (2, 9, 52.0), (0, 21, 1e6)


def flat_graph(case):
    from tensorpotential.execution.tf import graph

    compute = graph.FlatGraph(model(case)).compute
    return lambda data: compute(graph.completed(data))


@pytest.mark.parametrize("case", cases_on("saved_model"))
def test_golden_cases_with_and_without_padding(case):
    compute = flat_graph(case)
    assert_honours_the_signature(compute, case, ["bulk"], [NONE, OF_LAMMPS])
    assert_honours_the_signature(compute, case, structures(case).keys() - {"bulk"}, [OF_ASE])


@pytest.mark.framework
def test_bonds_may_be_absent_or_in_any_order():
    compute = flat_graph("2layer_latest")
    assert_honours_the_signature(compute, "2layer_latest", ["atom"], [NONE])
    data = signature_inputs(model("2layer_latest"), structures("2layer_latest")["bulk"])
    order = np.random.default_rng(0).permutation(len(data["ind_i"]))
    shuffled = {k: x[order] if x.shape[:1] == order.shape else x for k, x in data.items()}
    assert_close(compute(shuffled)["z_pair_f"], compute(data)["z_pair_f"].numpy()[order], 1e-12)


@pytest.mark.framework
def test_our_export(tmp_path, caplog):
    folder = tmp_path / "saved model"
    (folder / "variables").mkdir(parents=True)
    for name in ("saved_model.pb", "variables/stale", "notes.txt"):
        (folder / name).write_text("of an earlier export")
    export_saved_model(model(CASE), folder)
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "notes.txt").exists() and not (folder / "variables/stale").exists()
    assert yaml.safe_load((folder / "metadata.yaml").read_text()) == {
        "chemical_symbols": list(model(CASE).elements),
        "cutoff": model(CASE).cutoff,
        "cutoff_matrix": model(CASE).lowered.program.cutoffs.tolist(),
    }

    loaded = TensorPotential.load_model(folder)
    assert_honours_the_signature(loaded.compute, CASE, ["cluster"], [OF_LAMMPS])
    data = signature_inputs(model(CASE), structures(CASE)["cluster"], *OF_LAMMPS)
    assert loaded.signatures["compute"].structured_input_signature[1].keys() == data.keys()
    (energies,) = loaded.signatures["compute_energy"](**data).values()
    assert_close(energies, loaded.compute(data)["atomic_energy"], 1e-12)

    script = "import sys, tensorpotential.calculator as c; c.TPCalculator(sys.argv[1]);"
    done = run_python("-c", script + "assert 'tensorflow' not in sys.modules", folder)
    assert (done.returncode, done.stderr) == (0, "")
    for path in (folder, folder / "model.yaml", folder / "saved_model.pb", tmp_path / folder.name):
        assert_reproduces(TPCalculator(path), CASE, 1e-6)

    replace_text(folder / "model.yaml", "avg_n_neigh: ", "avg_n_neigh: 1")
    with pytest.raises(ModelError, match="gives other numbers"):
        load_model(folder)


@pytest.mark.parametrize("op", ["WriteFile", "SaveV2", "EagerPyFunc"])
@pytest.mark.framework
def test_a_graph_that_does_more_than_compute_is_refused(tmp_path, op):
    import tensorflow as tf

    target = str(tmp_path / "written")
    effects = {
        "WriteFile": lambda x: tf.io.write_file(target, "text"),
        "SaveV2": lambda x: tf.raw_ops.SaveV2(
            prefix=target, tensor_names=["x"], shape_and_slices=[""], tensors=[x]
        ),
        "EagerPyFunc": lambda x: tf.py_function(print, [x], []),
    }
    root = tf.Module()
    root.compute = tf.function(
        lambda x: (effects[op](x), x)[1], input_signature=[tf.TensorSpec([])], autograph=False
    )
    tf.saved_model.save(root, str(tmp_path / "model"))
    with pytest.raises(ModelError, match=f"has the operation {op}"):
        TensorPotential.load_model(tmp_path / "model")


def test_exports_of_every_version_open():
    calc = TPCalculator(ROOT / "tests" / "formats" / "saved_model.v1", backend="native")
    assert_reproduces(calc, "fs_shifted", 1e-6)


def test_an_export_replaces_nothing_else(tmp_path):
    (tmp_path / "results.txt").write_text("precious")
    before = contents(tmp_path)
    for target in (tmp_path, tmp_path / "results.txt"):
        with pytest.raises(OptionError, match="exists and is not a SavedModel"):
            export_saved_model(model("fs"), target)
    assert contents(tmp_path) == before


@pytest.fixture
def foreign(tmp_path):
    """A SavedModel of upstream GRACE, without its model.yaml."""
    folder = tmp_path / "seed" / "final_model"
    return shutil.copytree(
        CASES / "saved_model" / "saved_model", folder, copy_function=shutil.copyfile
    )


@pytest.mark.framework
def test_an_export_without_a_description_runs_its_own_graph(foreign, caplog):
    (foreign / "metadata.yaml").unlink()
    calc = TPCalculator(foreign)
    assert sum("Put its own model.yaml into the folder" in m for m in caplog.messages) == 1
    assert_reproduces(calc, "saved_model", bound("saved_model"))
    assert sum("Compiling" in message for message in caplog.messages) <= 2
    assert pickle.loads(pickle.dumps(calc)).element_map == {"Si": 0, "C": 1}
    for refused in (lambda: load_model(foreign), lambda: TPCalculator(foreign, backend="native")):
        with pytest.raises(ModelError, match=r"no model\.yaml lies in or beside it.*seed/1"):
            refused()


@pytest.mark.framework
def test_a_description_is_checked_once_and_by_content(foreign, caplog):
    def checks():
        return sum("Checking once" in message for message in caplog.messages)

    shutil.copyfile(CASES / "saved_model" / "model.yaml", foreign.parent / "model.yaml")
    assert_reproduces(TPCalculator(foreign, backend="native"), "saved_model", 1e-6)
    moved = foreign.parent.rename(foreign.parent.with_name("moved"))
    assert load_model(moved / foreign.name).elements == load_model(moved).elements
    assert checks() == 1

    replace_text(moved / "model.yaml", "avg_n_neigh: ", "avg_n_neigh: 1")
    for _ in range(2):
        with pytest.raises(ModelError, match="gives other numbers"):
            load_model(moved / foreign.name)
    assert checks() == 2
    shutil.copyfile(CASES / "fs" / "model.yaml", moved / "model.yaml")
    with pytest.raises(ModelError, match="does not fit it"):
        load_model(moved / foreign.name)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index", "metadata.yaml"])
@pytest.mark.framework
def test_a_damaged_export(foreign, name):
    (foreign / name).write_bytes((foreign / name).read_bytes()[:20])
    with pytest.raises(ModelError, match="final_model"):
        TPCalculator(foreign)


@pytest.mark.parametrize(
    "path", ["alli_2layer/saved_model", "alli_fs/final_model", "alli_fs/saved_model.yaml"]
)
@pytest.mark.framework
def test_the_tutorials_exports_run_natively(path):
    export = borrowed(f"public-files/tutorial/{path}")
    atoms, calc = (
        ase.io.read(export.parent / "expected.extxyz"),
        TPCalculator(export, backend="native"),
    )
    assert_close(calc.get_potential_energy(atoms) / 16, atoms.get_potential_energy() / 16, 1e-6)
    assert_close(calc.get_forces(atoms), atoms.get_forces(), 1e-6)
