"""What ASE's `compare_atoms` finds, in a tenth of the time. It is asked for every property, and for
a small cell would take as long as a cheap model."""

from collections.abc import Collection

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_changes


def _value(atoms: Atoms, name: str) -> np.ndarray | None:
    if name == "cell":
        return atoms.cell.array
    return atoms.pbc if name == "pbc" else atoms.arrays.get(name)


def _differ(old: np.ndarray | None, new: np.ndarray | None, tolerance: float) -> bool:
    if old is None or new is None:
        return old is not new
    if old.shape != new.shape:
        return True
    if (old == new).all():
        return False
    return not np.abs(np.subtract(old, new, dtype=float)).max() <= tolerance  # also for NaN


def changes(old: Atoms | None, new: Atoms, tolerance: float, ignored: Collection[str]) -> list[str]:
    if old is None:
        return list(all_changes)
    names = (name for name in all_changes if name not in ignored)
    return [name for name in names if _differ(_value(old, name), _value(new, name), tolerance)]
