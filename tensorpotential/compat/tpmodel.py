"""`TPModel`: a model whose weights can change, as scripts know it. `Model` does the work."""

import logging
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.precision import precision_name
from tensorpotential.errors import OptionError, checks_keywords
from tensorpotential.execution.loading import ModelHolder
from tensorpotential.export import writing
from tensorpotential.instructions.instruction import Instruction, in_sequence
from tensorpotential.instructions.model_yaml import ModelYaml
from tensorpotential.instructions.shortest_distances import InstructionDict, recorded
from tensorpotential.model import Model
from tensorpotential.model.descriptors import AUTO, find_descriptor
from tensorpotential.model.formats.checkpoint import restore
from tensorpotential.model.locate import AnyPath
from tensorpotential.model.summary import summarize

# Scripts take it that an instruction keeps the weights that were loaded for it, also in another
# TPModel. So each one's last loaded model is remembered, by its id, for as long as it lives.
_LOADED: dict[int, Model] = {}

# The dtype in which upstream GRACE takes bond vectors. Its release 0.5 has the second name.
_INPUT_DTYPE = ("input_signature_float_dtype", "float_dtype")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtractBasisFunctions:
    """Says which reductions give the descriptors 1L_basis and 2L_basis."""

    reduce_1L_instruction_name: str = AUTO
    reduce_2L_instruction_name: str = AUTO
    extract_1L_basis: bool = True
    extract_2L_basis: bool = False


