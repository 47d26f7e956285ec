"""`Study` holds what is found about one crystal or molecule. Here is also the shared relaxation."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS

from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import StructureError

# Each kind of property, with its label and its unit. The key surface_110 is of the kind surface.
_PROPERTIES = {
    **{axis: (f"Lattice constant {axis}", "Å") for axis in "abc"},
    "volume": ("Volume", "Å³/atom"),
    "cohesive": ("Cohesive", "eV/atom"),
    "bulk": ("Bulk", "GPa"),
    "C": ("Elastic constant C", "GPa"),
    "phonon": ("Phonon,", "THz"),
    "vacancy": ("Vacancy", "eV"),
    "removal": ("Energy to free one atom of", "eV"),
    "surface": ("Surface", "J/m²"),
    "stacking": ("Stacking", "J/m²"),
    "phase": ("Energy difference to", "eV/atom"),
    "atomization": ("Atomization", "eV"),
    "bond": ("Mean bond length", "Å"),
    "frequency": ("Frequency,", "cm⁻¹"),
    "md": ("MD run without failure,", "ps"),
}
_MOST_VOLUME_CHANGE = 2.0  # a relaxation that goes further has lost the crystal


def label_and_unit(key: str) -> tuple[str, str]:
    """The words and the unit with which a property, such as "surface_110" or "C11", is shown."""
    if key[0] == "C":
        return _PROPERTIES["C"][0] + key[1:], _PROPERTIES["C"][1]
    kind, *rest = key.split("_")
    return " ".join([_PROPERTIES[kind][0], *rest]), _PROPERTIES[kind][1]


class Finding(NamedTuple):
    """Something unphysical. A failure is wrong for any material, and a doubt for most."""

    is_failure: bool
    text: str
    structure: Atoms | None = None  # one that shows it, and that is worth a DFT calculation


class Curve(NamedTuple):
    """The data of a plot."""

    x_label: str
    y_label: str
    x: np.ndarray
    y: np.ndarray  # [point] or [point, line]
    y_range: tuple[float, float] | None = None
    ticks: Mapping[float, str] | None = None  # in place of the numbers along x


@dataclass
class Study:
    """The properties, curves and findings of one crystal or molecule."""

    name: str
    calc: TPCalculator
    values: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)  # by title
    findings: list[Finding] = field(default_factory=list)

    def fail(self, text: str, structure: Atoms | None = None, is_failure: bool = True) -> None:
        """Record a failure, or with `is_failure=False` a doubt."""
        copy = structure.copy() if structure else None
        self.findings.append(Finding(bool(is_failure), f"{self.name}: {text}", copy))

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Record it as a failure if the model breaks down in this block, and go on after it."""
        try:
            yield
        except StructureError as error:
            self.fail(f"the model breaks down in {what}: {error}", self.calc.atoms)

    def energy(self, atoms: Atoms) -> float:
        """The energy of a structure, or NaN if the model overflows."""
        try:
            return float(self.calc.get_potential_energy(atoms))
        except StructureError:
            return np.nan

    def free_energy_of(self, atoms: Atoms) -> float:
        """The energy of all these atoms when they are far apart."""
        counts = atoms.symbols.formula.count()
        return float(sum(n * self.energy(Atoms(symbol)) for symbol, n in counts.items()))

    def relaxed(
        self, start: Atoms, cell: bool = False, fmax: float = 0.005, steps: int = 150
    ) -> Atoms:
        """A relaxed copy. It raises StructureError if the cell collapses or falls apart."""
        atoms = start.copy()
        atoms.calc = self.calc
        free: Any = FrechetCellFilter(atoms) if cell else atoms
        for _ in LBFGS(free, logfile=None, maxstep=0.1).irun(fmax, steps):
            change = atoms.cell.volume / start.cell.volume if cell else 1
            if not 1 / _MOST_VOLUME_CHANGE < change < _MOST_VOLUME_CHANGE:
                raise StructureError(f"its volume changes by a factor of {change:.2f}.")
        return atoms


def scaled(atoms: Atoms, factor: float) -> Atoms:
    """A copy with all lengths multiplied by this factor."""
    copy: Atoms = atoms.copy()
    copy.set_cell(atoms.cell[:] * factor)
    copy.positions *= factor
    return copy


def repeats_for(atoms: Atoms, width: float) -> np.ndarray:
    """How often the cell must be repeated along each axis to be about this wide, in Å."""
    heights = 1 / atoms.cell.reciprocal().lengths()
    repeats: np.ndarray = np.ceil(width / heights - 0.25).clip(1).astype(int)
    return repeats
