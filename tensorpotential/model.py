"""A model: instructions, and their weights as NumPy arrays."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorpotential.errors import ModelError, OptionError
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.weights import WeightSpec

PRECISIONS = ("float32", "float64")


def precision_name(dtype: Any) -> str:
    """Takes the name, or a NumPy or TensorFlow dtype."""
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    if not isinstance(name, str) or name not in PRECISIONS:
        raise OptionError(f"the precision cannot be {dtype!r}. Use 'float32' or 'float64'.")
    return name


class Model:
    """An immutable GRACE model.

    `instructions` is what a preset returns, or the `instructions` of another model. `weights` maps
    "<instruction>/<variable>" to an array; without it they are drawn at random, from `seed`.
    """

    def __init__(
        self,
        instructions: Mapping[str, Instruction] | Iterable[Instruction],
        weights: Mapping[str, np.ndarray] | None = None,
        *,
        dtype: Any = "float64",
        seed: int = 0,
    ) -> None:
        ordered = instructions.values() if isinstance(instructions, Mapping) else instructions
        self._instructions = tuple(ordered)
        self._dtype = precision_name(dtype)
        given = {name: np.asarray(array) for name, array in (weights or {}).items()}
        self.lowered = lower(self._instructions, self._dtype, given)
        specs = self.lowered.weights
        if weights is None:
            rng = np.random.default_rng(seed)
            given = {name: spec.initializer(rng, spec.shape) for name, spec in specs.items()}
        for name in given.keys() - specs.keys():
            raise ModelError(f"no instruction has a weight {name!r}.")
        self._weights = {name: self._checked(name, spec, given) for name, spec in specs.items()}

    def _checked(self, name: str, spec: WeightSpec, given: Mapping[str, np.ndarray]) -> np.ndarray:
        if name not in given:
            raise ModelError(f"the weight {name!r} is missing.")
        array = np.array(given[name], "float64" if spec.always_double else self._dtype)
        if array.shape != spec.shape:
            raise ModelError(
                f"the weight {name!r} has the shape {list(array.shape)}, "
                f"but its instruction needs {list(spec.shape)}."
            )
        if not np.isfinite(array).all():
            raise ModelError(f"the weight {name!r} holds NaN or infinity, as after a diverged fit.")
        array.flags.writeable = False
        return array

    @property
    def instructions(self) -> Mapping[str, Instruction]:
        return MappingProxyType({item.name: item for item in self._instructions})

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        return MappingProxyType(self._weights)

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def elements(self) -> tuple[str, ...]:
        """The chemical symbols, in the order of their indices."""
        return self.lowered.program.elements

    @property
    def cutoff(self) -> float:
        """The largest distance, in Å, at which two atoms are neighbours."""
        return float(self.lowered.program.cutoffs.max())

    def __repr__(self) -> str:
        count = sum(array.size for array in self._weights.values())
        return f"<Model of {' '.join(self.elements)}: {count:,} {self.dtype} weights>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._instructions, self._weights, self._dtype)


def _restore(
    instructions: tuple[Instruction, ...], weights: dict[str, np.ndarray], dtype: str
) -> Model:
    return Model(instructions, weights, dtype=dtype)