class TPModel(ModelHolder):
    """`instructions` is what `load_instructions` or a preset gives."""

    @checks_keywords()
    def __init__(
        self,
        instructions: Mapping[str, Any] | Iterable[Any],
        compute_function: ExtractBasisFunctions | None = None,
        train_function: Any = None,  # used only within upstream GRACE's fits
        aux_compute: Any = None,
        *,
        name: str = "TPModel",
        seed: int = 42,
    ) -> None:
        if not isinstance(compute_function, (ExtractBasisFunctions, type(None))):
            raise OptionError("the compute function must be an ExtractBasisFunctions, or None.")
        if aux_compute:
            raise OptionError(
                "aux_compute is not supported. Leave it out: every export has `compute_energy`."
            )
        self.name = name
        self.descriptor_sources = {}
        self._extracted: list[str] = []
        if chosen := compute_function:
            names = chosen.reduce_1L_instruction_name, chosen.reduce_2L_instruction_name
            self.descriptor_sources = {"1L_basis": names[0], "2L_basis": names[1]}
            self._extracted = ["1L_basis"] * chosen.extract_1L_basis
            self._extracted += ["2L_basis"] * chosen.extract_2L_basis
        self._seed, self._jit_compile = seed, True
        self._requested_dtype: str | None = None
        self._model: Model | None = None
        self._made_from: tuple[Instruction, ...] = ()
        self._function: tuple[Model, Any] | None = None
        self._views: dict[str, Any] = {}  # our own; those of another model are only read, once
        self._items = _copied(instructions)
        self._shortest_distances = recorded(instructions)
        self._loaded: Model | None = None  # what our own last checkpoint held
        self._inherited = self._loaded_elsewhere()
        self._drawn: dict[str, np.ndarray] = {}  # random weights that have not been reported yet
        self._read_views()

    @property
    def instructions(self) -> Any:
        """Each is a tf.Module whose variables may be changed. Reading this imports TensorFlow."""
        if not all(map(_is_view, self._listed())):
            self._show(self._current())
        return self._items

    @instructions.setter
    def instructions(self, instructions: Mapping[str, Any] | Iterable[Any]) -> None:
        items = _copied(instructions)
        self._read_views()  # what a script has done to the variables outlives them
        self._items = items
        self._shortest_distances = recorded(instructions) or self._shortest_distances
        self._inherited = self._inherited | self._loaded_elsewhere()
        self._read_views()

    @property
    def trainable_variables(self) -> list[Any]:
        self.instructions  # noqa: B018 (makes the views)
        specs = self._current().lowered.weights
        return [x for name, x in self._variables().items() if specs[name].trainable]

    @property
    def keyed_by_position(self) -> bool:
        return isinstance(self._items, list)

    @checks_keywords("input_signature_float_dtype", "jit_compile")
    def build(
        self,
        param_dtype: Any = None,
        *further: Any,
        float_dtype: Any = None,
        dtype: Any = None,
        **others: Any,
    ) -> None:
        """Set the dtype of the weights. A checkpoint that is loaded later brings its own.

        `further` are upstream GRACE's `input_signature_float_dtype` and `jit_compile`. The first
        changes nothing, since `compute` takes bond vectors of either dtype.
        """
        others |= _by_name(further, "input_signature_float_dtype", "jit_compile")
        if "jit_compile" in others:
            self.decorate_compute_function(jit_compile=others["jit_compile"])
        dtypes = {precision_name(x) for x in (param_dtype, float_dtype, dtype) if x is not None}
        if len(dtypes) > 1:
            raise OptionError(
                "the dtype is given as float32 and as float64. Give only param_dtype."
            )
        if dtypes:
            self._requested_dtype = dtypes.pop()
            if (self._model or self._inherited) and self._current().dtype != self._requested_dtype:
                self._adopt(self._current().cast(self._requested_dtype))

    @checks_keywords(*_INPUT_DTYPE)
    def decorate_compute_function(
        self, *further: Any, jit_compile: bool = True, **others: Any
    ) -> None:
        """Say whether XLA compiles `compute`. `further` are as in `build`."""
        given = _by_name(further, "input_signature_float_dtype", "jit_compile")
        self._jit_compile, self._function = given.get("jit_compile", jit_compile), None

    def compute(self, input_data: Mapping[str, Any]) -> dict[str, Any]:
        """The signature `compute` of a SavedModel, on tensors or arrays."""
        from tensorpotential.execution.tf import graph
        from tensorpotential.execution.tf.arrays import without_tf32

        model, sources = self.snapshot(), self.descriptor_sources
        if self._function is None or self._function[0] is not model:
            found = {name: find_descriptor(model, name, sources[name]) for name in self._extracted}
            self._function = (
                model,
                graph.compiled(graph.FlatGraph(model, found).compute, self._jit_compile),
            )
        with without_tf32():
            return self._function[1](graph.completed(input_data))

    @checks_keywords("separator", "separator_length")  # they only style upstream GRACE's text
    def summary(self, verbose: int = 1, **others: Any) -> str:
        model = self._current()
        return summarize(model.instructions.values(), model.lowered, model.dtype, verbose)

    @checks_keywords()
    def export_to_yaml(self, filename: AnyPath) -> None:
        writing.export_fs_file(self.snapshot(), Path(filename).expanduser())

    @checks_keywords(*_INPUT_DTYPE, "gmm_uq_model")
    def save_model(
        self, path: AnyPath, jit_compile: bool = True, *further: Any, **others: Any
    ) -> None:
        """Write a SavedModel. `further` are `input_signature_float_dtype` and `gmm_uq_model`."""
        others |= _by_name(further, "input_signature_float_dtype", "gmm_uq_model")
        if others.get("gmm_uq_model") is not None:
            raise OptionError(
                "leave out gmm_uq_model, and export with `grace_uq build`, which adds the grades."
            )
        for key in _INPUT_DTYPE:
            if precision_name(others.get(key) or "float64") != "float64":
                raise OptionError(f"a SavedModel takes its inputs in float64. Leave out {key}.")
        if set(self.descriptor_sources.values()) - {AUTO}:
            raise OptionError(
                "a SavedModel has only the descriptors of AUTO. Use this TPModel itself."
            )
        target = Path(path).expanduser()
        writing.export_saved_model(self.snapshot(), target, None, jit_compile, self._extracted)

    def load_weights(self, prefix: Path) -> None:
        plain = in_sequence(self._items)
        model = restore(ModelYaml(plain, self.keyed_by_position, self._shortest_distances), prefix)
        if self._requested_dtype not in (None, model.dtype):
            _log.warning("%s is in %s, and so is the model now", prefix, model.dtype)
        for item in (item for item in self._listed() if not _is_view(item)):
            if id(item) not in _LOADED:
                weakref.finalize(item, _LOADED.pop, id(item))
            _LOADED[id(item)] = model
        self._loaded, self._inherited, self._drawn = model, {}, {}
        self._adopt(model)

    def snapshot(self) -> Model:
        model = self._current()
        drawn, self._drawn = self._drawn, {}
        # A script may have assigned its own values since.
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
        model = self._current()
        plain = tuple(model.instructions.values())
        items = list(plain) if self.keyed_by_position else dict(model.instructions)
        return {**vars(self), "_items": items, "_made_from": plain, "_function": None, "_views": {}}

    def _listed(self) -> list[Any]:
        return list(self._items if self.keyed_by_position else self._items.values())

    def _loaded_elsewhere(self) -> dict[str, Model]:
        """For each instruction whose weights another TPModel has loaded, the model with them."""
        found = {item.name: _LOADED.get(id(item)) for item in self._listed()}
        return {name: model for name, model in found.items() if model and model is not self._loaded}

    def _adopt(self, model: Model) -> None:
        self._model, self._made_from = model, in_sequence(self._items)
        if any(map(_is_view, self._listed())):
            self._show(model)

    def _variables(self) -> dict[str, Any]:
        views = filter(_is_view, self._listed())
        return {name: x for view in views for name, x in view.variables_by_weight().items()}

    def _read_views(self) -> None:
        if any(map(_is_view, self._listed())):
            self._show(self._current())

    def _show(self, model: Model) -> None:
        from tensorpotential.execution.tf.views import views_of

        views = self._views = views_of(model, self._views)
        self._items = (
            list(views.values())
            if self.keyed_by_position
            else InstructionDict(views, model.shortest_distances)
        )
        self._model, self._made_from = model, in_sequence(self._items)

    def _current(self) -> Model:
        plain, old = in_sequence(self._items), self._model
        viewed = {name: np.asarray(x) for name, x in self._variables().items()}
        if (
            old
            and not self._inherited
            and plain == self._made_from
            and all(_equal(old.weights[k], x) for k, x in viewed.items())
        ):
            return old
        sources = ({item.name: old for item in plain} if old else {}) | self._inherited
        origin = next(filter(None, (item.origin_dtype for item in plain)), None)
        fallback = next((source.dtype for source in sources.values()), None)
        fallback = fallback or self._requested_dtype or origin or "float64"
        described = InstructionDict(plain, self._shortest_distances)
        self._model, drawn = _assembled(described, viewed, sources, fallback, self._seed)
        if sources or viewed or origin:  # otherwise it is a new model, and random as expected
            self._drawn = self._drawn | {name: self._model.weights[name] for name in drawn}
        self._made_from, self._inherited = plain, {}
        if viewed and all(map(_is_view, self._listed())):
            self._show(self._model)
        return self._model


