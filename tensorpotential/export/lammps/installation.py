"""Finds the user's LAMMPS, and asks it what a plugin has to match."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorpotential.errors import InstallationError, OptionError

_NAMES = ("lmp", "lmp_mpi", "lmp_serial")
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()
_DATE = re.compile(rf"(\d+) ?({'|'.join(_MONTHS)})[a-z]* ?(\d{{4}})")
_PATIENCE = 120  # seconds; MPI can wait for ever where it may only be started by a job scheduler


@dataclass(frozen=True)
class Installation:
    """One LAMMPS program, as `lmp -h` describes it."""

    program: Path
    release: int  # its date, as yyyymmdd
    update: int  # of that release; 0 for none
    sizes: str  # the integer model: "smallbig" or "bigbig"
    mpi: str | None  # such as "Open MPI v5.0.8"

    def __str__(self) -> str:
        year, month, day = date_parts(self.release)
        update = f" update {self.update}" if self.update else ""
        return (
            f"{self.program} is LAMMPS of {day} {_MONTHS[month - 1]} {year}{update}, "
            f"with {self.sizes} integers and {self.mpi or 'no MPI'}"
        )


def date_parts(release: int) -> tuple[int, int, int]:
    """The year, month and day of a release."""
    return release // 10000, release // 100 % 100, release % 100


def release_in(text: str) -> int | None:
    """The first date such as "22 Jul 2025" in a text, as yyyymmdd."""
    date = _DATE.search(text)
    return date and int(date[3]) * 10000 + (_MONTHS.index(date[2]) + 1) * 100 + int(date[1])


def find_command(name: str) -> Path | None:
    """Find a command on PATH, or else among those of this Python, which may not be activated."""
    found = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    return Path(found).absolute() if found else None


def find_program(name: str | None) -> Path | None:
    """Find the LAMMPS program of this name or path, or else one of the usual names."""
    if name is None:
        return next(filter(None, map(find_command, _NAMES)), None)
    if not (program := find_command(os.path.expanduser(name))):
        raise OptionError(f"there is no program {name}. Give --lmp the path of your LAMMPS.")
    return program


def run_lammps(program: Path, arguments: Sequence[str], folder: Path) -> tuple[bool, str]:
    """Run LAMMPS on one rank, without the user's plugins. Return its success and its output."""
    environment = {k: x for k, x in os.environ.items() if k != "LAMMPS_PLUGIN_PATH"}
    try:
        done = subprocess.run(
            [program, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return False, f"It did not end within {_PATIENCE} s."
    return done.returncode == 0, done.stdout


class UnknownLammpsError(InstallationError):
    """The program does not say which LAMMPS it is."""


def examine(program: Path) -> Installation:
    """Describe a LAMMPS program. Raise if it cannot take the plugin."""
    with tempfile.TemporaryDirectory() as folder:
        _, text = run_lammps(program, ["-h"], Path(folder))
    title = re.search(r"Massively Parallel Simulator - (.*)", text)
    release, mpi = title and release_in(title[1]), re.search(r"^MPI v[\d.]+: (.*)", text, re.M)
    if not (title and release and mpi):
        cure = "Pass --lammps with the folder of its headers, and it is not run."
        if "libmpi" in text:
            cure = "Load its MPI first. For the LAMMPS from PyPI, run `pip install mpich`."
        raise UnknownLammpsError(
            f"`{program} -h` does not describe a LAMMPS:\n{text.strip()[-1000:]}\n{cure}"
        )
    if not re.search(r"\bPLUGIN\b", text.partition("Installed packages:")[2]):
        raise InstallationError(
            f"{program} lacks the package PLUGIN, so it cannot load a plugin. Build it with "
            "-D PKG_PLUGIN=on, or compile the pair style into it, as the manual's page on LAMMPS "
            "says. To choose another LAMMPS, pass --lmp."
        )
    update = re.search(r"Update (\d+)", title[1])
    return Installation(
        program=program,
        release=release,
        update=int(update[1]) if update else 0,
        sizes="bigbig" if "-DLAMMPS_BIGBIG" in text else "smallbig",
        mpi=None if "STUBS" in mpi[1] else " ".join(mpi[1].partition(",")[0].split()),
    )
