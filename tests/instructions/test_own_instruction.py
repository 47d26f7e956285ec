"""The manual's new instruction is one class, and runs everywhere with no other change."""

import gc
import os
from dataclasses import replace

import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_forces
from support import ROOT, assert_close, random_crystal, results, run_python
from support.lammps import Lammps, needs_lammps, upright
from support.manual import blocks

from tensorpotential import Model, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import grace_utils
from tensorpotential.errors import ModelError
from tensorpotential.instructions.custom import (
    Instruction,
    Ref,
    add,
    dot,
    function,
    matmul,
    multiply,
)

pytestmark = pytest.mark.framework  # the manual's example exports to ONNX

KEYS = ("energies", "forces", "stress")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the manual's example has run, in this process. Its class lives as long."""
    folder, before, names = tmp_path_factory.mktemp("own"), os.getcwd(), {"__name__": "manual"}
    os.chdir(folder)
    try:
        for _, _, code in blocks(ROOT / "docs" / "instructions.md"):
            exec(code, names)
    finally:
        os.chdir(before)
    yield folder
    names.clear()
    gc.collect()


@pytest.fixture(scope="module")
def atoms():
    return upright(random_crystal(np.random.default_rng(0), ["Al", "Li"], (4, 2, 2)))


@pytest.fixture(scope="module")
def expected(folder, atoms):
    return results(TPCalculator(folder / "mine", backend="numpy"), atoms)


def assert_as_expected(found, expected, tolerance):
    for key in KEYS:
        assert_close(found[key], expected[key], tolerance, key)


def test_it_computes_its_formula_and_gets_its_forces(folder, atoms, expected):
    model = load_model(folder / "mine")
    assert model.weights["gated/w"].shape == (2, 8, 8)
    ungated = dict(model.instructions)
    del ungated["gated"]
    readout = ungated.pop("LinMLPOut2ScalarTarget").model_copy(update={"origin": ("rho",)})
    weights = {name: x for name, x in model.weights.items() if name != "gated/w"}
    weights["rho/reducing_A"], weights["rho/reducing_AA"] = (
        weights[f"rho/reducing_{name}"] / 2 for name in ("A", "AA")
    )
    halved = TPCalculator(Model([*ungated.values(), readout], weights), exact=True)
    at_zero = TPCalculator(model.with_weights({"gated/w": np.zeros((2, 8, 8))}), exact=True)
    assert_as_expected(results(at_zero, atoms), results(halved, atoms), 1e-12)  # sigmoid(0) = ½
    assert np.abs(at_zero.get_forces(atoms) - expected["forces"]).max() > 1e-4

    atoms = atoms.copy()
    atoms.calc = TPCalculator(model, exact=True)
    assert_close(calculate_numerical_forces(atoms, 1e-4, [0, 1]), expected["forces"][:2], 1e-7)


@pytest.mark.parametrize("backend", ["native", "tensorflow", "jax", "torch"])
def test_on_an_executor(backend, folder, atoms, expected):
    calc = TPCalculator(folder / "mine", backend=backend, exact=True)
    assert_as_expected(results(calc, atoms), expected, 1e-9)


def test_in_onnx(folder, atoms, expected):
    assert_as_expected(results(TPCalculator(folder / "mine.onnx"), atoms), expected, 1e-9)


@needs_lammps
@pytest.mark.parametrize("ranks", [1, 2])
def test_in_lammps(ranks, plugin, folder, atoms, expected):
    lammps = Lammps(plugin, folder)
    script = lammps.box(atoms, ["Al", "Li"]) + "pair_style grace\npair_coeff * * mine.grace Al Li\n"
    assert_as_expected(lammps.observe(script, atoms, ranks), expected, 1e-6)


def test_cast_and_reduced(folder, atoms, expected):
    model = load_model(folder / "mine").reduce_elements(["Li", "Al"]).cast("float32")
    assert_as_expected(results(TPCalculator(model), atoms), expected, 2e-4)


def test_a_process_without_the_class_runs_only_the_exports(folder):
    summary = [ROOT / "bin" / "grace_utils", "-p"]
    assert run_python(*summary, folder / "mine.grace", "summary").returncode == 0
    assert (
        "a class of your own, import it" in run_python(*summary, folder / "mine", "summary").stderr
    )
    assert grace_utils.main(["-p", str(folder / "mine"), "summary"]) == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, ctx: function(x, "sigmod"), "Did you mean 'sigmoid'"),
        (lambda x, ctx: matmul(x, ctx.weight("w", (3, 8))), r"matmul got atom\[1, 8\] and weight"),
        (lambda x, ctx: matmul(x, ctx.weight("w", (3, 8, 8), per_element=True)), "2 elements"),
        (lambda x, ctx: matmul(x, ctx.weight("w", (2, 8, 8))), "per_element"),
        (lambda x, ctx: x, "must return a value"),
        (lambda x, ctx: add(x, dot(x, x)), "terms of one shape"),
        (lambda x, ctx: multiply(x, ctx.weight("w", (1, 8))), "multiply got"),
        (lambda x, ctx: dot(x, ctx.feature("A").node), "two features of one shape"),
    ],
)
def test_a_mistake_in_lower_is_named(mistake, message, folder):
    class Mistaken(Instruction):
        input: Ref

        def lower(self, ctx):
            value = ctx.feature(self.input)
            node = mistake(value.node, ctx)
            return node if node is value.node else replace(value, node=node)

    instructions = dict(load_model(folder / "mine").instructions)
    instructions["gated"] = Mistaken(name="gated", input="rho")
    with pytest.raises(ModelError, match=f"instruction 'gated' .*{message}"):
        Model(instructions)