def _by_name(values: tuple[Any, ...], *names: str) -> dict[str, Any]:
    if len(values) > len(names):
        raise OptionError(f"there are too many arguments. The last one is {names[-1]}.")
    return dict(zip(names, values, strict=False))


def _copied(instructions: Mapping[str, Any] | Iterable[Any]) -> Any:
    items = instructions if isinstance(instructions, (Mapping, str)) else list(instructions)
    if not in_sequence(items):
        raise OptionError("a model needs instructions.")
    return dict(items) if isinstance(items, Mapping) else items


def _is_view(item: Any) -> bool:
    return not isinstance(item, Instruction)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return a.dtype == b.dtype and np.array_equal(a, b)


def _assembled(
    instructions: InstructionDict,
    viewed: Mapping[str, np.ndarray],
    sources: Mapping[str, Model],
    dtype: str,
    seed: int,
) -> tuple[Model, list[str]]:
    """The model, and the names of the weights that were drawn at random.

    Each weight comes from its variable, else from its instruction's source, else by chance.
    """
    fresh = Model(instructions, dtype=dtype, seed=seed)
    weights, dtypes, drawn = dict(fresh.weights), set(), []
    for name, spec in fresh.lowered.weights.items():
        owner = name.partition("/")[0]
        source = sources.get(owner)
        if source and name in source.weights:
            if not spec.is_setting or source.instructions[owner] == fresh.instructions[owner]:
                weights[name] = source.weights[name]
        if name in viewed and spec.always_double:  # a script may have cast it along with the rest
            if np.array_equal(weights[name].astype(viewed[name].dtype), viewed[name]):
                continue
        if name in viewed:
            weights[name] = viewed[name]
            dtypes |= set() if spec.always_double else {viewed[name].dtype.name}
        elif weights[name] is fresh.weights[name] and not spec.is_setting:
            drawn.append(name)
    return Model(instructions, weights, dtype=max(dtypes, default=dtype)), drawn
