"""A file of candidate structures, and the calculator that grades them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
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

_ONLY_IN_TABLES = ("features", "cand_atom_index", "cand_features", "cand_gamma")
_OUTDATED = (
    *(*PREDICTED.values(), "gamma", "sigma", "cand_feature_gamma_min", "cand_artifact_sha256"),
    *_ONLY_IN_TABLES,
)


@dataclass(frozen=True)
class PoolJob:
    """What `grace_uq predict` and `grace_uq select` have in common."""

    pool: Path
    options: ReadOptions
    output: Path
    model: str | None = None
    checkpoint: str | None = None
    artifact: Path | None = None
    threads: int | None = None

    def check_files(self) -> None:
        check_source(self.pool)  # before a download
        inputs = [self.pool, *filter(None, [self.artifact])]
        if self.model:
            inputs += locate(self.model, self.checkpoint).files
        check_prediction_output(self.output, inputs)

    def calculator(self) -> TPCalculator:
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
            raise NoGradesError(f"{self.model} has no grades. Pass the model that it comes from.")
        return calc

    def save(self, pool: StructureFile, rows: Mapping[int, Row], with_atoms: bool = True) -> None:
        """These structures in this order, with these values in place of earlier predictions."""
        if output_format(self.output) != "pickle":
            rows = {
                index: {key: x for key, x in row.items() if key not in _ONLY_IN_TABLES}
                for index, row in rows.items()
            }
        write_predictions(pool, rows, self.output, _OUTDATED, with_atoms)


def grader_of(calc: TPCalculator) -> Grader:
    assert calc._grader
    return calc._grader


def digest_of(artifact: Path) -> str:
    return sha256(artifact.read_bytes()).hexdigest()


def grade_each(pool: StructureFile, grade: Callable[[int], T], stop: bool = False) -> dict[int, T]:
    found = pool.results(((k, partial(grade, k)) for k in pool.atoms), "Grading", stop)
    if not found:
        raise DataError("no structure could be graded, for the reasons above.")
    return found
