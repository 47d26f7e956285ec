"""Times one model in the LAMMPS that tests/lammps_env.sh sets up."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tensorpotential import load_model, save_runtime_file

# The alloy of measure.py. The weights are random, so the atoms are given no time to move.
ALLOY = """
plugin load ./graceplugin.so
units metal
lattice bcc 3.165
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 4 box
create_atoms 1 box
mass * 100
set type 1 type/fraction 2 0.25 1
set type 1 type/fraction 3 0.333 2
set type 1 type/fraction 4 0.5 3
displace_atoms all random 0.03 0.03 0.03 4 units box
"""
MD = """
pair_style grace
pair_coeff * * model.grace Mo Nb Ta W
timestep 1e-6
fix nve all nve
run {steps}
info memory
"""


@dataclass(frozen=True)
class Run:
    us_per_atom: float
    ghosts: float
    bytes_per_ghost: int
    exchange_ms: float
    peak_mb: float


class Lammps:
    def __init__(self, prefix: Path, parent: Path) -> None:
        self._folder = parent / "lammps"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._environment = {
            **os.environ,
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "OMP_NUM_THREADS": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        command = Path(__file__).resolve().parents[1] / "bin" / "grace_lammps"
        self._output(sys.executable, command, "build", "--lammps", prefix / "wheel" / "lammps")

    def _output(self, *command: object) -> str:
        words = list(map(str, command))
        done = subprocess.run(
            words, cwd=self._folder, env=self._environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{done.stdout[-1000:]}{done.stderr[-1000:]}\nerror: {words} failed.")
        return done.stdout

    def log_of(self, script: str, model: Path, ranks: int = 1) -> str:
        """Run a script, in which the model is model.grace."""
        save_runtime_file(load_model(model), self._folder / "model.grace")
        (self._folder / "in").write_text(script)
        return self._output("mpirun", "--oversubscribe", "-np", ranks, "lmp", "-in", "in")

    def run(self, model: Path, cells: int, steps: int, ranks: int) -> Run:
        log = self.log_of(ALLOY.format(cells=cells) + MD.format(steps=steps), model, ranks)

        def figure(pattern: str) -> float:
            found = re.search(pattern, log)
            return float(found[1]) if found else 0.0

        return Run(
            figure(r"Loop time of (\S+)") / steps / (2 * cells**3) * 1e6,
            figure(r"Nghost: +(\S+)"),
            int(figure(r"(\d+) bytes are exchanged")),
            figure(r"spent (\S+) ms"),
            figure(r"Maximum resident set size: (\S+)"),
        )
