"""Runs a new plugin in LAMMPS, and compares the result with that of Python."""

import re
from pathlib import Path

import numpy as np
from ase.build import bulk

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.errors import InstallationError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.export.lammps.installation import run_lammps
from tensorpotential.export.runtime_file import save_runtime_file
from tensorpotential.model import Model
from tensorpotential.model.formats.runtime_file import read_runtime_file
from tensorpotential.potentials import get_preset

_EDGE = 4.0  # Å, of a cubic cell
_TOLERANCE = 1e-8
_INPUT = """plugin load ./{plugin}
units metal
atom_modify map array
region box block 0 {edge} 0 {edge} 0 {edge}
create_box 1 box
mass 1 26.98
{atoms}
pair_style grace precision float64
pair_coeff * * trial.grace Al
run 0
print "RESULT $(pe:%.17g) $(fx[1]:%.17g) $(fy[1]:%.17g) $(fz[1]:%.17g)"
"""


def _model() -> Model:
    """A model with random weights. It has two layers, so that ghost atoms are needed too."""
    preset = get_preset("GRACE_2LAYER_latest")
    instructions = preset(
        {"Al": 0},
        rcut=4.0,
        avg_n_neigh=12.0,
        lmax=1,
        indicator_lmax=1,
        max_order=2,
        n_rad_max=4,
        prod_func_n_max=4,
    )
    blank = Model(instructions)
    # A new model has scales of zero, which would make all forces zero.
    scales = {k: np.ones_like(x) for k, x in blank.weights.items() if k.endswith("/scale")}
    return Model(blank.instructions, {**blank.weights, **scales})


def try_plugin(program: Path, plugin: Path) -> None:
    """Raise unless the plugin gives the right energy and forces. Files are written beside it."""
    folder, atoms = plugin.parent, bulk("Al", a=_EDGE, cubic=True)
    atoms.positions += 0.5
    atoms.rattle(0.1)
    save_runtime_file(_model(), folder / "trial.grace", exact=True)
    predictor = Predictor.for_checking(read_runtime_file(folder / "trial.grace"))
    prediction = predictor.predict(Structure.of(atoms), Detail.GRADIENT)
    assert prediction.gradient
    expected = np.array([prediction.energy, *prediction.gradient.forces[0]])

    lines = [f"create_atoms 1 single {x!r} {y!r} {z!r}" for x, y, z in atoms.positions.tolist()]
    script = _INPUT.format(plugin=plugin.name, edge=_EDGE, atoms="\n".join(lines))
    write_atomically({folder / "in.trial": script.encode()})
    has_run, output = run_lammps(program, ["-in", "in.trial", "-log", "none", "-nonbuf"], folder)
    found = re.search(r"^RESULT (.*)", output, re.M)
    if not (has_run and found):
        problem = output.strip()[-1500:]
    elif np.allclose(np.array(found[1].split(), float), expected, rtol=_TOLERANCE, atol=0):
        return
    else:
        problem = f"It gives the energy and force {found[1]}, and not {expected.tolist()}."
    raise InstallationError(
        f"the new plugin fails its test in {program}, and was not kept:\n{problem}\n"
        "Check that the mpicxx on PATH is that of this LAMMPS. To use other headers, pass --lammps."
    )
