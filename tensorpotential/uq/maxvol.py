"""Active sets: the rows of a tall matrix whose determinant is nearly the largest."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.linalg

from tensorpotential._support.progress import working
from tensorpotential.grades.active_set import basis_functions
from tensorpotential.grades.graders import HeadPredictor
from tensorpotential.model import Model
from tensorpotential.uq.training_atoms import Sample, TrainingAtoms, collect

# The set starts from unit vectors of this length, in units of each function's largest value. Where
# the data span fewer dimensions, some stay, and an atom that leaves the span gets a large grade.
# With a pseudo-inverse it would get none.
_SEED_LENGTH = 1e-7

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Search:
    tolerance: float = 1.01  # the largest grade that a training atom may keep
    most_swaps: int = 300  # for each batch of atoms, beyond one for each function
    most_passes: int = 20


def swap_in(coordinates: np.ndarray, tolerance: float, most_swaps: int) -> np.ndarray:
    """MaxVol. The rows of `coordinates` are candidates in the basis of the present set. For each
    place of the set, the candidate that takes it, or −1."""
    rows = np.array(coordinates, order="C")
    taken = np.full(rows.shape[1], -1)
    for _ in range(most_swaps if len(rows) else 0):
        flat = rows.ravel()
        row, place = divmod(int(scipy.linalg.blas.idamax(flat)), rows.shape[1])
        if abs(rows[row, place]) <= tolerance:
            break
        change = rows[row] / rows[row, place]
        change[place] -= 1 / rows[row, place]
        column = rows[:, place].copy()
        rows = scipy.linalg.blas.dger(-1.0, change, column, a=rows.T, overwrite_a=True).T
        taken[place] = row
    return taken


def _inverse_of_active_set(element: str, atoms: TrainingAtoms, search: Search) -> np.ndarray:
    tolerance = search.tolerance
    scales = np.max([np.abs(part).max(axis=0) for _, part in atoms.parts()], axis=0)
    scales[scales == 0] = 1
    active = _SEED_LENGTH * np.eye(len(scales))
    inverse = np.linalg.inv(active) / scales[:, None]
    for _ in range(search.most_passes):
        has_changed = False
        for _, part in atoms.parts():
            coordinates = part @ inverse
            outside = np.flatnonzero(np.abs(coordinates).max(axis=1) > tolerance)
            taken = swap_in(coordinates[outside], tolerance, search.most_swaps + len(scales))
            if (swapped := taken >= 0).any():
                active[swapped] = part[outside[taken[swapped]]] / scales
                inverse, has_changed = np.linalg.inv(active) / scales[:, None], True
        if not has_changed:
            break
    worst = max(np.abs(part @ inverse).max() for _, part in atoms.parts())
    members = np.count_nonzero(np.count_nonzero(active, axis=1) > 1)
    message = "%s: %d of %d atoms are active, for %d functions; the largest grade is %.3f"
    _log.info(message, element, members, len(atoms.features), len(scales), worst)
    if worst > 1.01 * tolerance:
        _log.warning("The active set of %s has not converged. Raise -r or -i.", element)
    if len(atoms.features) < len(scales):
        _log.warning("%s has fewer atoms than functions, so any new one has a large grade", element)
    return inverse


def build_active_set(
    model: Model,
    samples: Sequence[Sample],
    search: Search | None = None,
    scratch: Path | None = None,
    threads: int | None = None,
) -> dict[str, np.ndarray]:
    """The members of an .asi file."""
    search = search or Search()
    functions, inverses = basis_functions(model), {}
    sizes = {element: len(places) for element, places in functions.places.items()}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        predictor = HeadPredictor(model, functions, threads=threads)
        found = collect(predictor, samples, sizes, Path(folder))
        for element, size in sizes.items():
            if element in found:
                with working(f"The active set of {element}"):
                    inverses[element] = _inverse_of_active_set(element, found[element], search)
            else:
                _log.warning("The data have no %s, whose grades will be very large", element)
                inverses[element] = np.eye(size) / _SEED_LENGTH
    return inverses
