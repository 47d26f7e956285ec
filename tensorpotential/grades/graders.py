"""Evaluates extrapolation grades: from a model and a data file, or from an export with grades."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from tensorpotential.execution.executor import Detail, Gradient
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.files import GradeFile, own_cluster_file
from tensorpotential.grades.formulas import FEATURES, GRADES_AND_FEATURES, ClusterGrade, Head
from tensorpotential.model import Model
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.runtime_file import RuntimeFile
from tensorpotential.model.locate import Location
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import GRADES


class HeadPredictor(Predictor):
    """A predictor that computes the outputs of a `Head` instead of the model's energy."""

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
        """Compute one output of the head, as [atom, channel]."""
        with self._lock:
            executor, species = self.prepare(structure.numbers)
            size = self._sizes[name]
        return executor.output(structure, species, name, size)


class Grader:
    """Computes the grades of structures. Each subclass serves one source of grades."""

    has_clusters = has_gradient = True

    def grades(self, structure: Structure) -> np.ndarray:
        """Return a row for each atom. Its first column is gamma.

        With a cluster model, it is followed by sigma, the index of the cluster, and the features.
        """
        raise NotImplementedError

    def gradient(self, structure: Structure) -> Gradient:
        """Return the forces and the virial that the sum of gamma would have as an energy."""
        raise NotImplementedError

    def with_options_of(self, predictor: Predictor) -> "Grader":
        """Return a grader with the backend, precision and threads of the model's new predictor."""
        return self


class ModelGrader(Grader):
    """Grades with a model and its active set or cluster model.

    `options` are those of a `Predictor`. Nothing is compiled before the first grade is needed.
    """

    def __init__(self, model: Model, file: GradeFile, **options: Any) -> None:
        self.model, self.file, self._options = model, file, options
        self._head = file.grade_of(model)
        self.has_clusters = isinstance(self._head, ClusterGrade)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(ModelGrader, **self._options), (self.model, self.file)

    @classmethod
    def matching(cls, predictor: Predictor, model: Model, file: GradeFile) -> "ModelGrader":
        """Make a grader that runs with the same options as `predictor`, as far as they apply."""
        options = {x: getattr(predictor, x) for x in ("exact", "threads", "device")}
        if isinstance(predictor.model, Model):
            options |= {"backend": predictor.requested_backend, "precision": predictor.precision}
        return cls(model, file, **options)

    def with_options_of(self, predictor: Predictor) -> Grader:
        return self.matching(predictor, self.model, self.file)

    @cached_property
    def _plain(self) -> HeadPredictor:
        return HeadPredictor(self.model, self._head, **self._options)

    @cached_property
    def _differentiated(self) -> HeadPredictor:
        return HeadPredictor(self.model, self._head, with_gradient=True, **self._options)

    @property
    def as_energy(self) -> Predictor:
        """A predictor whose energy of each atom is its grade. It can run a batch, as any can."""
        return self._differentiated

    def grades(self, structure: Structure) -> np.ndarray:
        return self._plain.values(structure, GRADES_AND_FEATURES if self.has_clusters else GRADES)

    def coordinates(self, structure: Structure) -> np.ndarray:
        """Return each atom's descriptor in the basis of the active set."""
        return self._plain.values(structure, FEATURES)

    def gradient(self, structure: Structure) -> Gradient:
        gradient = self._differentiated.predict(structure, Detail.GRADIENT).gradient
        assert gradient
        return gradient


class RuntimeFileGrader(Grader):
    """Grades with a runtime file that has the grades compiled into it."""

    has_gradient = False

    def __init__(self, predictor: Predictor) -> None:
        assert isinstance(predictor.model, RuntimeFile)
        self._predictor, self._sizes = predictor, predictor.model.output_sizes
        self.has_clusters = GRADES_AND_FEATURES in self._sizes

    def with_options_of(self, predictor: Predictor) -> Grader:
        return RuntimeFileGrader(predictor)

    def grades(self, structure: Structure) -> np.ndarray:
        name = GRADES_AND_FEATURES if self.has_clusters else GRADES
        executor, species = self._predictor.prepare(structure.numbers)
        return executor.output(structure, species, name, self._sizes[name])


class SignatureGrader(Grader):
    """Grades with a SavedModel's own signatures, through TensorFlow."""

    def __init__(self, source: saved_model.OpaqueSavedModel | Predictor) -> None:
        """Pass the SavedModel's predictor if there is one, so it is not loaded twice."""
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


def own_grader(location: Location, predictor: Predictor) -> Grader | None:
    """Make a grader from the data that came with a model, or return None if there are none."""
    model = predictor.model
    if isinstance(model, RuntimeFile):
        return RuntimeFileGrader(predictor) if GRADES in model.output_sizes else None
    if isinstance(model, Model) and (file := own_cluster_file(location, model)):
        return ModelGrader.matching(predictor, model, file)
    if location.kind == "SavedModel" and saved_model.has_grades(location.path):
        is_native = isinstance(model, Model)
        return SignatureGrader(saved_model.read_metadata(location.path) if is_native else predictor)
    return None
