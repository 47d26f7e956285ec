"""The fast paths of the CPU engine, each against its plain twin."""

import numpy as np
import pytest
from ase import Atoms
from support import (
    ROOT,
    assert_close,
    assert_same_results,
    model,
    mostly_slow,
    random_crystal,
    results,
    run_python,
    structures,
)

from tensorpotential import Model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError
from tensorpotential.potentials import get_preset, get_preset_settings

TOLERANCES = {"float64": 1e-9, "float32": 2e-5}


@pytest.fixture
def twins(monkeypatch):
    """Makes a calculator with the shortcuts, and one without."""

    def make(source, **options):
        made = []
        for setting in "01":
            monkeypatch.setenv("GRACE_PLAIN", setting)
            made.append(TPCalculator(source, backend="native", **options))
        return made

    return make


def crystal(source, cells=(2, 2, 2), spacing=2.5):
    return random_crystal(np.random.default_rng(0), source.elements, cells, spacing)


def assert_agree(fast, plain, atoms, tolerance):
    """Return whether any bit differs, which shows that a shortcut was taken."""
    found, expected = results(fast, atoms), results(plain, atoms)
    assert_same_results(found, expected, tolerance)
    return (found["forces"] != expected["forces"]).any()


CASES = ["linear", "fs_shifted", "named_cutoffs", "sparse_list", "pair_cutoffs_zbl", "2layer_v1_24"]


@pytest.mark.parametrize("case", mostly_slow(CASES))
@pytest.mark.parametrize("precision", TOLERANCES)
def test_fused_densities(case, precision, instruction_set, twins):
    fast, plain = twins(model(case), precision=precision)
    dense = crystal(model(case), spacing=1.55)  # an atom's bonds take several chunks
    cells = [*structures(case).values(), dense]
    assert sum(assert_agree(fast, plain, atoms, TOLERANCES[precision]) for atoms in cells)


@pytest.mark.parametrize("lmax", [1, 2, 6, 7])  # the last is beyond the fused kernel
def test_every_degree(lmax, twins):
    settings = get_preset_settings("FS")["small"] | {
        "lmax": [lmax, lmax, 1],
        "n_rad_max": [3, 3, 3],
    }
    settings["max_order"] = 3
    source = Model(get_preset("FS")({"Mo": 0}, **settings))
    assert assert_agree(*twins(source), crystal(source), 1e-9) or lmax == 7


@pytest.mark.filterwarnings("ignore:.*apart")
@pytest.mark.parametrize("case", ["fs", "pair_cutoffs_zbl"])
def test_bonds_of_every_length(case, twins):
    """They pass the ends of the core repulsion, and the length at which fusing stops."""
    fast, plain = twins(model(case))
    elements = model(case).elements
    for k, length in enumerate([0.002, 0.05, *np.arange(0.3, 3.5, 0.04)]):
        pair = [elements[k % 3], elements[k // 3 % 3], elements[0]]
        atoms = Atoms(pair, [[0, 0, 0], length * np.array([0.36, 0.48, 0.8]), [3.4, -1, 0]])
        assert_agree(fast, plain, atoms, 1e-8)


@pytest.mark.slow
def test_a_norm_that_magnifies_the_last_neighbour(twins):
    source = model("omat_2layer_large")
    fast, plain = twins(source)
    for gap in (0.3, 0.03, 0.004):
        atoms = Atoms(source.elements[:2], [[0, 0, 0], [0, 0.6, 0.8]])
        atoms.positions *= fast.cutoff - gap
        assert_agree(fast, plain, atoms, 1e-8)


@pytest.mark.slow
def test_what_is_skipped_or_stored_does_not_run(monkeypatch):
    script = """
import gc, sys
from ase.build import bulk
from tensorpotential.calculator import TPCalculator
for path, symbol in [("examples/nbmotaw", "Mo"), ("tests/cases/2layer_latest", "Al")]:
    TPCalculator(path).get_forces(bulk(symbol))
    gc.collect()
    print("next", file=sys.stderr)
"""
    monkeypatch.setenv("GRACE_PROFILE", "1")
    profiles = {}
    for setting in "01":
        monkeypatch.setenv("GRACE_PLAIN", setting)
        profiles[setting] = run_python("-c", script, cwd=ROOT).stderr.split("next")
    (with_core, two_layers, _), (plain_core, plain_layers, _) = profiles.values()
    assert "bonds: Function" in plain_core and "bonds: Function" not in with_core
    assert two_layers.count("Store") > plain_layers.count("Store")


@pytest.mark.parametrize("case", mostly_slow(["fs_shifted", "2layer_v1_24"]))
def test_the_bits_do_not_depend_on_the_number_of_threads(case):
    atoms, found = crystal(model(case), (7, 6, 5)), []
    atoms.set_velocities(np.random.default_rng(0).normal(size=(len(atoms), 3)))
    for threads in (1, 2, 7, 7):
        calc = TPCalculator(model(case), backend="native", precision="float32", threads=threads)
        found.append(results(calc, atoms) | {"flux": calc.get_heat_flux(atoms).total})
    for other in found[1:]:
        assert_same_results(other, found[0], 0)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["amx_emulated", "amx"])
def test_products_with_split_operands(unit, monkeypatch):
    settings = get_preset_settings("GRACE_1LAYER_latest")["small"]
    settings |= {"lmax": 2, "n_rad_max": 42, "prod_func_n_max": 72, "avg_n_neigh": 50.0}
    source = Model(
        get_preset("GRACE_1LAYER_latest")({"Mo": 0, "W": 1}, **settings), dtype="float32"
    )
    atoms = crystal(source, (4, 3, 3))
    expected = TPCalculator(source, backend="native").get_forces(atoms)
    monkeypatch.setenv("GRACE_SIMD", unit)
    try:
        found = TPCalculator(source, backend="native").get_forces(atoms)
    except OptionError as error:
        assert unit == "amx"
        pytest.skip(str(error))
    assert (found != expected).any()
    scale = np.abs(expected).max()
    assert_close(found / scale, expected / scale, 5e-5)
