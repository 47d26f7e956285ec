"""Runs stock LAMMPS with our plugin. tests/lammps_env.sh sets it up."""

import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, model, random_crystal
from tensorpotential import save_runtime_file

PREFIX = Path(os.environ.get("GRACE_TEST_LAMMPS") or ROOT / "build" / "lammps")
HEADERS = PREFIX / "wheel" / "lammps"
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
BAR = 1 / 1.6021765e6  # in eV/Å³, by the constant that LAMMPS uses
OBSERVE = """
compute e all pe/atom
compute s all stress/atom NULL virial
compute c all centroid/stress/atom NULL virial
compute p all pressure NULL virial
thermo_style custom step pe c_p[*]
thermo_modify format float %.17g lost ignore
dump d all custom 1 atoms.dump id c_e fx fy fz c_s[*] c_c[*]
dump_modify d sort id format float %.17g
run 0
"""


needs_lammps = pytest.mark.skipif(
    not (PREFIX / "ready").exists(), reason="run tests/lammps_env.sh first"
)


def try_to_build(folder, *options, **environment):
    command = [sys.executable, ROOT / "bin/grace_lammps", "build", *options]
    return subprocess.run(
        command, cwd=folder, env=ENVIRONMENT | environment, capture_output=True, text=True
    )


def build(folder, *options, **environment):
    done = try_to_build(folder, *options, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def offline_wheel(folder, version):
    """Settings for pip, with which the only package is a wheel of the headers."""
    name = f"lammps-{version}"
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for path in (HEADERS / "include").rglob("*.h*"):
            wheel.write(path, path.relative_to(HEADERS.parent))
        metadata = f"Metadata-Version: 2.1\nName: lammps\nVersion: {version}\n"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}


def upright(atoms):
    """Turned so that its cell is a lower triangle, as LAMMPS needs."""
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    atoms.wrap()
    return atoms


def crystal(case, cells=(4, 3, 3), elements=None):
    return upright(
        random_crystal(np.random.default_rng(0), elements or model(case).elements, cells)
    )


def pair(case, types=None, style="grace"):
    elements = " ".join(types or model(case).elements)
    return f"pair_style {style}\npair_coeff * * model.grace {elements}\n"


def data_file(atoms, types):
    (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array.tolist()
    lines = ["", "", f"{len(atoms)} atoms", f"{len(types)} atom types"]
    lines += [
        f"0 {x!r} xlo xhi",
        f"0 {y!r} ylo yhi",
        f"0 {z!r} zlo zhi",
        f"{xy!r} {xz!r} {yz!r} xy xz yz",
    ]
    lines += ["", "Atoms # atomic", ""]
    for number, atom in enumerate(atoms, 1):
        position = " ".join(map(repr, atom.position.tolist()))
        lines.append(f"{number} {types.index(atom.symbol) + 1} {position}")
    return "\n".join([*lines, ""])


def thermo(log, block=-1):
    """The rows of one run's table."""
    rows = log.split("   Step ")[1:][block].partition("Loop time")[0].splitlines()[1:]
    return np.array(
        [row.split() for row in rows if row.split() and row.split()[0].isdigit()], float
    )


@dataclass
class Lammps:
    plugin: Path
    folder: Path

    def start(self, script, ranks=1, **variables):
        (self.folder / "in").write_text(f"plugin load '{self.plugin}'\n{script}")
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks)]
        command = [*launcher * (ranks > 1), "lmp", "-in", "in", "-nonbuf"]
        command += [word for variable in variables.items() for word in ("-var", *variable)]
        output = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        return subprocess.run(command, cwd=self.folder, env=ENVIRONMENT, timeout=300, **output)

    def run(self, script, ranks=1):
        done = self.start(script, ranks)
        assert done.returncode == 0, done.stdout[-3000:]
        return done.stdout

    def system(self, case, atoms, types=None, exact=False):
        """The commands that set up these atoms; the model is in model.grace."""
        save_runtime_file(model(case), self.folder / "model.grace", exact=exact)
        return self.box(atoms, types or model(case).elements)

    def box(self, atoms, types):
        (self.folder / "atoms.data").write_text(data_file(atoms, types))
        boundary = " ".join("p" if periodic else "f" for periodic in atoms.pbc)
        return f"units metal\nboundary {boundary}\nread_data atoms.data\nmass * 30\n"

    def observe(self, script, atoms, ranks=1):
        """In the conventions of ASE."""
        row, volume = thermo(self.run(script + OBSERVE, ranks))[0], atoms.get_volume()
        table = np.loadtxt(self.folder / "atoms.dump", skiprows=9, ndmin=2)
        voigt = np.array([0, 1, 2, 5, 4, 3])
        return {
            "energy": row[1],
            "energies": table[:, 1],
            "forces": table[:, 2:5],
            "stress": -row[2 + voigt] * BAR,
            "stresses": table[:, 5 + voigt] * BAR / volume,
            "flux_virials": -table[:, 11 + np.array([[0, 3, 4], [6, 1, 5], [7, 8, 2]])] * BAR,
        }
