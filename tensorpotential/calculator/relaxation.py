"""Relaxes many structures at once.

For a small cell, ASE's optimizer takes far longer than the model. Here all structures make their
steps together, in NumPy arrays, and the model computes them as one batch.

The method is L-BFGS without a line search. The coordinates are those of ASE's FrechetCellFilter:
the positions in the first cell, and the logarithm U of the deformation, times the number of atoms.
U is kept symmetric, so the cell does not rotate.
"""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixSymmetry
from ase.stress import voigt_6_to_full_3x3_stress

from tensorpotential.calculator.bulk import Request, computations
from tensorpotential.calculator.results import Values
from tensorpotential.errors import OptionError, StructureError, TensorPotentialError

_STIFFNESS = 70.0  # eV/Å², the first guess of the curvature
_LONGEST_STEP = 0.2  # Å
_MEMORY = 100  # steps
_MOST_ATOMS = 50_000  # that relax together; their history takes 5 kB each
_MOST_STRAIN = 1.5  # a cell whose logarithmic strain goes beyond this has collapsed or evaporated
_SYMMETRY_TOLERANCE = 0.01  # Å

_log = logging.getLogger(__name__)


class Relaxed(NamedTuple):
    """The end of one relaxation."""

    atoms: Atoms  # a copy, whose energy, forces and stress can be read without a calculation
    converged: bool  # if false, it has run out of steps
    steps: int


@dataclass(frozen=True)
class Goal:
    """What is relaxed, and how far. `relax_structures` explains each field."""

    fmax: float = 0.01
    cell: bool = True
    pressure: float = 0.0
    keep_symmetry: bool = False
    max_steps: int = 500

    def __post_init__(self) -> None:
        if not 0 < self.fmax < math.inf:
            raise OptionError(f"fmax cannot be {self.fmax!r}. Give a force above 0, in eV/Å.")
        if not self.max_steps >= 0:
            raise OptionError(f"the number of steps cannot be {self.max_steps!r}. Give 0 or more.")
        if not math.isfinite(self.pressure):
            raise OptionError(f"the pressure cannot be {self.pressure!r}. Give a number, in GPa.")
        if self.pressure and not self.cell:
            raise OptionError("a pressure has no effect on a fixed cell. Leave one of them out.")


def relax_structures(
    atoms: Iterable[Atoms],
    calc: Any,
    *,
    fmax: float = 0.01,
    cell: bool = True,
    pressure: float = 0.0,
    keep_symmetry: bool = False,
    max_steps: int = 500,
    progress: Callable[[int, int], object] | None = None,
) -> list[Relaxed | None]:
    """Relax the positions and cells of many structures, with any ASE calculator.

    Args:
        atoms: The structures. They are not changed. Their FixAtoms and FixSymmetry apply.
        calc: A TPCalculator computes the structures in batches, and any other one by one.
        fmax: The largest force at the end, in eV/Å. As in ASE, it also limits the stress times
            the volume per atom, in eV.
        cell: Whether to relax the cell of a structure that is periodic along all axes.
        pressure: The pressure on such a cell, in GPa.
        keep_symmetry: Keep the space group that each crystal has within 0.01 Å.
        max_steps: The most steps for one structure.
        progress: Called as each structure ends, with the number that have ended and the total.

    Returns:
        For each structure in order, its `atoms`, whether it has `converged`, and its `steps`.
        A structure on which the calculator fails is logged, and gives None.
    """
    structures = [atoms] if isinstance(atoms, Atoms) else list(atoms)
    goal, found = Goal(fmax, cell, pressure, keep_symmetry, max_steps), {}
    for k, end in relaxations(structures, calc, goal):
        if isinstance(end, StructureError):
            _log.warning("No relaxation of structure %d: %s", k, end)
        found[k] = end if isinstance(end, Relaxed) else None
        if progress:
            progress(len(found), len(structures))
    report_unconverged([x.converged for x in found.values() if x], goal)
    return [found[k] for k in range(len(structures))]


def report_unconverged(converged: Sequence[bool], goal: Goal) -> None:
    """Warn if any structure has run out of steps."""
    if count := len(converged) - sum(converged):
        _log.warning("%d structures have not converged after %d steps", count, goal.max_steps)


