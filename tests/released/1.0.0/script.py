"""A user's program for release 1.0.0. Run it in an empty folder, with the path of tests/."""

import copy
import pickle
import shutil
import sys
from pathlib import Path

import ase.io
import jax
import numpy as np
import torch
from numpy.testing import assert_allclose

import tensorpotential
from tensorpotential import Model, TensorPotential, TPModel, errors, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator, grace_fm, predict_structures
from tensorpotential.calculator.foundation_models import (
    FOUNDATION_CHECKPOINTS_CACHE_DIR,
    MODELS_NAME_LIST,
    GRACEModels,
    get_or_download_checkpoint,
)
from tensorpotential.cli import grace_uq, grace_utils, gracemaker
from tensorpotential.instructions.base import load_instructions, save_instructions_dict
from tensorpotential.jax import Potential as JaxPotential
from tensorpotential.potentials import get_preset, get_preset_settings
from tensorpotential.torch import Potential as TorchPotential
from tensorpotential.torch import to_tensors
from tensorpotential.tpmodel import ExtractBasisFunctions
from tensorpotential.uq.factories import get_gmm_uq_calculator
from tensorpotential.utils import convert_model_reduce_elements, load_metrics

TESTS = Path(sys.argv[1])


def golden(case):
    folder = TESTS / "cases" / case
    cells = ase.io.read(folder / "structures.extxyz", ":")
    expected = np.load(folder / "expected.npz")
    keys = ("energy", "forces", "stress")
    atoms = next(x for x in cells if x.info["name"] == "bulk")
    return folder, atoms, {key: expected[f"bulk/{key}"] for key in keys}


def close(found, wanted, tolerance=1e-6):
    assert_allclose(found, wanted, rtol=0, atol=tolerance * max(1, np.abs(wanted).max()))


def check(calc, atoms, expected, tolerance=1e-6):
    atoms = atoms.copy()
    atoms.calc = calc
    close(atoms.get_potential_energy(), expected["energy"], tolerance)
    close(atoms.get_potential_energies().sum(), expected["energy"], tolerance)
    close(atoms.get_forces(), expected["forces"], tolerance)
    close(atoms.get_stress(), expected["stress"], tolerance)


