"""What `grace_uq predict` and `grace_uq select` share: their files, and their calculator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.grading import NoGradesError
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.prediction_files import (
    PREDICTED,
    Row,
    check_prediction_output,
    output_format,
    write_predictions,
)
from tensorpotential.data.reading import check_source
from tensorpotential.data.structure_file import StructureFile
from tensorpotential.errors import DataError
from tensorpotential.grades.graders import Grader
from tensorpotential.model.locate import locate

T = TypeVar("T")

# Columns that only a DataFrame can hold. Those named cand_ describe the candidate atoms.
_ONLY_IN_TABLES = ("features", "cand_atom_index", "cand_features", "cand_gamma")
# Columns of an earlier prediction, which must not stay beside the new ones.
_OUTDATED = (
    *(*PREDICTED.values(), "gamma", "sigma", "cand_feature_gamma_min", "cand_artifact_sha256"),
    *(*_ONLY_IN_TABLES, "force_spread"),
)


@dataclass(frozen=True)
class PoolJob:
    """The inputs and the output of a command that grades a pool of structures."""

    pool: Path
    options: ReadOptions
    output: Path
    model: str | None = None
    checkpoint: str | None = None
    artifact: Path | None = None  # a cluster model or an active set; by default the model's own
    threads: int | None = None

    def check_files(self, further_models: Sequence[str] = ()) -> None:
        """Refuse a missing pool, and an output that would replace an input."""
        check_source(self.pool)  # first, since locating the model may download it
        inputs = [self.pool, *filter(None, [self.artifact])]
        if self.model:
            inputs += locate(self.model, self.checkpoint).files
        inputs += [path for model in further_models for path in locate(model).files]
        check_prediction_output(self.output, inputs)

    def calculator(self) -> TPCalculator:
        """Load the model, with its grades switched on."""
        assert self.model
        calc = TPCalculator(
            self.model,
            enable_uq_if_available=False,
            checkpoint=self.checkpoint,
            threads=self.threads,
        )
        has_instructions = hasattr(calc.models[0], "instructions")
        if self.artifact and has_instructions:
            calc.load_uq_artifacts(self.artifact, compute_dsigma_dr=False)
        elif calc.available_uq_modes:
            calc.enable_uq()
        elif has_instructions:
            raise NoGradesError(
                f"{self.model} has no data for grades. Name a gmm_artifacts.npz or an .asi file "
                "with --artifact; `grace_uq build` and `grace_uq activeset` make them."
            )
        else:
            raise NoGradesError(f"{self.model} has no grades. Pass the model it was exported from.")
        return calc

    def save(self, pool: StructureFile, rows: Mapping[int, Row], with_atoms: bool = True) -> None:
        """Write the structures that `rows` names, in that order and with those values.

        The values of an earlier prediction are dropped.
        """
        if output_format(self.output) != "pickle":
            rows = {
                index: {key: x for key, x in row.items() if key not in _ONLY_IN_TABLES}
                for index, row in rows.items()
            }
        write_predictions(pool, rows, self.output, _OUTDATED, with_atoms)


def grader_of(calc: TPCalculator) -> Grader:
    """The object that computes the calculator's grades, without energies and forces."""
    assert calc.ensemble.grader
    return calc.ensemble.grader


def grade_each(pool: StructureFile, grade: Callable[[int], T], stop: bool = False) -> dict[int, T]:
    """Call `grade` with each structure's index, and return the results as `graded` does."""
    return graded(pool, ((k, partial(grade, k)) for k in pool.atoms), stop)


def graded(
    pool: StructureFile, computations: Iterable[tuple[int, Callable[[], T]]], stop: bool = False
) -> dict[int, T]:
    """Run the computation for each structure's index, and return the results by index.

    A structure that fails draws a warning, or with `stop` an error.
    """
    found = pool.results(computations, "Grading", stop)
    if not found:
        raise DataError("no structure could be graded, for the reasons above.")
    return found
