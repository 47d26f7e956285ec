"""Models against stored results of upstream GRACE, instruction by instruction and as a whole."""

import json

import ase.io
import numpy as np
import pytest
from support import (
    CASE_NAMES,
    CASES,
    MO_FS,
    ROOT,
    assert_close,
    borrowed,
    bound,
    case_info,
    model,
    results,
)

from tensorpotential.calculator import TPCalculator
from tensorpotential.program.interpreter import BondGraph, Interpreter

TRACED = [case for case in CASE_NAMES if (CASES / case / "trace.npz").exists()]


@pytest.mark.parametrize("case", CASE_NAMES)
def test_model_describes_itself(case):
    info = case_info(case)
    assert list(model(case).elements) == info["elements"]
    assert model(case).dtype == info["param_dtype"]
    assert model(case).cutoff == pytest.approx(info["cutoff"])


@pytest.mark.parametrize("case", TRACED)
def test_every_instruction_gives_its_traced_array(case):
    trace = np.load(CASES / case / "trace.npz")
    components = json.loads((CASES / case / "components.json").read_text())
    inputs = [trace[f"input/{key}"] for key in ("atomic_mu_i", "ind_i", "ind_j", "bond_vector")]
    interpreter = Interpreter(BondGraph(*inputs, len(model(case).elements)), model(case).weights)
    values = model(case).lowered.trace

    arrays = interpreter.run([value.node for value in values.values()])
    for (name, value), array in zip(values.items(), arrays, strict=True):
        if value.kind == "radial function":
            array = np.repeat(array, 2 * np.arange(array.shape[1]) + 1, axis=1)
        elif value.blocks and name in components:
            rows = {}
            for block in value.blocks:
                for m, row in enumerate(block.rows, -block.l):
                    rows.setdefault((block.l, m, block.parity, block.history), []).append(row)
            if array.shape[1] == 1:  # a pseudoscalar may share this row, and is then listed too
                assert {entry[0] for entry in components[name]} == {0}
            elif case not in ("legacy_list", "flat_dict"):  # their histories and order are older
                array = array[:, [rows[tuple(entry)].pop(0) for entry in components[name]]]
                assert not any(rows.values()), name
            elif not any(block.history for block in value.blocks):
                array = array[:, [rows[tuple(entry)].pop(0) for entry in components[name]]]
        expected = trace[f"output/{name}"]
        array = np.swapaxes(array, 1, -1)
        if expected.size == 1:
            expected = np.broadcast_to(expected, array.shape)
        assert_close(array.reshape(expected.shape), expected, bound(case), name)


def assert_matches_frame(calc, path, tolerance):
    atoms = ase.io.read(path)
    found = results(calc, atoms)
    assert_close(found["energy"] / len(atoms), atoms.get_potential_energy() / len(atoms), tolerance)
    assert_close(found["forces"], atoms.get_forces(), tolerance)
    assert_close(found["stress"], atoms.get_stress(), tolerance)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_embedded_model(backend):
    for folder in (MO_FS, ROOT / "examples" / "mo_fs"):
        assert_matches_frame(
            TPCalculator(folder, backend=backend), folder / "expected.extxyz", 2e-4
        )


@pytest.mark.parametrize(
    "name, export", [("alli_2layer", "saved_model"), ("alli_fs", "final_model")]
)
@pytest.mark.slow
def test_models_that_the_grace_authors_trained(name, export):
    folder = borrowed(f"public-files/tutorial/{name}")
    calc = TPCalculator(folder / "model.yaml", checkpoint=folder / export / "variables/variables")
    assert_matches_frame(calc, folder / "expected.extxyz", 1e-6)
