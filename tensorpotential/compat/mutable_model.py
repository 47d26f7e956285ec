"""The state behind `TPModel`: instructions and weights that a script may change at any time.

A `Model` is immutable, but scripts for upstream GRACE load checkpoints into a model, replace its
instructions and assign to its variables. `MutableModel` makes a new `Model` whenever one of these
has happened. Each weight then comes from the first of these places that has it:

1. its `tf.Variable`, if the script has been given one;
2. the checkpoint that another `TPModel` loaded for its instruction (`Instruction.loaded_model`);
3. the previous `Model`;
4. the random number generator.

TensorFlow is needed only for the first. When a script asks for the instructions or the variables,
each instruction is replaced by a view: a `tf.Module` with the same settings, and with variables.
"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.errors import OptionError
from tensorpotential.execution.loading import ModelHolder
from tensorpotential.instructions.fit_record import FitRecord, InstructionDict, recorded
from tensorpotential.instructions.instruction import Instruction, instruction_tuple
from tensorpotential.instructions.model_yaml import ModelYaml
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import restore

_log = logging.getLogger(__name__)


class MutableModel(ModelHolder):
    """Instructions and weights that can change, and the `Model` that they currently stand for."""

    def __init__(self, instructions: Mapping[str, Any] | Iterable[Any], seed: int) -> None:
        self._seed = seed
        self._requested_dtype: str | None = None
        self._record = FitRecord()
        # The instructions or their views, in a dict or a list. A script may change it in place.
        self._items: Any = {}
        # The views that we have made. Those of another model are only read, and then replaced.
        self._own_views: dict[str, Any] = {}
        # The latest model, and the instructions that it was made from.
        self._model: Model | None = None
        self._made_from: tuple[Instruction, ...] = ()
        # The model of the last checkpoint that we loaded ourselves.
        self._checkpoint: Model | None = None
        # By instruction, the models of other checkpoints whose weights we have yet to take over.
        self._inherited: dict[str, Model] = {}
        # The random weights that no warning has mentioned yet.
        self._unreported: dict[str, np.ndarray] = {}
        self.instructions = instructions

    @property
    def instructions(self) -> Any:
        """The instructions as `tf.Module`s whose variables may be changed. Imports TensorFlow."""
        self._ensure_views()
        return self._items

    @instructions.setter
    def instructions(self, instructions: Mapping[str, Any] | Iterable[Any]) -> None:
        items = _copied(instructions)
        self._synchronize_views()  # This keeps what a script has assigned to the old variables.
        self._items = items
        loaded = {item.name: item.loaded_model for item in self._listed() if not _is_view(item)}
        self._inherited = self._inherited | {
            name: model for name, model in loaded.items() if model and model is not self._checkpoint
        }
        # A plain dict or list has no record, but the weights that it brings may.
        records = [recorded(instructions), *(model.record for model in self._inherited.values())]
        record = next(filter(None, records), self._record)
        if record != self._record:
            self._record, self._made_from = record, ()
        self._synchronize_views()

    @property
    def trainable_variables(self) -> list[Any]:
        """The `tf.Variable`s that a fit would change. Imports TensorFlow."""
        self._ensure_views()
        specs = self._current().lowered.weights
        return [x for name, x in self._variables().items() if specs[name].trainable]

    @property
    def keyed_by_position(self) -> bool:
        """Whether the instructions are a list, as in the oldest form of model.yaml."""
        return isinstance(self._items, list)

    def load_weights(self, prefix: Path) -> None:
        """Replace all weights with those of a checkpoint, and take its dtype."""
        plain = instruction_tuple(self._items)
        model = restore(ModelYaml(plain, self.keyed_by_position, self._record), prefix)
        if self._requested_dtype not in (None, model.dtype):
            _log.warning("%s is in %s, and so is the model now", prefix, model.dtype)
        for item in self._listed():
            if not _is_view(item):
                item.remember_loaded(model)
        self._checkpoint, self._inherited, self._unreported = model, {}, {}
        self._set_model(model)

    def snapshot(self) -> Model:
        """The model as it is now, for use. Warns once if some of its weights are random."""
        model = self._current()
        drawn, self._unreported = self._unreported, {}
        # Leave out the weights to which a script has assigned its own values in the meantime.
        names = [k for k, x in drawn.items() if np.allclose(model.weights.get(k, np.nan), x)]
        if len(names) == sum(not spec.is_setting for spec in model.lowered.weights.values()):
            _log.warning("No checkpoint has been loaded, so the model's weights are random")
        elif names:
            owners = dict.fromkeys(repr(name.partition("/")[0]) for name in names)
            _log.warning(
                "No checkpoint has given weights to %s, so those are random, as in a new model",
                ", ".join(owners),
            )
        return model

    def __getstate__(self) -> dict[str, Any]:
        """A copy or pickle holds the current weights once, and no TensorFlow objects."""
        model = self._current()
        plain = tuple(model.instructions.values())
        items = list(plain) if self.keyed_by_position else dict(model.instructions)
        replaced = {"_items": items, "_made_from": plain, "_own_views": {}, "_checkpoint": None}
        return vars(self) | replaced

    def _set_dtype(self, dtype: str) -> None:
        """Cast the weights if there are any yet. Random ones are drawn in this dtype later."""
        self._requested_dtype = dtype
        if (self._model or self._inherited) and self._current().dtype != dtype:
            self._set_model(self._current().cast(dtype))

    def _set_model(self, model: Model) -> None:
        """Make this the current model, and copy its weights into any variables."""
        self._model, self._made_from = model, instruction_tuple(self._items)
        if any(map(_is_view, self._listed())):
            self._write_views(model)

    def _listed(self) -> list[Any]:
        return list(self._items if self.keyed_by_position else self._items.values())

    def _variables(self) -> dict[str, Any]:
        """The variables of all views, by the names of their weights."""
        views = filter(_is_view, self._listed())
        return {name: x for view in views for name, x in view.variables_by_weight().items()}

    def _ensure_views(self) -> None:
        if not all(map(_is_view, self._listed())):
            self._write_views(self._current())

    def _synchronize_views(self) -> None:
        """If there are views, read their variables, and replace those of another model by ours."""
        if any(map(_is_view, self._listed())):
            self._write_views(self._current())

    def _write_views(self, model: Model) -> None:
        """Make every item one of our own views, with the weights of this model."""
        from tensorpotential.execution.tf.views import views_of

        views = self._own_views = views_of(model, self._own_views)
        by_name = InstructionDict(views, model.record)
        self._items = list(views.values()) if self.keyed_by_position else by_name
        self._model, self._made_from = model, instruction_tuple(self._items)

    def _current(self) -> Model:
        """The model as it is now. It is the same object for as long as nothing has changed."""
        plain, old = instruction_tuple(self._items), self._model
        variables = {name: np.asarray(x) for name, x in self._variables().items()}
        if old and not self._inherited and plain == self._made_from:
            if all(_identical(old.weights[name], x) for name, x in variables.items()):
                return old

        sources = ({item.name: old for item in plain} if old else {}) | self._inherited
        stored_dtype = next((source.dtype for source in sources.values()), None)
        declared_dtype = next(filter(None, (item.origin_dtype for item in plain)), None)
        dtype = stored_dtype or self._requested_dtype or declared_dtype or "float64"
        described = InstructionDict(plain, self._record)
        model, drawn = _assemble(described, variables, sources, dtype, self._seed)
        if sources or variables or declared_dtype:  # A model from a preset is meant to be random.
            self._unreported = self._unreported | {name: model.weights[name] for name in drawn}
        self._model, self._made_from, self._inherited = model, plain, {}
        if variables and all(map(_is_view, self._listed())):
            self._write_views(model)
        return model


def _copied(instructions: Mapping[str, Any] | Iterable[Any]) -> Any:
    """A new dict or list of the same instructions, which are checked."""
    items = instructions if isinstance(instructions, (Mapping, str)) else list(instructions)
    if not instruction_tuple(items):
        raise OptionError("a model needs instructions.")
    return dict(items) if isinstance(items, Mapping) else items


def _is_view(item: Any) -> bool:
    return not isinstance(item, Instruction)


def _identical(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and np.array_equal(a, b)


def _assemble(
    instructions: InstructionDict,
    variables: Mapping[str, np.ndarray],
    sources: Mapping[str, Model],
    dtype: str,
    seed: int,
) -> tuple[Model, list[str]]:
    """Make a model, and return it with the names of the weights that had to be drawn at random.

    Each weight comes from its variable, or else from the source model of its instruction.
    """
    fresh = Model(instructions, dtype=dtype, seed=seed)
    weights, dtypes, drawn = dict(fresh.weights), set(), []
    for name, spec in fresh.lowered.weights.items():
        owner = name.partition("/")[0]
        source = sources.get(owner)
        if source and name in source.weights:
            # A stored setting, such as a cutoff, must not override that of a changed instruction.
            if not spec.is_setting or source.instructions[owner] == fresh.instructions[owner]:
                weights[name] = source.weights[name]
        if name not in variables:
            if weights[name] is fresh.weights[name] and not spec.is_setting:
                drawn.append(name)
        elif not spec.always_double:
            weights[name] = variables[name]
            dtypes.add(variables[name].dtype.name)
        elif not np.array_equal(weights[name].astype(variables[name].dtype), variables[name]):
            weights[name] = variables[name]  # It was changed, and not merely cast with the others.
    # If a script has left the variables in both dtypes, `max` gives float64.
    return Model(instructions, weights, dtype=max(dtypes, default=dtype)), drawn