def unsupported_constraint(kind: str) -> StructureError:
    """The error for a structure with this class of ASE constraint."""
    return StructureError(f"{kind} is not supported. Relax this structure in ASE.")


def relaxations(
    structures: Sequence[Atoms], calc: Any, goal: Goal
) -> Iterator[tuple[int, Relaxed | StructureError]]:
    """Yield the index and the end of each structure, as soon as it has converged or failed."""
    for k, atoms in enumerate(structures):
        if not isinstance(atoms, Atoms):
            raise OptionError(f"structure {k} is a {type(atoms).__name__}, not an ase.Atoms.")
    # The arrays of a group are padded to its largest structure, so it holds similar sizes.
    groups: dict[int, list[int]] = defaultdict(list)
    for k, atoms in enumerate(structures):
        groups[max(len(atoms), 16).bit_length()].append(k)
    for bits, members in groups.items():
        size = max(_MOST_ATOMS >> bits, 1)
        for first in range(0, len(members), size):
            prepared = {}
            for k in members[first : first + size]:
                try:
                    prepared[k] = _prepared(structures[k], goal)
                except StructureError as error:
                    yield k, error
            yield from _Group(prepared, calc, goal).run() if prepared else ()


def _prepared(start: Atoms, goal: Goal) -> Atoms:
    """A copy with its constraints. Only those are allowed that hold in any cell."""
    atoms: Atoms = start.copy()
    if not (len(atoms) and np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell).all()):
        raise StructureError("it has no atoms, or its positions or its cell hold NaN.")
    for kind in (type(x) for x in atoms.constraints if not isinstance(x, FixAtoms | FixSymmetry)):
        raise unsupported_constraint(kind.__name__)
    if goal.keep_symmetry and not any(isinstance(x, FixSymmetry) for x in atoms.constraints):
        if not atoms.pbc.all() or atoms.constraints:
            raise StructureError("symmetry is kept only in a crystal without fixed atoms.")
        try:
            atoms.set_constraint(FixSymmetry(atoms, _SYMMETRY_TOLERANCE))
        except Exception as error:  # spglib's failures come in many forms
            raise StructureError(f"its symmetry cannot be found ({error}).") from None
    return atoms


