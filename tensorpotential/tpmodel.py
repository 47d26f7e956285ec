"""`TPModel`: a model whose weights can change, as scripts know it. `Model` does the work."""

import logging
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential import conversions
from tensorpotential.backends.sources import ModelHolder
from tensorpotential.descriptors import AUTO, find_descriptor
from tensorpotential.errors import OptionError, suggest
from tensorpotential.formats.checkpoint import restore
from tensorpotential.formats.locate import AnyPath
from tensorpotential.instructions.codec import ModelYaml
from tensorpotential.instructions.instruction import Instruction, in_sequence
from tensorpotential.model import Model
from tensorpotential.precision import precision_name
from tensorpotential.summary import summarize

__all__ = ["ExtractBasisFunctions", "TPModel"]

# Scripts take it that an instruction keeps the weights that were loaded for it, also in another
# TPModel. So each one's last loaded model is remembered, by its id, for as long as it lives.
_LOADED: dict[int, Model] = {}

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

    def __init__(
        self,
        instructions: Mapping[str, Any] | Iterable[Any],
        compute_function: ExtractBasisFunctions | None = None,
        *,
        name: str = "TPModel",
        seed: int = 42,
    ) -> None:
        if not isinstance(compute_function, (ExtractBasisFunctions, type(None))):
            raise OptionError("the compute function must be an ExtractBasisFunctions, or None.")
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
        self._inherited = {i.name: _LOADED[id(i)] for i in self._listed() if id(i) in _LOADED}
        first = self._listed()[0]
        self._awaits_checkpoint = isinstance(first, Instruction) and bool(first.origin_dtype)
        self._awaits_checkpoint &= not self._inherited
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
        self._read_views()

    @property
    def trainable_variables(self) -> list[Any]:
        self.instructions  # noqa: B018 (makes the views)
        specs = self._current().lowered.weights
        return [x for name, x in self._variables().items() if specs[name].trainable]

    @property
    def keyed_by_position(self) -> bool:
        return isinstance(self._items, list)

    def build(
        self,
        param_dtype: Any = None,
        *_: Any,
        float_dtype: Any = None,
        dtype: Any = None,
        **others: Any,
    ) -> None:
        """Sets the dtype of weights that are yet to be drawn. A checkpoint brings its own."""
        _warn_of_unknown("build", others, "param_dtype", "dtype")
        if dtype := param_dtype or float_dtype or dtype:
            self._requested_dtype = precision_name(dtype)
            if self._model and self._model.dtype != self._requested_dtype:
                _log.warning("The model has its weights already, and stays %s", self._model.dtype)

    def decorate_compute_function(self, *_: Any, jit_compile: bool = True, **others: Any) -> None:
        _warn_of_unknown("decorate_compute_function", others)
        self._jit_compile, self._function = jit_compile, None

    def compute(self, input_data: Mapping[str, Any]) -> dict[str, Any]:
        """The signature `compute` of a SavedModel, on tensors or arrays."""
        from tensorpotential.backends.tf import graph
        from tensorpotential.backends.tf.arrays import without_tf32

        model, sources = self.snapshot(), self.descriptor_sources
        if self._function is None or self._function[0] is not model:
            found = {name: find_descriptor(model, name, sources[name]) for name in self._extracted}
            self._function = (
                model,
                graph.compiled(graph.FlatGraph(model, found).compute, self._jit_compile),
            )
        with without_tf32():
            return self._function[1](graph.completed(input_data))

    def summary(self, verbose: int = 1) -> str:
        model = self._current()
        return summarize(model.instructions.values(), model.lowered, model.dtype, verbose)

    def export_to_yaml(self, filename: AnyPath) -> None:
        conversions.export_fs_file(self.snapshot(), Path(filename).expanduser())

    def save_model(self, path: AnyPath, jit_compile: bool = True, *_: Any, **others: Any) -> None:
        _warn_of_unknown("save_model", others, "gmm_uq_model")
        if others.get("gmm_uq_model") is not None:
            _log.warning("gmm_uq_model has no effect: `grace_uq build` exports with grades")
        if set(self.descriptor_sources.values()) - {AUTO}:
            raise OptionError(
                "a SavedModel has only the descriptors of AUTO. Use this TPModel itself."
            )
        target = Path(path).expanduser()
        conversions.export_saved_model(self.snapshot(), target, None, jit_compile, self._extracted)

    def load_weights(self, prefix: Path) -> None:
        model = restore(ModelYaml(in_sequence(self._items), self.keyed_by_position), prefix)
        if self._requested_dtype not in (None, model.dtype):
            _log.warning("%s is in %s, and so is the model now", prefix, model.dtype)
        for item in (item for item in self._listed() if not _is_view(item)):
            if id(item) not in _LOADED:
                weakref.finalize(item, _LOADED.pop, id(item))
            _LOADED[id(item)] = model
        self._model, self._made_from = model, in_sequence(self._items)
        self._awaits_checkpoint, self._inherited = False, {}
        if any(map(_is_view, self._listed())):
            self._show(model)

    def snapshot(self) -> Model:
        if self._awaits_checkpoint:
            self._awaits_checkpoint = False
            _log.warning("No checkpoint has been loaded, so the model's weights are random")
        return self._current()

    def __getstate__(self) -> dict[str, Any]:
        model = self._current()
        plain = tuple(model.instructions.values())
        items = list(plain) if self.keyed_by_position else dict(model.instructions)
        return {**vars(self), "_items": items, "_made_from": plain, "_function": None, "_views": {}}

    def _listed(self) -> list[Any]:
        return list(self._items if self.keyed_by_position else self._items.values())

    def _variables(self) -> dict[str, Any]:
        views = filter(_is_view, self._listed())
        return {name: x for view in views for name, x in view.variables_by_weight().items()}

    def _read_views(self) -> None:
        if any(map(_is_view, self._listed())):
            self._show(self._current())

    def _show(self, model: Model) -> None:
        from tensorpotential.backends.tf.views import views_of

        views = self._views = views_of(model, self._views)
        self._items = list(views.values()) if self.keyed_by_position else views
        self._model, self._made_from = model, in_sequence(self._items)

    def _current(self) -> Model:
        plain, old = in_sequence(self._items), self._model
        viewed = {name: np.asarray(x) for name, x in self._variables().items()}
        if (
            old
            and plain == self._made_from
            and all(_equal(old.weights[k], x) for k, x in viewed.items())
        ):
            return old
        sources = self._inherited or ({item.name: old for item in plain} if old else {})
        fallback = next((source.dtype for source in sources.values()), None)
        fallback = fallback or self._requested_dtype or plain[0].origin_dtype or "float64"
        self._model = _assembled(plain, viewed, sources, fallback, self._seed)
        self._made_from, self._inherited = plain, {}
        if viewed and all(map(_is_view, self._listed())):
            self._show(self._model)
        return self._model


def _warn_of_unknown(method: str, given: Mapping[str, Any], *own: str) -> None:
    """Scripts pass the reference's keywords, of which some mean nothing here."""
    known = [*own, "jit_compile", "float_dtype", "input_signature_float_dtype"]
    for key in (key for key in given if key not in known):
        _log.warning(
            "TPModel.%s ignores the unknown keyword %r. %s", method, key, suggest(key, known)
        )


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
    instructions: tuple[Instruction, ...],
    viewed: Mapping[str, np.ndarray],
    sources: Mapping[str, Model],
    dtype: str,
    seed: int,
) -> Model:
    """Each weight comes from its variable, else from its instruction's source, else by chance."""
    fresh = Model(instructions, dtype=dtype, seed=seed)
    weights, dtypes = dict(fresh.weights), set()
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
    return Model(instructions, weights, dtype=max(dtypes, default=dtype))
