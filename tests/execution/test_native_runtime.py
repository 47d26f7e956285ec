"""The native runtime against its plain twin, on graphs and sizes that no golden case has."""

import ctypes
import gc
import re

import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    MO_FS,
    assert_close,
    assert_same_results,
    calculator,
    model,
    random_crystal,
    results,
    structure_of,
)

from tensorpotential import Model, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.native.library import load_library
from tensorpotential.execution.numpy_executor import NumpyExecutor
from tensorpotential.execution.structure import Structure
from tensorpotential.model.formats.runtime_file import encode
from tensorpotential.potentials import get_preset
from tensorpotential.program import build as b
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import ENERGY, for_inference
from tensorpotential.program.primitives import Table

SEEDS = st.integers(0, 2**32 - 1)


def assert_twins_agree(energy, precision, tolerance):
    program = Program({ENERGY: b.cast(energy, True)}, ("H", "He"), np.full((2, 2), 3.5))
    program = for_inference(program, {})
    atoms = random_crystal(np.random.default_rng(0), program.elements, (3, 3, 3), spacing=2.0)
    inputs = (
        Structure(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc),
        atoms.numbers - 1,
    )
    native = NativeExecutor(encode(program, precision), precision, threads=2)
    fast = native.compute(*inputs, Detail.GRADIENT)
    plain = NumpyExecutor(program, "float64").compute(*inputs, Detail.GRADIENT)
    unit = min(np.abs(plain.energies).max(), 1)  # small numbers must agree in as many digits
    assert unit > 0
    assert_close(fast.energies / unit, plain.energies / unit, tolerance)
    assert_close(fast.gradient.forces / unit, plain.gradient.forces / unit, tolerance)
    assert_close(fast.gradient.atom_virials / unit, plain.gradient.atom_virials / unit, tolerance)
    assert np.array_equal(native.compute(*inputs, Detail.ENERGY).energies, fast.energies)


def geometry():
    vectors = b.bond_vectors()
    r = b.power(b.dot(vectors, vectors), 0.5)
    return r, b.multiply(vectors, b.power(r, -1))


@pytest.mark.parametrize("precision, tolerance", [("float64", 1e-12), ("float32", 2e-5)])
def test_every_function(instruction_set, precision, tolerance):
    r = b.cast(geometry()[0], double=False)
    one = b.filled(1, "bond", (1, 1), double=False)
    wide = [("tanh", 0), ("sigmoid", 0), ("step", 0), ("sign", 0), ("clamp", 0)]
    narrow = [("exp", 0), ("sin", 0), ("cos", 0), *(("power", a) for a in (2, 7, -1, -2.5, 0.75))]
    for kind, a in wide + narrow:
        factors = [-300, -3, -1e-4, 1e-4, 0.2, 2, 300] if (kind, a) in wide else [0.3, 0.4, 0.5]
        y = b.function(b.matmul(r, b.constant([factors])), kind, a)
        total = b.aggregate(y, one, b.constant(np.ones((2, 1, len(factors)))), [(0, 0, 0)])
        assert_twins_agree(b.dot(total, total, 1e-2), precision, tolerance)


@pytest.mark.parametrize("width", [1, 2, 7, 16, 17, 24, 40, 49, 128])
@pytest.mark.parametrize("precision, tolerance", [("float64", 1e-11), ("float32", 1e-4)])
def test_random_graphs(instruction_set, width, precision, tolerance):
    """Arbitrary sparse tables, and aggregates of which only some operands have an adjoint."""
    rng = np.random.default_rng(width)

    def weights(*shape):
        return b.constant(rng.normal(size=shape) / np.sqrt(shape[-2]))

    def table(*limits):
        return Table(rng.integers(0, limits, (14, len(limits))), rng.normal(size=14) / 2)

    r, u = geometry()
    y = b.harmonics(u, 6)
    radial = b.linear(b.cast(r, False), weights(1, 3, 1, width), table(3, 1, 3), 3)
    radial = b.function(radial, "tanh")
    fixed_radial = b.lookup(weights(4, 3, width), "pair", "bond")
    fixed_angular = b.lookup(weights(2, 49, 1), "neighbor", "bond")
    rows = [*rng.integers(0, (3, 49, 2), (5, 3)), *((1, m, 1) for m in range(36, 49))]

    x = b.aggregate(radial, y, weights(2, 2, width), rows)
    for operands in [(fixed_radial, y), (radial, fixed_angular), (fixed_radial, fixed_angular)]:
        x = b.function(b.linear(x, weights(2, 4, width, width), table(5, 18, 4), 5), "tanh")
        x = b.add(b.couple(x, x, table(2, 5, 5), 2), b.mix(x, table(2, 5), 2))
        x = b.affine(b.aggregate(*operands, x, rows), 0.2)
    assert_twins_agree(b.dot(x, x), precision, tolerance)


@pytest.mark.parametrize("preset", ["FS", "GRACE_1LAYER_latest", "GRACE_2LAYER_latest"])
def test_full_width_presets(preset):
    instructions = get_preset(preset)({"Mo": 0, "W": 1}, avg_n_neigh=40.0)
    rng = np.random.default_rng(0)
    weights = Model(instructions).weights.items()
    full = Model(instructions, {k: w if w.any() else rng.normal(size=w.shape) for k, w in weights})
    atoms = random_crystal(rng, full.elements, (3, 3, 2))
    plain = results(TPCalculator(full, backend="numpy"), atoms)
    assert_same_results(results(TPCalculator(full, backend="native"), atoms), plain, 1e-6)


