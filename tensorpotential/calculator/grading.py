"""The extrapolation grades among a calculator's results. docs/uncertainty.md describes them."""

from functools import partial

import numpy as np

from tensorpotential.calculator.results import Results, Values
from tensorpotential.errors import OptionError
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.graders import Grader

MODES = ("full", "gamma_only")  # "full" adds the gradient of the sum of gamma
_CLUSTER_KEYS = ("atomic_sigma", "gmm_cluster", "total_sigma", "features")
_GRADIENT_KEYS = ("dsigma_dr", "virial_sigma")


class NoGradesError(OptionError, RuntimeError):
    """Grades were requested from a model that has no data for them."""


def defer_grades(results: Results, grader: Grader, structure: Structure, mode: str) -> None:
    """Add the grades to `results` as entries that cost nothing until they are first read."""
    keys = ["gamma", *_CLUSTER_KEYS] if grader.has_clusters else ["gamma"]
    results.defer(keys, partial(_grades, grader, structure))
    if mode == "full":
        results.defer(_GRADIENT_KEYS, partial(_gradient, grader, structure))


def _grades(grader: Grader, structure: Structure) -> Values:
    table = grader.grades(structure)
    # Turn NaN into infinity. Otherwise a grade that has overflowed would exceed no threshold.
    columns = np.where(np.isnan(table[:, :3]), np.inf, table[:, :3]).T.copy()
    if not grader.has_clusters:
        return {"gamma": columns[0]}
    return {
        "gamma": columns[0],
        "atomic_sigma": columns[1],
        "gmm_cluster": np.nan_to_num(table[:, 2]).astype(np.int32),
        "total_sigma": float(columns[1].sum()),
        "features": table[:, 3:].copy(),
    }


def _gradient(grader: Grader, structure: Structure) -> Values:
    gradient = grader.gradient(structure)
    return {"dsigma_dr": -gradient.forces, "virial_sigma": -gradient.virial}
