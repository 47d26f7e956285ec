"""The NEON kernels, in an emulator."""

import subprocess

import numpy as np
import pytest
from support import CASE_NAMES, CASES, ROOT, assert_close, bound, model, structures

from tensorpotential import save_runtime_file

PROGRAM = ROOT / "build" / "neon" / "tests" / "evaluate"


@pytest.mark.skipif(not PROGRAM.exists(), reason="run tests/neon_env.sh first")
@pytest.mark.parametrize("case", CASE_NAMES)
def test_golden_cases(case, tmp_path):
    expected, given, words = np.load(CASES / case / "expected.npz"), structures(case), []
    for atoms in given.values():
        words += [len(atoms), *atoms.pbc.astype(int), *atoms.cell.array.ravel()]
        for atom in atoms:
            words += [model(case).elements.index(atom.symbol), *atom.position]
    for bits, exact in [(64, True), (64, False), (32, False)]:
        save_runtime_file(model(case), path := tmp_path / "model.grace", exact=exact)
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", PROGRAM, path, str(bits)]
        lines = subprocess.check_output(command, input=" ".join(map(str, words)), text=True)
        tolerance = bound(case, f"float{bits}", tables=not exact)
        for name, line in zip(given, lines.splitlines(), strict=True):
            energies, forces = np.split(np.array(line.split(), float), [len(given[name])])
            assert_close(energies, expected[f"{name}/energies"], tolerance, name)
            assert_close(forces.reshape(-1, 3), expected[f"{name}/forces"], tolerance, name)
