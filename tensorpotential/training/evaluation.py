"""A model's errors on a data set. The native runtime gives them: it needs no compilation, and is
what the model will be used with."""

from collections.abc import Iterator, Sequence

import numpy as np

from tensorpotential._support.progress import tracked, working
from tensorpotential.data.frame import Frame
from tensorpotential.errors import StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT
from tensorpotential.model import Model
from tensorpotential.training.loss import Loss, labels_of
from tensorpotential.training.metrics import Tally
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.validation.comparison import Comparison, Predicted

_ATOMS_FOR_TABLES = 30_000  # from here on, spline tables save more time than they take to make


class Evaluator:
    def __init__(self, model: Model, atoms: int) -> None:
        with working("Preparing the model for evaluation"):
            exact = atoms < _ATOMS_FOR_TABLES
            self._predictor = Predictor(model, "native", exact=exact, quiet=True)

    def outputs(self, frame: Frame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those of a structure on which the model overflows are NaN."""
        try:
            result = self._predictor.predict(frame.structure, Detail.GRADIENT)
        except StructureError:
            return (
                np.full(1, np.nan),
                np.full((frame.atom_count, 3), np.nan),
                np.full((1, 6), np.nan),
            )
        assert result.gradient
        return (
            np.array([result.energy]),
            result.gradient.forces,
            -result.gradient.virial[None, VIRIAL_TO_VOIGT],
        )

    def tally(
        self, dataset: Dataset, batches: Sequence[np.ndarray], loss: Loss, groups: Sequence[str]
    ) -> Tally:
        tally = Tally.empty(groups)
        for batch in tracked(batches, len(batches), "Evaluating"):
            frames = [dataset[k] for k in batch.tolist()]
            outputs = [np.concatenate(x) for x in zip(*map(self.outputs, frames), strict=True)]
            labels = loss.weighted([labels_of(frame) for frame in frames])
            tally.add(loss, labels, outputs, [frame.groups for frame in frames])
            tally.count(batches=1)
        return tally

    def compare(self, name: str, dataset: Dataset, most: int) -> Comparison:
        frames = list(dataset.sample(most))
        return Comparison(name, frames, list(self._predictions(frames)), len(dataset))

    def _predictions(self, frames: Sequence[Frame]) -> Iterator[Predicted]:
        for frame in tracked(frames, len(frames), "Evaluating"):
            energy, forces, slopes = self.outputs(frame)
            stress = slopes[0] / frame.volume if frame.structure.pbc.all() else None
            yield Predicted(energy.item(), forces, stress)
