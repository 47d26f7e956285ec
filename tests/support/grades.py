"""Upstream GRACE's grades: tests/grades, and those of the tutorial's active set."""

from functools import cache

import ase.io
import numpy as np

from support import ROOT, borrowed, model, structure_of
from tensorpotential.calculator import TPCalculator
from tensorpotential.grades.active_set import encode_active_set
from tensorpotential.uq.maxvol import build_active_set
from tensorpotential.uq.training_atoms import TrainingStructure

GRADES = ROOT / "tests" / "grades"
LACKS_TANTALUM = "ignore:.*has no clusters for Ta"


def artifact(case):
    return GRADES / case / "gmm_artifacts.npz"


@cache
def expected(case):
    return dict(np.load(GRADES / case / "expected.npz"))


def cells(case, name="pool"):
    return ase.io.read(GRADES / case / f"{name}.extxyz.gz", ":")


def graded(source, path, **options):
    calc = TPCalculator(source, **options)
    calc.load_uq_artifacts(path)
    return calc


def gamma(calc, structures):
    return np.array([calc.get_property("gamma", atoms) for atoms in structures])


@cache
def _active_set():
    samples = [TrainingStructure(structure_of(atoms), "") for atoms in cells("fs", "train")]
    return encode_active_set(model("fs"), build_active_set(model("fs"), samples))


def active_set(folder):
    """Of the case `fs`, without tantalum in its training data."""
    (folder / "set.asi").write_bytes(_active_set())
    return folder / "set.asi"


def tutorial():
    """Its FS file, its active set, a structure, and the grades of that."""
    folder = borrowed("public-files/tutorial/alli_fs")
    grades = (folder.parent / "README.md").read_text().split("```text")[1].split("```")[0]
    files = folder / "saved_model.yaml", folder / "saved_model.asi"
    return *files, ase.io.read(folder / "expected.extxyz"), np.array(grades.split(), float)
