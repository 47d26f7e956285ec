"""The weights that a fit changes, as one vector."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tensorpotential.errors import InputError
from tensorpotential.instructions.builtin.readouts import (
    TrainableShiftTarget,
    TrainableShiftTarget_v2,
)
from tensorpotential.instructions.display_names import display_name
from tensorpotential.model import Model
from tensorpotential.program.graph import in_order


def _moves_a_known_free_atom(model: Model, instruction: str) -> bool:
    """Whether this instruction is a shift that must stay fixed, to keep the free atoms right."""
    shifts = TrainableShiftTarget, TrainableShiftTarget_v2
    return bool(model.record.free_atoms) and isinstance(model.instructions[instruction], shifts)


class WeightVector:
    """Converts between a model's trained weights by name, and the vector that optimizers see."""

    def __init__(self, model: Model, patterns: Sequence[str] | None = None) -> None:
        """With `patterns`, only the weights whose shown name contains one of them are trained."""
        shown = {}
        for name, spec in model.lowered.weights.items():
            owner, path = name.split("/", 1)
            if spec.trainable and not _moves_a_known_free_atom(model, owner):
                shown[name] = f"{display_name(model.instructions[owner], path)}:0"
        self.names = [k for k, x in shown.items() if not patterns or any(p in x for p in patterns)]
        if not self.names:
            raise InputError(
                "fit.trainable_variable_names matches none of the model's variables, which are "
                f"{', '.join(dict.fromkeys(shown.values()))}."
            )
        self.unmatched = [p for p in patterns or () if not any(p in x for x in shown.values())]
        self._model = model
        self.shapes = [model.weights[name].shape for name in self.names]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        ends = np.cumsum(self.sizes).tolist()
        self._layout = [
            (name, slice(end - size, end), model.weights[name].shape)
            for name, size, end in zip(self.names, self.sizes, ends, strict=True)
        ]
        self.decays = ["reducing_" in shown[name] for name in self.names]

    @property
    def l2_factors(self) -> np.ndarray:
        """How often each weight counts in the L2 term.

        As in upstream GRACE, each linear map counts its own weights and all that its inputs use.
        """
        counts = Counter(
            getattr(node.op, "name", None)
            for name, item in self._model.instructions.items()
            if item.has_l2_term
            for node in in_order([self._model.lowered.trace[name].node])
        )
        return np.repeat(np.array([counts[k] for k in self.names], self._model.dtype), self.sizes)

    def __len__(self) -> int:
        return sum(self.sizes)

    def fits(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether there is an array of the right shape for each trained weight."""
        weights = self._model.weights
        return all(k in arrays and arrays[k].shape == weights[k].shape for k in self.names)

    def joined(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """The arrays of the trained weights, one after the other."""
        return np.concatenate(
            [arrays[name].ravel() for name in self.names], dtype=self._model.dtype
        )

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """The reverse of `joined`. The arrays are views of the vector."""
        return {name: vector[place].reshape(shape) for name, place, shape in self._layout}

    def model(self, vector: np.ndarray) -> Model:
        """The model with these values of its trained weights."""
        return self._model.with_weights(self.split(vector))