@pytest.mark.parametrize("case", ["fs", "2layer_latest", "3layer"])
def test_threads_and_blocks_change_nothing_but_rounding(case):
    atoms = random_crystal(np.random.default_rng(1), model(case).elements, (5, 4, 3), spacing=2.8)
    plain = results(calculator(case, backend="numpy"), atoms)
    for threads in (1, 2, 7):
        assert_same_results(
            results(calculator(case, exact=True, threads=threads), atoms), plain, 1e-10
        )


def test_a_one_angstrom_cell():
    atoms = Atoms(model("2layer_latest").elements[:1], cell=np.eye(3) + 0.01, pbc=True)
    fast = results(calculator("2layer_latest", exact=True), atoms)
    plain = results(calculator("2layer_latest", backend="numpy"), atoms)
    for key in ("energy", "stress"):
        assert_close(fast[key], plain[key], 1e-9)


def test_the_same_structure_gives_the_same_bits_whatever_came_before():
    """Small moves, strains and jumps: some reuse the neighbour list, and some must not."""
    rng = np.random.default_rng(0)
    atoms = random_crystal(rng, model("2layer_latest").elements, (6, 5, 5), spacing=2.9)
    running, fresh = (TPCalculator(model("2layer_latest"), threads=3) for _ in range(2))
    for step in range(40):
        atoms.positions += rng.normal(0, 0.025, atoms.positions.shape)
        if step > 15:
            strain = np.eye(3) * 0.993 + rng.normal(0, 0.003, (3, 3))
            atoms.set_cell(atoms.cell[:] @ strain, scale_atoms=step % 5 > 0)
        if step % 17 == 16:
            atoms.wrap()
            atoms.pbc[2] ^= True
        fresh.calculate(atoms[:1])
        assert_same_results(results(running, atoms), results(fresh, atoms), 0)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@settings(max_examples=40)
@given(seed=SEEDS, pbc=st.tuples(*[st.booleans()] * 3))
def test_bonds_are_those_that_ase_finds(backend, seed, pbc):
    rng = np.random.default_rng(seed)
    calc = calculator("pair_cutoffs_zbl", backend=backend)
    atoms = random_crystal(rng, calc.element_map, rng.integers(1, 4, 3), pbc=pbc)
    expected = neighbor_list("ijD", atoms, calc.cutoff_dict)

    # The same crystal in a skewed cell, with atoms far outside it and junk along the other axes.
    periodic = np.outer(pbc, pbc)
    cell = (np.eye(3) + np.tril(rng.integers(-30, 30, (3, 3)), -1) * periodic) @ atoms.cell[:]
    atoms.positions += (rng.integers(-20, 20, (len(atoms), 3)) * pbc) @ atoms.cell[:]
    atoms.cell = np.where(
        np.array(pbc)[:, None], cell, rng.integers(0, 2) * rng.normal(size=(3, 3))
    )
    calc.calculate(atoms)
    found = [calc.outputs[0][key] for key in ("ind_i", "ind_j", "bond_vector")]

    def in_order(i, j, vectors):
        return np.column_stack([i, j, vectors])[np.lexsort([vectors @ [1, 0.37, 0.11], j, i])]

    assert_close(in_order(*found), in_order(*expected), 1e-9)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_an_atom_that_has_flown_away(backend):
    calc = calculator("fs", backend=backend)
    cluster = random_crystal(np.random.default_rng(0), calc.element_map, (3, 3, 3), pbc=False)
    stray = Atoms(cluster.symbols[:1], [[3e8, -2e8, 1e7]])
    together, apart = results(calc, cluster + stray), results(calc, cluster)
    assert_close(together["forces"][:-1], apart["forces"], 1e-12)
    assert together["energy"] == pytest.approx(apart["energy"] + results(calc, stray)["energy"])


def test_thread_count_follows_the_environment(monkeypatch):
    content = encode(
        for_inference(model("linear").lowered.program, model("linear").weights), "float64"
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert NativeExecutor(content, "float64").threads == 1
    assert NativeExecutor(content, "float64", threads=3).threads == 3


def test_the_profile_names_each_primitive(monkeypatch, capfd):
    atoms = random_crystal(np.random.default_rng(0), model("legacy_list").elements)
    for setting in ("0", "1"):
        monkeypatch.setenv("GRACE_PROFILE", setting)
        TPCalculator(model("legacy_list")).get_forces(atoms)
        gc.collect()
        lines = re.findall(r"grace profile: \d+\.\d+ s (\w+: \w+)", capfd.readouterr().err)
        assert bool(lines) == (setting == "1")
    assert {"atoms: Linear", "bonds: Spline", "bonds: Adjoints", "bonds: Search"} <= set(lines)


def test_a_struct_with_a_size_is_written_only_as_far_as_the_caller_has_it(tmp_path):
    class ShortBond(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_size_t),
            ("ends", ctypes.c_int32 * 2),
            ("length", ctypes.c_double),
            ("shortest_in_training", ctypes.c_double),
            ("of_a_later_version", ctypes.c_double),
        )

    save_runtime_file(load_model(MO_FS), tmp_path / "mo.grace", exact=True)
    executor = NativeExecutor((tmp_path / "mo.grace").read_bytes(), "float64")
    dimer = structure_of(Atoms("Mo2", [[0, 0, 0], [1, 0, 0]]))
    executor.compute(dimer, np.zeros(2, int), Detail.ENERGY)
    for size, is_whole in [(ShortBond.shortest_in_training.offset, False), (40, True)]:
        bond = ShortBond(size, shortest_in_training=-1, of_a_later_version=-1)
        with executor._workspace() as workspace:
            assert load_library().grace_get_short_bond(workspace.handle, ctypes.byref(bond))
        assert (bond.size, bond.length, bond.of_a_later_version) == (size, 1, -1)
        assert (bond.shortest_in_training > 1) == is_whole
