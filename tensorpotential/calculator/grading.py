"""The part of the calculator that gives extrapolation grades. docs/uncertainty.md describes it."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.locks import ForkSafeLock
from tensorpotential.calculator.results import Results, Values
from tensorpotential.errors import OptionError, suggest
from tensorpotential.execution.loading import load_model, reading, with_architecture
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.files import files_beside, own_cluster_file, read_grade_file
from tensorpotential.grades.graders import Grader, ModelGrader, RuntimeFileGrader, SignatureGrader
from tensorpotential.model import Model
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.runtime_file import RuntimeFile
from tensorpotential.model.locate import AnyPath, Location, locate
from tensorpotential.program.inference import GRADES

MODES = ("full", "gamma_only")
_OF_CLUSTERS = ("atomic_sigma", "gmm_cluster", "total_sigma", "features")
_OF_GRADIENT = ("dsigma_dr", "virial_sigma")


class NoGradesError(OptionError, RuntimeError):
    """Grades are asked of a model that has no data for them."""


class Grading:
    """A grade is computed when it is first read from `results`, so it costs nothing until then."""

    implemented_properties: list[str]
    results: Values
    _predictors: list[Predictor]
    _lock: ForkSafeLock

    def _start_grading(self, members: Sequence[Any], checkpoint: Any, enable: bool) -> None:
        self._location: Location | None = None  # where data are still to be looked for
        self._grader: Grader | None = None
        self._uq_mode: str | None = None
        if len(members) == 1 and isinstance(members[0], (str, os.PathLike)):
            self._location = locate(members[0], checkpoint).absolute()
        if enable and self.available_uq_modes:
            self._switch("gamma_only")

    @property
    def available_uq_modes(self) -> list[str]:
        """Empty if the model has no data for grades."""
        with self._lock:
            if self._location and not self._grader:
                self._grader = _own_grader(self._location, self._predictors[0])
            if not self._grader:
                return []
            return list(MODES) if self._grader.has_gradient else ["gamma_only"]

    def enable_uq(self, mode: str | None = None) -> None:
        """Adds gamma to `results`; in the mode "full", also the gradient of its sum."""
        mode = mode or "gamma_only"
        if mode not in MODES:
            raise OptionError(f"there is no mode {mode!r}. {suggest(mode, MODES)}")
        self._require_one_model()
        if not (available := self.available_uq_modes):
            beside = files_beside(self._location) if self._location else []
            raise NoGradesError(
                f"{beside[0]} is not known to belong to these weights. If it does, pass it to "
                "load_uq_artifacts; else run `grace_uq build --restart`."
                if beside
                else "this model has no data for grades. Make them with `grace_uq build`, and pass "
                "them to load_uq_artifacts; or an FS model's active set to set_active_set."
            )
        if mode not in available:
            raise NoGradesError("a runtime file has no gradient of gamma. Use its model instead.")
        self._switch(mode)

    def disable_uq(self) -> None:
        self._switch(None)

    def load_uq_artifacts(
        self,
        artifact_path: AnyPath,
        model_yaml: AnyPath | None = None,
        checkpoint: AnyPath | None = None,
        param_dtype: Any = None,
        compute_dsigma_dr: bool = True,
    ) -> None:
        """Attaches a cluster model. Only an export without instructions needs `model_yaml` and
        `checkpoint`, and the checkpoint's dtype wins over `param_dtype`."""
        self._require_one_model()
        with self._lock:
            self._follow_holders()
            predictor, path = self._predictors[0], Path(artifact_path).expanduser()
            model = load_model(model_yaml, checkpoint) if model_yaml else predictor.model
            with reading(path):
                file = read_grade_file(path)
            self._grader = ModelGrader(with_architecture(model), file, **_options(predictor))
            self._switch("full" if compute_dsigma_dr else "gamma_only")

    def set_active_set(self, filename: AnyPath) -> None:
        """Attaches the active set of an FS model, *.asi."""
        self.load_uq_artifacts(filename, compute_dsigma_dr=False)

    def _follow_holders(self) -> None:
        raise NotImplementedError

    def _require_one_model(self) -> None:
        if len(self._predictors) > 1:
            raise NoGradesError("an ensemble has no grades. Use its forces_std, or one member.")

    def _switch(self, mode: str | None) -> None:
        with self._lock:
            others = [name for name in self.implemented_properties if name != "gamma"]
            self.implemented_properties = [*others, "gamma"] if mode else others
            self._uq_mode, self.results = mode, {}

    def _renew_grader(self) -> None:
        """Gives the grader the backend, precision and threads that the model now has."""
        grader, predictor = self._grader, self._predictors[0]
        if isinstance(grader, ModelGrader):
            self._grader = ModelGrader(grader.model, grader.file, **_options(predictor))
        elif isinstance(grader, RuntimeFileGrader):
            self._grader = RuntimeFileGrader(predictor)

    def _forget_grades(self) -> None:
        if self._grader:
            self._grader = None
            self._switch(None)
            warnings.warn("The model has new weights, so its grades are now off.", stacklevel=2)

    def _offer_grades(self, results: Results, structure: Structure) -> None:
        if self._uq_mode and (grader := self._grader):
            keys = ["gamma", *_OF_CLUSTERS * grader.has_clusters]
            results.defer(keys, partial(_grades, grader, structure))
            if self._uq_mode == "full":
                results.defer(_OF_GRADIENT, partial(_gradient, grader, structure))


def _options(predictor: Predictor) -> dict[str, Any]:
    names = ["backend", "precision"] if isinstance(predictor.model, Model) else []
    return {name: getattr(predictor, name) for name in [*names, "exact", "threads"]}


def _own_grader(location: Location, predictor: Predictor) -> Grader | None:
    model = predictor.model
    if isinstance(model, RuntimeFile):
        return RuntimeFileGrader(predictor) if GRADES in model.output_sizes else None
    if isinstance(model, Model) and (file := own_cluster_file(location, model)):
        return ModelGrader(model, file, **_options(predictor))
    if location.kind == "SavedModel" and saved_model.has_grades(location.path):
        is_native = isinstance(model, Model)
        return SignatureGrader(saved_model.read_metadata(location.path) if is_native else predictor)
    return None


def _grades(grader: Grader, structure: Structure) -> Values:
    table = grader.grades(structure)
    # No comparison holds for NaN, so a grade that has overflowed would pass every threshold.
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
