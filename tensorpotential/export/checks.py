"""The check after writing: an export is read back, and must give the results of its model."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.execution.agreement import deviation, probes
from tensorpotential.execution.predictor import Predictor
from tensorpotential.grades.files import GradeFile
from tensorpotential.grades.graders import Grader, ModelGrader
from tensorpotential.model import Model

# The allowed relative errors of an exact copy, of one with spline tables, and of one in float32.
EXACT, TABULATED, ROUNDED = 1e-9, 1e-6, 2e-4
# Those of grades are larger, since both kinds magnify rounding errors by orders of magnitude.
_GRADE_TOLERANCES = {"float64": 1e-3, "float32": 1e-2}

_log = logging.getLogger(__name__)


def check_results(
    original: Model, copy: Predictor, tolerance: float, path: Path, in_numpy: bool = False
) -> None:
    """Raise unless `copy` gives the energies and forces of `original` on some test structures.

    With `in_numpy`, the original runs on the NumPy executor, and the virial is compared too.
    """
    if in_numpy:
        found = deviation(Predictor(original, "numpy", "float64", quiet=True), copy, of_virial=True)
    else:
        found = deviation(Predictor.for_checking(original), copy)
    if not found <= tolerance:
        raise ModelError(
            f"{path} was not written: when it was read back, its energies or forces had a relative "
            f"error of {found:.1e}, and only {tolerance:.0e} is allowed."
        )
    _log.info("Read back, it gives the model's energies and forces to %.0e", max(found, 1e-16))


def check_grades(
    model: Model, file: GradeFile, copy: Grader, elements: Sequence[str], dtype: str, path: Path
) -> None:
    """Raise unless `copy` gives the same grades as `model` with `file` on a test structure."""
    grader = ModelGrader(model, file, backend="native", precision="float64", exact=True)
    crystal = probes(elements)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the export has already warned of elements without data
        wanted, found = (x.grades(crystal)[:, 0] for x in (grader, copy))
    if not (np.abs(found - wanted) <= _GRADE_TOLERANCES[dtype] * wanted.clip(1)).all():
        raise ModelError(
            f"{path} was not written: when it was read back, its grades differed from those of "
            f"{file.path}. Try --exact, or build that file anew."
        )
    _log.info("It holds the grades of %s", file.path)
