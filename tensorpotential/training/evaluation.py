"""Measures a model's errors on a data set.

It uses the native runtime whatever the trainer is. That needs no compilation, and it is how users
will run the model.
"""

from collections.abc import Sequence

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.progress import tracked, working
from tensorpotential.data.frame import Frame
from tensorpotential.errors import StructureError
from tensorpotential.execution.executor import Detail
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT, Structure
from tensorpotential.model import Model
from tensorpotential.training.loss import Loss, Outputs, labels_of
from tensorpotential.training.metrics import Tally
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.validation.comparison import Comparison, Predicted

_ATOMS_FOR_TABLES = 30_000  # from here on, spline tables save more time than they take to make


class Evaluator:
    """Predicts labelled structures with one model. `atoms` is about how many it will see."""

    def __init__(self, model: Model, atoms: int) -> None:
        with working("Preparing the model for evaluation"):
            exact = atoms < _ATOMS_FOR_TABLES
            self._predictor = Predictor(model, "native", exact=exact, quiet=True)

    def outputs(self, frames: Sequence[Frame]) -> Outputs:
        """The predictions as the loss takes them. They are NaN where the model overflows."""
        return [np.concatenate(x) for x in zip(*map(self._outputs_of, frames), strict=True)]

    def free_atom_energies(self, elements: Sequence[str]) -> dict[str, float]:
        """The model's energy of a lone atom of each element."""
        numbers = np.array([SYMBOLS.index(symbol) for symbol in elements])
        positions = np.outer(range(len(numbers)), [self._predictor.cutoffs.max() + 1, 0, 0])
        row = Structure(numbers, positions, np.zeros((3, 3)), np.zeros(3, bool))
        energies = self._predictor.predict(row, Detail.ENERGY).energies
        return dict(zip(elements, energies.tolist(), strict=True))

    def _outputs_of(self, frame: Frame) -> Outputs:
        try:
            result = self._predictor.predict(frame.structure, Detail.GRADIENT)
        except StructureError:
            return [np.full(shape, np.nan) for shape in [1, (frame.atom_count, 3), (1, 6)]]
        assert result.gradient
        strain_slopes = -result.gradient.virial[None, VIRIAL_TO_VOIGT]
        return np.array([result.energy]), result.gradient.forces, strain_slopes

    def tally(
        self, dataset: Dataset, batches: Sequence[np.ndarray], loss: Loss, groups: Sequence[str]
    ) -> Tally:
        """The sums of the loss and the errors over these batches of the set."""
        tally = Tally.empty(groups)
        for batch in tracked(batches, len(batches), "Evaluating"):
            frames = [dataset[k] for k in batch.tolist()]
            labels = loss.weighted([labels_of(frame) for frame in frames])
            tally.add(loss, labels, self.outputs(frames), [frame.groups for frame in frames])
            tally.count(batches=1)
        return tally

    def compare(self, name: str, dataset: Dataset, most: int) -> Comparison:
        """Labels and predictions for the report, of up to `most` structures of the set."""
        frames, predictions = list(dataset.sample(most)), []
        for frame in tracked(frames, len(frames), "Evaluating"):
            energy, forces, slopes = self._outputs_of(frame)
            stress = slopes[0] / frame.volume if frame.structure.pbc.all() else None
            predictions.append(Predicted(energy.item(), forces, stress))
        return Comparison(name, frames, predictions, len(dataset))
