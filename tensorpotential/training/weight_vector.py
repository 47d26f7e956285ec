"""The weights that a fit changes, as one vector."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tensorpotential.errors import InputError
from tensorpotential.instructions.display_names import display_name
from tensorpotential.model import Model
from tensorpotential.program.graph import in_order

_REGULARIZED = ("FunctionReduceN", "FCRight2Left", "CollectInvarBasis")


class WeightVector:
    def __init__(self, model: Model, patterns: Sequence[str] | None = None) -> None:
        """A weight is trained if the name under which users know it contains a pattern."""
        shown = {}
        for name, spec in model.lowered.weights.items():
            owner, path = name.split("/", 1)
            if spec.trainable:
                shown[name] = f"{display_name(model.instructions[owner], path)}:0"
        self.names = [k for k, x in shown.items() if not patterns or any(p in x for p in patterns)]
        if not self.names:
            raise InputError(
                "fit.trainable_variable_names matches none of the model's variables, which are "
                f"{', '.join(dict.fromkeys(shown.values()))}."
            )
        self.unmatched = [p for p in patterns or () if not any(p in x for x in shown.values())]
        self._model = model
        self.sizes = [math.prod(model.weights[name].shape) for name in self.names]
        self.decays = ["reducing_" in shown[name] for name in self.names]

    @property
    def l2_factors(self) -> np.ndarray:
        """Each linear map counts its own weights and all that its inputs depend on."""
        counts = Counter(
            getattr(node.op, "name", None)
            for name, item in self._model.instructions.items()
            if type(item).__name__ in _REGULARIZED
            for node in in_order([self._model.lowered.trace[name].node])
        )
        return np.repeat(np.array([counts[k] for k in self.names], self._model.dtype), self.sizes)

    def __len__(self) -> int:
        return sum(self.sizes)

    def fits(self, arrays: Mapping[str, np.ndarray]) -> bool:
        weights = self._model.weights
        return all(k in arrays and arrays[k].shape == weights[k].shape for k in self.names)

    def joined(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [arrays[name].ravel() for name in self.names], dtype=self._model.dtype
        )

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        pieces = zip(
            self.names, np.split(np.asarray(vector), np.cumsum(self.sizes)[:-1]), strict=True
        )
        return {name: x.reshape(self._model.weights[name].shape) for name, x in pieces}

    def model(self, vector: np.ndarray) -> Model:
        old = self._model
        return Model(old.instructions, {**old.weights, **self.split(vector)}, dtype=old.dtype)