def raises(kind, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        assert isinstance(error, errors.TensorPotentialError)
    else:
        raise AssertionError(f"no {kind.__name__}")


def calculators():
    folder, atoms, expected = golden("linear")
    calc = TPCalculator(folder, extra_properties=["atomic_energy"], pad_atoms_number=10, threads=1)
    for same in (calc, copy.deepcopy(calc), pickle.loads(pickle.dumps(calc))):
        check(same, atoms, expected)
    assert (calc.cutoff, calc.element_map, calc.cutoff_dict) == (5.2, {"Mo": 0, "Nb": 1}, None)
    assert calc.results["atomic_energy"].shape == (len(atoms), 1)
    given = dict(checkpoint=folder / "checkpoint", exact=True, backend="numpy")
    check(TPCalculator(folder / "model.yaml", **given), atoms, expected, 1e-9)
    check(TPCalculator(folder, precision="float32"), atoms, expected, 2e-4)

    ensemble = TPCalculator([folder, load_model(folder)])
    check(ensemble, atoms, expected)
    close(ensemble.results["forces_std"], 0 * expected["forces"])
    found = predict_structures([atoms, atoms * (2, 1, 1)], calc, properties=("energy", "stress"))
    close(found["energy"], [expected["energy"], 2 * expected["energy"]])
    hessian = calc.get_hessian(atoms, indices=[0])
    assert hessian.shape == (3, 3 * len(atoms)) and hessian.any()
    close(hessian.reshape(3, -1, 3).sum(axis=1), np.zeros((3, 3)))

    raises(errors.MissingFileError, TPCalculator, "nowhere")
    raises(errors.OptionError, TPCalculator, folder, backend="abacus")
    raises(errors.StructureError, calc.get_forces, ase.Atoms("Pt"))
    raises(RuntimeError, TPCalculator(folder, min_dist=4.0).get_forces, atoms)


def models():
    folder, atoms, expected = golden("linear")
    model = load_model(folder)
    assert (tuple(model.elements), model.cutoff, model.dtype) == (("Mo", "Nb"), 5.2, "float64")
    check(TPCalculator(Model(model.instructions, model.weights)), atoms, expected)
    check(TPCalculator(model.reduce_elements(["Nb", "Mo"]).cast("float32")), atoms, expected, 2e-4)
    save_runtime_file(model.with_weights({}), "linear.grace", exact=True)
    check(TPCalculator("linear.grace"), atoms, expected, 1e-9)

    small = get_preset_settings("FS")["small"]
    fresh = Model(get_preset("FS")({"Mo": 0, "Nb": 1}, **small).get_instructions(), seed=3)
    assert TPCalculator(fresh).get_forces(atoms).any()


def the_references_classes():
    folder, atoms, expected = golden("fs")
    instructions = load_instructions(folder / "model.yaml")
    potential = TensorPotential(instructions, model_compute_function=ExtractBasisFunctions())
    potential.load_checkpoint(checkpoint_name=str(folder / "checkpoint"), expect_partial=True)
    calc = TPCalculator(potential.model, extra_properties=["1L_basis"])
    check(calc, atoms, expected)
    assert len(calc.results["1L_basis"]) == len(atoms)
    assert "Total Trainable Params" in TPModel(instructions).summary(verbose=0)

    save_instructions_dict("copy/model.yaml", instructions)
    potential.save_checkpoint(checkpoint_name="copy/checkpoint")
    potential.export_to_yaml(exact_filename="FS_model.yaml")
    names = "copy/model.yaml", "copy/checkpoint", "turned/model.yaml", "turned/checkpoint"
    convert_model_reduce_elements(list(calc.element_map)[::-1], *names)
    for path in ("copy", "turned", "FS_model.yaml"):
        check(TPCalculator(path), atoms, expected)
    metrics = load_metrics(TESTS / "formats/fit.v1/expected/test_metrics.yaml")
    assert metrics["epoch"].is_monotonic_increasing and (metrics["rmse/f_comp"] > 0).all()


def foundation_models():
    folder, atoms, expected = golden("linear")
    name = GRACEModels.GRACE_2L_OAM
    assert name == "GRACE-2L-OAM" and name in MODELS_NAME_LIST
    cached = shutil.copytree(folder, Path(FOUNDATION_CHECKPOINTS_CACHE_DIR, "ours"))
    check(grace_fm(model="ours", pad_neighbors_fraction=0.1), atoms, expected)
    assert Path(get_or_download_checkpoint("ours")) == cached


def grades():
    folder, data = TESTS / "cases/fs", TESTS / "grades/fs"
    files = folder / "model.yaml", folder / "checkpoint", data / "gmm_artifacts.npz"
    calc, pool = get_gmm_uq_calculator(*files), ase.io.read(data / "pool.extxyz.gz", ":")
    found = np.array([calc.get_property("gamma", atoms) for atoms in pool])
    assert_allclose(found, np.load(data / "expected.npz")["gamma"], rtol=1e-4)
    calc.disable_uq()
    calc.get_forces(pool[0])
    assert "gamma" not in calc.results


def frameworks():
    folder, atoms, expected = golden("linear")
    jax.config.update("jax_enable_x64", True)
    potential = JaxPotential(folder)
    arguments = potential.weights, atoms.positions, atoms.cell.array, potential.neighbors(atoms)
    close(jax.jit(potential.evaluate)(*arguments)["forces"], expected["forces"], 1e-9)
    check(TPCalculator(potential.to_model(potential.weights)), atoms, expected)

    module = TorchPotential(folder)
    with torch.no_grad():
        found = module(**to_tensors([atoms]))
    close(found["energy"][0].item(), expected["energy"], 1e-9)
    close(found["forces"].numpy(), expected["forces"], 1e-9)
    check(TPCalculator(module.to_model()), atoms, expected)


def commands():
    folder, atoms, expected = golden("fs")
    train = str(TESTS / "grades/fs/train.extxyz.gz")
    assert grace_uq.main(["activeset", "-d", train, "-o", "set.asi", str(folder)]) == 0
    export = "export --format native -n fs.grace --active-set set.asi".split()
    assert grace_utils.main(["-p", str(folder), *export]) == 0
    calc = TPCalculator("fs.grace")
    check(calc, atoms, expected)
    assert calc.get_property("gamma", ase.io.read(train, 0)).max() < 1.1
    assert grace_utils.main(["-p", "nowhere", "summary"]) == 1
    toy = str(TESTS / "fits/toy/input.yaml")
    assert gracemaker.main([toy, "--check", "--set", "fit.maxiter=3"]) == 0
    assert gracemaker.main([toy, "--check", "--set", "fit.maxitre=3"]) == 1


assert int(tensorpotential.__version__.split(".")[0]) >= 1
for part in calculators, models, the_references_classes, foundation_models, grades, frameworks:
    part()
commands()
print("All is as in 1.0.0")
