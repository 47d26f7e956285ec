"""A model: instructions, and their weights as NumPy arrays."""

import functools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorpotential._support.precision import precision_name
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.instructions.fit_record import Distances, FitRecord, InstructionDict, recorded
from tensorpotential.instructions.instruction import Instruction, instruction_tuple
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.weights import WeightSpec
from tensorpotential.program.weight_store import StoredArray, WeightStore

_log = logging.getLogger(__name__)


def checked_selection(elements: Sequence[str], known: Sequence[str]) -> list[str]:
    """Check that the chosen elements are among the known ones and distinct, and list them."""
    chosen = [elements] if isinstance(elements, str) else list(elements)
    for symbol in chosen:
        if symbol not in known:
            raise OptionError(f"the model has no element {symbol!r}. It has {', '.join(known)}.")
    if not chosen or len(set(chosen)) < len(chosen):
        raise OptionError(f"the elements cannot be {chosen}. List at least one, and each once.")
    return [str(symbol) for symbol in chosen]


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
        self._dtype = precision_name(dtype)
        typed = [item.for_dtype(self._dtype) for item in instruction_tuple(instructions)]
        given = WeightStore.of(weights or {}).entries()
        entries = {k: x if isinstance(x, StoredArray) else np.asarray(x) for k, x in given.items()}
        self.lowered = lower(typed, self._dtype, WeightStore(entries))
        # State that longer bases keep their range, or the files of this model would be refused.
        undecided, decision = self.lowered.undecided_bases, {"cuts_longer_bases": False}
        self._instructions = tuple(
            item.model_copy(update=decision) if item.name in undecided else item for item in typed
        )
        self._record = recorded(instructions).of_elements(self.elements)
        specs = self.lowered.weights
        if weights is None:
            rng = np.random.default_rng(seed)
            entries = {name: spec.initializer(rng, spec.shape) for name, spec in specs.items()}
            for name in self.lowered.truncated:
                _log.warning(
                    "The cutoff of %r is longer than that of the radial basis, where bonds end, "
                    "so the energy jumps there. Shorten it",
                    name,
                )
        for name in entries.keys() - specs.keys():
            raise ModelError(f"no instruction has a weight {name!r}.")
        self._weights = WeightStore(
            {name: self._checked(name, spec, entries.get(name)) for name, spec in specs.items()}
        )

    def _checked(
        self, name: str, spec: WeightSpec, entry: np.ndarray | StoredArray | None
    ) -> np.ndarray | StoredArray:
        """A weight as a read-only array of the right dtype, with its shape and values checked."""
        if entry is None:
            raise ModelError(f"the weight {name!r} is missing.")
        dtype = "float64" if spec.always_double else self._dtype
        if isinstance(entry, StoredArray):
            if (entry.shape, entry.dtype.name) == (spec.shape, dtype):
                return entry
            entry = entry.read()
        with np.errstate(over="ignore"):  # reported below
            array = np.array(entry, dtype)
        spec.check_shape(name, array.shape)
        if not np.isfinite(array).all():
            raise ModelError(f"the weight {name!r} holds NaN or infinity, as after a diverged fit.")
        array.flags.writeable = False
        return array

    @property
    def instructions(self) -> Mapping[str, Instruction]:
        """The instructions by name. This is a copy, so changing it does not change the model."""
        return InstructionDict(self._instructions, self._record)

    @property
    def record(self) -> FitRecord:
        """What the model's fit has recorded about its data."""
        return self._record

    @property
    def shortest_distances(self) -> Distances | None:
        """For each pair of elements, the shortest distance in the training data, if it is known."""
        return self._record.shortest_distances

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """The weights as read-only arrays, by "<instruction>/<variable>"."""
        return self._weights

    @property
    def dtype(self) -> str:
        """The precision of the weights: "float32" or "float64"."""
        return self._dtype

    @property
    def elements(self) -> tuple[str, ...]:
        """The chemical symbols, in the order of their indices."""
        return self.lowered.program.elements

    @property
    def cutoff(self) -> float:
        """The largest distance, in Å, at which two atoms are neighbours."""
        return float(self.lowered.program.cutoffs.max())

    def cast(self, dtype: Any) -> "Model":
        """Return the same model with its weights in another precision."""
        return Model(self.instructions, self._weights, dtype=dtype)

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> "Model":
        """Return a model in which these weights replace those of the same names."""
        return Model(self.instructions, {**self._weights, **weights}, dtype=self._dtype)

    def with_record(self, record: FitRecord) -> "Model":
        """Return the same model with another record."""
        return Model(InstructionDict(self._instructions, record), self._weights, dtype=self._dtype)

    def reduce_elements(self, elements: Sequence[str]) -> "Model":
        """Return a model for only these elements, in this order, with the same results."""
        old, new = self.elements, checked_selection(elements, self.elements)
        singles = np.array([old.index(symbol) for symbol in new])
        pairs = (singles[:, None] * len(old) + singles).ravel()
        weights = {}
        for name, spec in self.lowered.weights.items():
            kept = {k: singles if spec.shape[k] == len(old) else pairs for k in spec.element_axes}
            if 0 in kept:  # This reads only those elements of a weight that is still in its file.
                weights[name] = self._weights.slices(name, kept.pop(0).tolist())
            else:
                weights[name] = self._weights[name]
            for axis, indices in kept.items():
                weights[name] = weights[name].take(indices, axis)
        instructions = [item.for_elements(old, new) for item in self._instructions]
        described = InstructionDict(instructions, self._record)
        return Model(described, weights, dtype=self._dtype)

    def __repr__(self) -> str:
        count = sum(math.prod(spec.shape) for spec in self.lowered.weights.values())
        return f"<Model of {' '.join(self.elements)}: {count:,} {self.dtype} weights>"

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(Model, dtype=self._dtype)
        return make, (self.instructions, self._weights.entries())
