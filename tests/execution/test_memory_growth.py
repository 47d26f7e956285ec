"""Long runs keep their size. The allocators count every byte, so short runs can show that."""

import ctypes
import gc
import sys

import numpy as np
import pytest
from ase import units
from ase.md.verlet import VelocityVerlet
from support import model, random_crystal

from tensorpotential import save_runtime_file
from tensorpotential.calculator import TPCalculator

LIBC = ctypes.CDLL(None)
CASE = "2layer_latest"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="needs glibc 2.33"),
]


class MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in "a b c d mapped f g used i j".split())


def bytes_in_use():
    """In C++, NumPy and Python, whose small objects take at least 16 bytes."""
    gc.collect()
    LIBC.mallinfo2.restype = MallocInfo
    info = LIBC.mallinfo2()
    return info.used + info.mapped + 16 * sys.getallocatedblocks()


def growth(action, count):
    """In bytes for each call. A leak shows in every period; a buffer that doubles, only in one."""
    sizes = []
    for _ in range(4):
        for _ in range(count):
            action()
        sizes.append(bytes_in_use())
    return np.diff(sizes).min() / count


def test_md():
    atoms = random_crystal(np.random.default_rng(0), model(CASE).elements, (2, 2, 1), spacing=3.0)
    atoms.calc = TPCalculator(model(CASE), threads=1)
    dynamics, rng = VelocityVerlet(atoms, 2 * units.fs), np.random.default_rng(0)

    def step():  # so fast that every few steps need a new neighbour list
        atoms.set_velocities(rng.normal(0, 0.5, (len(atoms), 3)))
        dynamics.step()
        atoms.get_stress()

    assert growth(step, 200) < 12


def test_bonds_whose_number_keeps_changing():
    calc = TPCalculator(model("linear"), threads=1)
    atoms = random_crystal(np.random.default_rng(0), model("linear").elements, (3, 3, 3), 2.0)

    def expand():
        atoms.set_cell(atoms.cell * 1.002, scale_atoms=True)
        calc.calculate(atoms)
        assert len(calc.outputs[0]["ind_i"])

    assert growth(expand, 30) < 12


def test_calculators_that_come_and_go(tmp_path):
    save_runtime_file(model("linear"), path := tmp_path / "model.grace", exact=True)
    atoms = random_crystal(np.random.default_rng(0), model("linear").elements, (2, 2, 2))
    assert growth(lambda: TPCalculator(path, threads=2).get_forces(atoms), 30) < 100
