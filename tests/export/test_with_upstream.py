"""Upstream GRACE, run as a black box in its own environment, reads what we write."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_close, model, results, structures

from tensorpotential import Model, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.export import writing
from tensorpotential.instructions.fit_record import FitRecord
from tensorpotential.instructions.instruction import instruction_tuple
from tensorpotential.model import editing
from tensorpotential.potentials import get_preset
from tensorpotential.training.initial.fading import fading_model

ENVIRONMENT = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "grace-reference"
pytestmark = pytest.mark.skipif(
    not (ENVIRONMENT / "ready").exists(), reason="run benchmarks/upstream/upstream_env.sh first"
)

SCRIPT = """
import sys, ase.io, numpy, pathlib, upstream_case as rc
for folder in map(pathlib.Path, sys.argv[1:]):
    source = str(folder)
    if not (folder / "saved_model.pb").exists():
        source = rc.load_potential(folder / "model.yaml", folder / "checkpoint").model
    atoms = ase.io.read(folder / "a.traj")
    numpy.savez(folder / "theirs", **rc.evaluate(rc.TPCalculator(source), atoms))
"""


@pytest.mark.framework
@pytest.mark.filterwarnings("ignore:atoms .* apart")  # the cell is too dense for the embedded model
def test_upstream_gives_our_numbers_for_our_files(tmp_path):
    zbl = model("pair_cutoffs_zbl")
    fresh = get_preset("GRACE_2LAYER_latest")(
        {"N": 0, "Y": 1, "No": 2}, avg_n_neigh=30, lmax=[2, 2]
    )
    models = {
        "converted": model("legacy_list"),
        "reduced": zbl.reduce_elements(zbl.elements[:0:-1]),
        "single": model("3layer").cast("float32"),
        "double": model("float32").cast("float64"),
        "fresh": Model(fresh),
        "fading": fading_model(instruction_tuple(fresh), FitRecord(), "float32", 0),
        # Upstream GRACE cannot run core repulsion in float32, in its own models either.
        "embedded": load_model(ROOT / "examples" / "nbmotaw").cast("float64"),
        "edited": editing.with_core_repulsion(editing.with_new_elements(model("fs"), ["Re"]), 2.6),
        "export": model("2layer_latest"),
        "export32": zbl.cast("float32"),
    }
    expected = {}
    for name, new in models.items():
        folder = tmp_path / name
        if name.startswith("export"):
            writing.export_saved_model(new, folder)
        else:
            writing.save_with_checkpoint(new, new, folder / "model.yaml", folder / "checkpoint")
        atoms = structures("fs")["bulk"]
        atoms.symbols = list(np.resize(new.elements, len(atoms)))
        atoms.write(folder / "a.traj")
        expected[name] = results(TPCalculator(new, exact=True), atoms)

    environment = {**os.environ, "PYTHONPATH": str(ROOT / "benchmarks" / "upstream")}
    command = [ENVIRONMENT / "bin" / "python", "-B", "-c", SCRIPT, *models]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    for name, new in models.items():
        theirs = np.load(tmp_path / name / "theirs.npz")
        for key in ("energies", "forces", "stress"):
            assert_close(
                theirs[key], expected[name][key], 2e-4 if new.dtype == "float32" else 1e-9, name
            )
