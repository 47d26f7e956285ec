"""Finds the active set of an FS model, with the MaxVol algorithm.

Each training atom is a row of basis functions. The active set is the square matrix S of those rows
whose determinant is nearly the largest. An atom with the row b has the grade max |b S⁻¹|.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.linalg

from tensorpotential._support.progress import working
from tensorpotential.grades.active_set import basis_functions
from tensorpotential.grades.graders import HeadPredictor
from tensorpotential.model import Model
from tensorpotential.uq.training_atoms import ElementFeatures, TrainingStructure, compute_features

# The set starts from unit vectors of this length, in units of each function's largest value. Where
# the data span fewer dimensions, some stay, and an atom that leaves the span gets a large grade.
# With a pseudo-inverse it would get none.
_SEED_LENGTH = 1e-7

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaxVolOptions:
    """When the search for an active set ends."""

    tolerance: float = 1.01  # the largest grade that a training atom may keep
    most_swaps: int = 300  # for each batch of atoms, beyond one for each function
    most_passes: int = 20  # over all atoms


def swap_in(coordinates: np.ndarray, tolerance: float, most_swaps: int) -> np.ndarray:
    """Run MaxVol: swap candidates into the active set while that enlarges its determinant.

    The rows of `coordinates` are the candidates, in the basis of the present set. The result has,
    for each row of the set, the candidate that replaces it, or −1.
    """
    rows = np.array(coordinates, order="C")
    taken = np.full(rows.shape[1], -1)
    for _ in range(most_swaps if len(rows) else 0):
        flat = rows.ravel()
        row, place = divmod(int(scipy.linalg.blas.idamax(flat)), rows.shape[1])
        if abs(rows[row, place]) <= tolerance:
            break
        # The swap changes the basis, and so all coordinates, by a matrix of rank one.
        change = rows[row] / rows[row, place]
        change[place] -= 1 / rows[row, place]
        column = rows[:, place].copy()
        rows = scipy.linalg.blas.dger(-1.0, change, column, a=rows.T, overwrite_a=True).T
        taken[place] = row
    return taken


def _inverse_of_active_set(
    element: str, atoms: ElementFeatures, options: MaxVolOptions
) -> np.ndarray:
    """S⁻¹ for one element. The atoms are offered in batches, until none enters the set."""
    tolerance = options.tolerance
    scales = np.max([np.abs(part).max(axis=0) for _, part in atoms.parts()], axis=0)
    scales[scales == 0] = 1
    active = _SEED_LENGTH * np.eye(len(scales))
    inverse = np.linalg.inv(active) / scales[:, None]
    for _ in range(options.most_passes):
        has_changed = False
        for _, part in atoms.parts():
            coordinates = part @ inverse
            outside = np.flatnonzero(np.abs(coordinates).max(axis=1) > tolerance)
            taken = swap_in(coordinates[outside], tolerance, options.most_swaps + len(scales))
            if (swapped := taken >= 0).any():
                active[swapped] = part[outside[taken[swapped]]] / scales
                inverse, has_changed = np.linalg.inv(active) / scales[:, None], True
        if not has_changed:
            break
    worst = max(np.abs(part @ inverse).max() for _, part in atoms.parts())
    # Rows with a single entry are unit vectors from the start, and not atoms.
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
    samples: Sequence[TrainingStructure],
    options: MaxVolOptions | None = None,
    scratch: Path | None = None,
    threads: int | None = None,
) -> dict[str, np.ndarray]:
    """Return the arrays of an .asi file: the inverse of each element's active set.

    The features of all atoms are kept in temporary files in the folder `scratch` meanwhile.
    """
    functions, options = basis_functions(model), options or MaxVolOptions()
    sizes = {element: len(places) for element, places in functions.places.items()}
    predictor = HeadPredictor(model, functions, threads=threads)
    # An element without data keeps the unit vectors that every set starts from.
    inverses = {element: np.eye(size) / _SEED_LENGTH for element, size in sizes.items()}
    for element, atoms in compute_features(predictor, samples, sizes, scratch).items():
        with working(f"The active set of {element}"):
            inverses[element] = _inverse_of_active_set(element, atoms, options)
    return inverses
