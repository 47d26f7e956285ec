"""Computes extrapolation grades: from a model with their data, or from an export that has them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorpotential.execution.executor import Detail, Gradient
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.files import GradeFile
from tensorpotential.grades.instructions import (
    FEATURES,
    GRADES_AND_FEATURES,
    ClusterGrade,
    Head,
)
from tensorpotential.model import Model
from tensorpotential.model.formats.runtime_file import RuntimeFile
from tensorpotential.model.formats.saved_model import OpaqueSavedModel
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import GRADES


class HeadPredictor(Predictor):
    """Runs a head's program in place of the model's."""

    def __init__(
        self, model: Model, head: Head, with_gradient: bool = False, **options: Any
    ) -> None:
        self._head, self._with_gradient = head, with_gradient
        super().__init__(model, quiet=True, **options)

    def _program(self, elements: Sequence[str], tables: str | None = None) -> Program:
        assert isinstance(self.model, Model)
        whole, weights = self.model.lowered.program, self.model.weights
        program = self._head.program(whole, weights, elements, tables, self._with_gradient)
        self._sizes = {name: node.channels for name, node in program.outputs.items()}
        return program

    def values(self, structure: Structure, name: str) -> np.ndarray:
        with self._lock:
            executor, species = self.prepare(structure.numbers)
            size = self._sizes[name]
        return executor.output(structure, species, name, size)


class Grader:
    has_clusters = has_gradient = True

    def grades(self, structure: Structure) -> np.ndarray:
        """For each atom gamma; with clusters, then also sigma, the cluster and the features."""
        raise NotImplementedError

    def gradient(self, structure: Structure) -> Gradient:
        """The forces and the virial if the sum of gamma were the energy."""
        raise NotImplementedError


class ModelGrader(Grader):
    """Compiles nothing before it is asked. `options` are those of a Predictor."""

    def __init__(self, model: Model, file: GradeFile, **options: Any) -> None:
        self.model, self.file, self._options = model, file, options
        self._head = file.grade_of(model)
        self.has_clusters = isinstance(self._head, ClusterGrade)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.model, self.file, self._options)

    @cached_property
    def _plain(self) -> HeadPredictor:
        return HeadPredictor(self.model, self._head, **self._options)

    @cached_property
    def _differentiated(self) -> HeadPredictor:
        return HeadPredictor(self.model, self._head, with_gradient=True, **self._options)

    def grades(self, structure: Structure) -> np.ndarray:
        return self._plain.values(structure, GRADES_AND_FEATURES if self.has_clusters else GRADES)

    def coordinates(self, structure: Structure) -> np.ndarray:
        """Of each atom, in the basis of an active set."""
        return self._plain.values(structure, FEATURES)

    def gradient(self, structure: Structure) -> Gradient:
        gradient = self._differentiated.predict(structure, Detail.GRADIENT).gradient
        assert gradient
        return gradient


def _restore(model: Model, file: GradeFile, options: dict[str, Any]) -> ModelGrader:
    return ModelGrader(model, file, **options)


class RuntimeFileGrader(Grader):
    has_gradient = False

    def __init__(self, predictor: Predictor) -> None:
        assert isinstance(predictor.model, RuntimeFile)
        self._predictor, self._sizes = predictor, predictor.model.output_sizes
        self.has_clusters = GRADES_AND_FEATURES in self._sizes

    def grades(self, structure: Structure) -> np.ndarray:
        name = GRADES_AND_FEATURES if self.has_clusters else GRADES
        executor, species = self._predictor.prepare(structure.numbers)
        return executor.output(structure, species, name, self._sizes[name])


class SignatureGrader(Grader):
    """Runs a SavedModel's own graph, through TensorFlow."""

    def __init__(self, source: OpaqueSavedModel | Predictor) -> None:
        """A predictor of it saves loading it again."""
        self._source = source

    def _prepare(self, structure: Structure) -> tuple[Any, np.ndarray]:
        if not isinstance(self._source, Predictor):
            self._source = Predictor(self._source, quiet=True)
        return self._source.prepare(structure.numbers)

    def grades(self, structure: Structure) -> np.ndarray:
        executor, species = self._prepare(structure)
        return executor.grades(structure, species)

    def gradient(self, structure: Structure) -> Gradient:
        executor, species = self._prepare(structure)
        return executor.grade_gradient(structure, species)
