"""Every golden case on every executor. Nothing here is skipped for want of a framework."""

import numpy as np
import pytest
from ase import Atoms
from support import (
    CASE_NAMES,
    assert_close,
    assert_reproduces,
    bound,
    calculator,
    cases_on,
    converted_here,
    marks_on,
    model,
    mostly_slow,
    results,
    signature_inputs,
    structures,
)

from tensorpotential.calculator import TPCalculator

every_case = pytest.mark.parametrize("case", mostly_slow(CASE_NAMES))


def assert_honours_the_contract(calc, case, tolerance):
    assert_reproduces(calc, case, tolerance)
    elements = model(case).elements
    for first in range(0, len(elements), 16):  # more at once would need a compilation of their own
        some = elements[first : first + 16]
        apart = Atoms(some, np.outer(range(len(some)), [30, 0, 0]))
        found, expected = results(calc, apart), results(calculator(case, backend="numpy"), apart)
        assert_close(found["energies"], expected["energies"], tolerance)
        assert not found["forces"].any()
    assert results(calc, Atoms())["energy"] == 0


@every_case
@pytest.mark.parametrize("precision", [None, "float32"])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("torch", marks=pytest.mark.framework)])
def test_interpreted(case, backend, precision):
    calc = TPCalculator(model(case), backend=backend, precision=precision)
    assert_honours_the_contract(calc, case, bound(case, precision))


@every_case
def test_native(case, instruction_set):
    for precision in ("float64", "float32"):
        for exact in (True, False):
            calc = TPCalculator(model(case), backend="native", precision=precision, exact=exact)
            assert_honours_the_contract(calc, case, bound(case, precision, tables=not exact))


def neighbors_in(atoms, case):
    return np.bincount(signature_inputs(model(case), atoms)["ind_i"]).max(initial=0)


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        pytest.param(x, case, marks=marks_on(x, case))
        for x in ("tensorflow", "jax")
        for case in CASE_NAMES
    ],
)
def test_under_xla(case, backend):
    calc = TPCalculator(model(case), backend=backend)
    densest = max(structures(case).values(), key=lambda atoms: neighbors_in(atoms, case))
    calc.get_forces(densest)  # so that one compilation serves all
    assert_honours_the_contract(calc, case, bound(case))


@pytest.mark.parametrize("case", cases_on("onnx"))
def test_onnx(case, tmp_path):
    calc = TPCalculator(converted_here(model(case), tmp_path / "model.onnx"))
    assert_honours_the_contract(calc, case, bound(case))