class _Group:
    """Structures that make their steps together.

    The coordinates are [structure, row, 3]: three rows for the cell, and then one for each atom.
    Rows that a structure lacks have no gradient, and so stay zero.
    """

    def __init__(self, structures: dict[int, Atoms], calc: Any, goal: Goal) -> None:
        self._indices, self._atoms = list(structures), list(structures.values())
        self._calc, self._goal = calc, goal
        self._counts = np.array([len(x) for x in self._atoms], float)[:, None, None]
        self._first_cells = np.array([x.cell.array for x in self._atoms])
        self._x = np.zeros((len(structures), 3 + int(self._counts.max()), 3))
        for rows, atoms in zip(self._x, self._atoms, strict=True):
            rows[3 : 3 + len(atoms)] = atoms.positions
        # For each earlier step: its move, the change of the gradient, and 1 / their product.
        self._history: deque[tuple[np.ndarray, ...]] = deque(maxlen=_MEMORY)

    def run(self) -> Iterator[tuple[int, Relaxed | StructureError]]:
        """Make steps until all structures have ended."""
        move = last_gradient = np.zeros_like(self._x)
        for step in range(self._goal.max_steps + 1):
            gradient, results = self._gradient()
            is_converged = np.linalg.norm(gradient, axis=2).max(axis=1) < self._goal.fmax
            stays = np.ones(len(results), bool)
            for k, found in enumerate(results):
                if isinstance(found, StructureError):
                    stays[k] = False
                    yield self._indices[k], found
                elif is_converged[k] or step == self._goal.max_steps:
                    stays[k], atoms = False, self._atoms[k]
                    atoms.calc = SinglePointCalculator(atoms, **found)
                    yield self._indices[k], Relaxed(atoms, bool(is_converged[k]), step)
            if not stays.any():
                return
            if step:
                self._remember(move, gradient - last_gradient)
            self._keep(stays)
            last_gradient = gradient[stays]
            move = self._move(last_gradient)
            self._x += move

    def _keep(self, stays: np.ndarray) -> None:
        if stays.all():
            return
        self._indices = [x for x, kept in zip(self._indices, stays, strict=True) if kept]
        self._atoms = [x for x, kept in zip(self._atoms, stays, strict=True) if kept]
        self._x, self._counts = self._x[stays], self._counts[stays]
        self._first_cells = self._first_cells[stays]
        self._history = deque((tuple(x[stays] for x in old) for old in self._history), _MEMORY)

    def _gradient(self) -> tuple[np.ndarray, list[Values | StructureError]]:
        """Move the structures to the coordinates, and return the gradient of their enthalpy."""
        strains, axes = np.linalg.eigh(self._x[:, :3] / self._counts)
        back = axes.transpose(0, 2, 1)
        deformations = axes * np.exp(strains)[:, None] @ back
        positions, cells = self._x[:, 3:] @ deformations, self._first_cells @ deformations
        for atoms, rows, cell in zip(self._atoms, positions, cells, strict=True):
            atoms.positions[:], atoms.cell.array[:] = rows[: len(atoms)], cell

        results = self._results()
        forces, stresses = np.zeros_like(positions), np.zeros((len(results), 6))
        for k, (atoms, found) in enumerate(zip(self._atoms, results, strict=True)):
            if np.abs(strains[k]).max() > _MOST_STRAIN:
                results[k] = StructureError("its cell has collapsed, or grown without bounds.")
            elif not isinstance(found, StructureError):
                forces[k, : len(atoms)] = found["forces"]
                if self._relaxes_cell(atoms):
                    stresses[k] = found["stress"]
                    stresses[k, :3] += self._goal.pressure * units.GPa
        virials = voigt_6_to_full_3x3_stress(stresses) * np.abs(np.linalg.det(cells))[:, None, None]
        # Along the axes of U, the derivative of its exponential is a factor sinh(Δ) / Δ.
        gaps = np.abs(strains[:, :, None] - strains[:, None]).clip(1e-8)
        by_strain = axes @ (back @ virials @ axes * np.sinh(gaps) / gaps) @ back
        return np.concatenate([by_strain / self._counts, -forces @ deformations], axis=1), results

    def _relaxes_cell(self, atoms: Atoms) -> bool:
        return self._goal.cell and bool(atoms.pbc.all())

    def _results(self) -> list[Values | StructureError]:
        """The energy, forces and stress of each structure, or the reason why it has none."""
        wanted = Request(("energy", "forces", "stress"))
        results: dict[int, Values | StructureError] = {}
        for k, compute in computations(self._atoms, self._calc, wanted):
            try:
                found = {key: x for key, x in compute()[0].items() if x is not None}
                if "stress" not in found and self._relaxes_cell(self._atoms[k]):
                    raise OptionError("the calculator gives no stress. Keep the cell fixed.")
                if not math.isfinite(sum(np.sum(x) for x in found.values())):
                    raise StructureError("the calculator gives NaN or infinity.")
                results[k] = found
            except StructureError as error:
                results[k] = error
            except (TensorPotentialError, PropertyNotImplementedError):
                raise  # a mistake in the model or the options, with which all would fail
            except Exception as error:  # other people's calculators raise anything
                results[k] = StructureError(str(error) or repr(error))
        return [results[k] for k in range(len(results))]

    def _remember(self, move: np.ndarray, change: np.ndarray) -> None:
        """Add a step to the history. One without positive curvature would lead to a saddle."""
        curvatures = _dot(move, change)
        inverses = np.divide(1, curvatures, np.zeros_like(curvatures), where=curvatures > 1e-30)
        self._history.append((move, change, inverses))

    def _move(self, gradient: np.ndarray) -> np.ndarray:
        """The next step of each structure, by the two loops of L-BFGS."""
        direction, factors = -gradient, []
        for move, change, inverse in reversed(self._history):
            factors.append(inverse * _dot(move, direction))
            direction -= factors[-1] * change
        direction /= _STIFFNESS
        for (move, change, inverse), factor in zip(self._history, factors[::-1], strict=True):
            direction += (factor - inverse * _dot(change, direction)) * move
        longest = np.linalg.norm(direction, axis=2).max(axis=1)[:, None, None]
        return direction * (_LONGEST_STEP / longest.clip(_LONGEST_STEP))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The scalar product for each structure, as [structure, 1, 1]."""
    return np.einsum("srx,srx->s", first, second)[:, None, None]
