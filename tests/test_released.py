"""What a release has promised still holds. released/README.md says what is frozen."""

import hashlib
import shutil
import subprocess

import ase.io
import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose
from support import ROOT, assert_close, results, run_python
from support.public_surface import facts

from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import df2extxyz, gracemaker
from tensorpotential.execution.native.library import library_path

TESTS = ROOT / "tests"
FORMATS = TESTS / "formats"
RELEASES = sorted(path for path in (TESTS / "released").iterdir() if path.is_dir())
# The next release freezes these samples.
UNRELEASED = ["validation.v1.json", "linear.v1.grace", "linear.v1.kernels", "learning.v1"]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_nothing_frozen_has_changed_and_every_sample_is_frozen():
    lines = [line for x in RELEASES for line in (x / "SHA256SUMS").read_text().splitlines()]
    frozen = {TESTS / name: digest for digest, name in map(str.split, lines)}
    files = [path for x in (FORMATS, *RELEASES) for path in x.rglob("*") if path.is_file()]
    files = [path for path in files if path.name != "SHA256SUMS" and path.suffix != ".pyc"]
    files = [x for x in files if not any(x.is_relative_to(FORMATS / name) for name in UNRELEASED)]
    assert {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files} == frozen


@each_release
@pytest.mark.framework
def test_its_names_arguments_and_flags_remain(release):
    promised = (release / "surface.txt").read_text().splitlines()
    assert len(promised) > 1000 and not set(promised) - set(facts())


@each_release
@pytest.mark.framework
def test_its_script_runs(release, here):
    done = run_python(release / "script.py", TESTS)
    assert done.stdout.endswith(f"All is as in {release.name}\n"), done.stderr[-4000:]


@each_release
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_its_c_program_runs(release, here):
    library, sample = library_path(), FORMATS / "two_layers.v1.grace"
    flags = [f"-I{release}", library, f"-Wl,-rpath,{library.parent}", "-o", "program"]
    subprocess.run(["cc", release / "program.c", *flags], check=True)
    calc = TPCalculator(sample)
    element = next(iter(calc.element_map))
    printed = subprocess.check_output(["./program", sample, element], text=True).splitlines()
    atoms = Atoms(2 * element, [[0, 0, 0], [1.5, 1.6, 1.7]], cell=[3.2] * 3, pbc=True)
    expected = results(calc, atoms)
    assert_close(float(printed[0].split()[1]), expected["energy"], 1e-9)
    assert_close(np.array([x.split()[1:] for x in printed[1:]], float), expected["forces"], 1e-9)


def test_the_files_around_a_small_fs_model_of_version_1(here):
    """The other samples are opened by the tests of their formats."""
    folder = FORMATS / "fs_model.v1"
    expected = np.load(folder / "expected.npz")
    assert df2extxyz.main([str(folder / "data.pkl.gz"), "-o", "data.xyz"]) == 0
    atoms = ase.io.read("data.xyz", 0)
    assert_close(atoms.get_forces(), expected["forces"], 1e-7)

    with_clusters, with_set = TPCalculator(folder), TPCalculator(folder / "FS_model.yaml")
    with_set.set_active_set(folder / "FS_model.asi")
    for name, calc in [("of_clusters", with_clusters), ("of_active_set", with_set)]:
        assert_close(calc.get_forces(atoms), expected["forces"], 1e-6)
        assert_allclose(calc.results["gamma"], expected[name], rtol=1e-4)
    assert gracemaker.main([str(folder / "input.yaml"), "--check"]) == 0
