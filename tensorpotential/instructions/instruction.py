"""The base class of all instructions, the types of their settings, and `InstructionManager`."""

import logging
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from tensorpotential._support.chemistry import symbol_problem
from tensorpotential._support.limits import MAX_DEGREE, MAX_INSTRUCTIONS, MAX_WIDTH
from tensorpotential._support.yaml_text import flag_from_text
from tensorpotential.errors import ModelError, closest, suggest

if TYPE_CHECKING:
    from tensorpotential.instructions.lowering import Context, Value
    from tensorpotential.model import Model

_log = logging.getLogger(__name__)

# The managers whose `with` blocks are open, from the outermost to the innermost.
_OPEN: ContextVar[tuple["InstructionManager", ...]] = ContextVar("open_managers", default=())


class InstructionManager(dict[str, "Instruction"]):
    """A dict of instructions by name, which collects those that are made in its `with` block."""

    def __init__(self, dense_nbr: bool = False) -> None:
        super().__init__()

    def register(self, instruction: "Instruction") -> None:
        """Add an instruction. Its name must not be taken by another."""
        if self.setdefault(instruction.name, instruction) is not instruction:
            raise ModelError(f"two instructions are named {instruction.name!r}. Rename one.")

    def get_instructions(self) -> dict[str, "Instruction"]:
        """The instructions by name, as a plain dict."""
        return dict(self)

    def __enter__(self) -> "InstructionManager":
        _OPEN.set((*_OPEN.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _OPEN.set(_OPEN.get()[:-1])


# Keys that any class accepts, and that never change a result. The training hints steer a fit, so
# they are kept and written back to model.yaml. The other inert keys are dropped.
_TRAINING_HINTS = ("no_weight_decay", "simplify", "init", "init_vars", "init_type")
_INERT_KEYS = frozenset(_TRAINING_HINTS).union(
    "dense_nbr lm_first return_hidden_target n_in init_norm downscale_embedding_size "
    "full_origin_norm".split()
)


class Name(str):
    """The value of a setting that refers to an earlier instruction by its name."""


def _name_of(reference: Any) -> Any:
    """A reference is a name, an instruction, or the mapping that stands for one in model.yaml."""
    if isinstance(reference, Mapping) and set(reference) == {"_instruction_", "name"}:
        return reference["name"]
    return reference.name if hasattr(reference, "as_instruction") else reference


def _check_symbols(element_map: Any) -> Any:
    for symbol in element_map if isinstance(element_map, Mapping) else ():
        if problem := symbol_problem(symbol):
            raise ValueError(problem)
    return element_map


def _check_indices(element_map: dict[str, int]) -> dict[str, int]:
    if not element_map or sorted(element_map.values()) != list(range(len(element_map))):
        raise ValueError("the indices must be 0, 1, 2, …, each used once")
    return element_map


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is expected")
    return value


# The types of settings. pydantic checks every value against the type of its key.
Number = Annotated[float, BeforeValidator(_not_a_flag)]
Positive = Annotated[Number, Field(gt=0)]
Index = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)]
Degree = Annotated[Index, Field(le=MAX_DEGREE)]
Width = Annotated[Index, Field(ge=1, le=MAX_WIDTH)]
EnvelopeOrder = Annotated[
    Number, Field(ge=1, le=100), AfterValidator(lambda p: p if p % 1 else int(p))
]
Widths = Annotated[tuple[Width, ...], Field(max_length=32)]
Symmetries = tuple[tuple[Index, Literal[-1, 1]], ...]
ElementMap = Annotated[
    dict[str, Index], BeforeValidator(_check_symbols), AfterValidator(_check_indices)
]
Activation = Literal["tanh", "sigmoid", "silu"]
Ref = Annotated[str, BeforeValidator(_name_of), AfterValidator(Name)]
Refs = Annotated[tuple[Ref, ...], Field(min_length=1, max_length=MAX_INSTRUCTIONS)]


class Settings(pydantic.BaseModel):
    """The base class for keyword arguments that are checked once and cannot be changed."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


class Instruction(Settings):
    """One layer of a model: it computes a named array from the arrays of earlier instructions.

    A subclass declares its settings as annotations, and its formula in `lower`. An instruction is
    immutable. Its weights belong to the `Model`.
    """

    name: Annotated[str, Field(pattern=r"^[^/]+$")]

    # Keys of this class that upstream GRACE writes, and that have no effect.
    ignored_keys: ClassVar[frozenset[str]] = frozenset()
    # Keys that added weights before upstream GRACE 0.5. They are accepted only with the value null.
    retired_keys: ClassVar[frozenset[str]] = frozenset()
    # Whether the class accepts the settings of other classes, as it does in upstream GRACE.
    ignores_other_settings: ClassVar[bool] = False
    # Whether the L2 regularization of a fit has a term for this instruction. The term covers its
    # own weights and all weights that its inputs depend on.
    has_l2_term: ClassVar[bool] = False

    # This holds `loaded_model`. It is a slot because pydantic neither copies nor pickles slots.
    __slots__ = ("_loaded_model",)

    _hints: dict[str, Any] = PrivateAttr(default_factory=dict)
    _origin_dtype: str | None = PrivateAttr(None)

    def __init__(self, /, **given: Any) -> None:
        cls = type(self)
        given.setdefault("name", cls.__name__)
        where = f"instruction {reprlib.repr(given['name'])} ({cls.__name__})"
        for key, value in given.items():
            if key in cls.retired_keys and value is not None:
                raise ModelError(
                    f"{where}: {key!r} had weights of its own in upstream GRACE before 0.5, "
                    "and such models are not supported. Fit the model again."
                )
            if key not in {*cls.model_fields, *_INERT_KEYS, *cls.ignored_keys, *cls.retired_keys}:
                _check_other_key(cls, key, given, where)
        try:
            super().__init__(**{key: given[key] for key in given if key in cls.model_fields})
        except pydantic.ValidationError as error:
            raise ModelError(f"{where}: {_explain(error, given)}") from None
        hints = {key: given.get(key) for key in _TRAINING_HINTS if key not in cls.model_fields}
        self._hints = {k: flag_from_text(x) for k, x in hints.items() if isinstance(x, (bool, str))}
        if managers := _OPEN.get():
            managers[-1].register(self)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    @property
    def training_hints(self) -> Mapping[str, Any]:
        """The keys that steer a fit and do not change the formula, such as `no_weight_decay`."""
        return self._hints

    @property
    def origin_dtype(self) -> str | None:
        """The dtype of the file or model that this instruction comes from."""
        return self._origin_dtype

    @property
    def loaded_model(self) -> "Model | None":
        """The model with the weights that a `TPModel` last loaded for this very object, if any.

        In upstream GRACE an instruction owns its weights, so scripts expect to find them again when
        they put the instruction into another `TPModel`. A copy of the instruction has no weights.
        """
        return getattr(self, "_loaded_model", None)

    def remember_loaded(self, model: "Model") -> None:
        """Set `loaded_model`. A `Model` holds copies of its instructions, so no cycle arises."""
        object.__setattr__(self, "_loaded_model", model)

    def as_instruction(self) -> "Instruction":
        """Return this instruction. The views in `TPModel.instructions` have this method too."""
        return self

    def for_dtype(self, dtype: str) -> "Instruction":
        """Copy this instruction for a model of this dtype, such that its formula stays the same."""
        copy = self.model_copy()
        copy._origin_dtype = dtype
        return copy

    def for_elements(self, old: Sequence[str], new: Sequence[str]) -> "Instruction":
        """Copy this instruction for a model whose elements change from `old` to `new`."""
        changes: dict[str, Any] = {}
        for key, value in vars(self).items():
            if key == "element_map":
                changes[key] = {symbol: index for index, symbol in enumerate(new)}
            elif key == "number_of_atom_types" and value is not None:
                changes[key] = len(new)
            elif key in ("atomic_shift_map", "avg_n_neigh") and isinstance(value, dict):
                known = {symbol: value[index] for index, symbol in enumerate(old)}
                mean = sum(known.values()) / len(known)  # for an element that is added
                changes[key] = {index: known.get(symbol, mean) for index, symbol in enumerate(new)}
        return self.model_copy(update=changes)

    def lower(self, ctx: "Context") -> "Value":
        """Declare the weights, and build the nodes that compute this instruction's array."""
        raise NotImplementedError


def _check_other_key(
    cls: type[Instruction], key: str, given: Mapping[str, Any], where: str
) -> None:
    """Refuse a key that is no setting of this class, unless it is known to change nothing.

    Many classes of upstream GRACE ignore every key that they do not know, so its files carry
    settings of other classes and of earlier releases. Those are accepted. A misspelt setting is
    not, and nor is a value for a key that no class has: a later release may give it a meaning.
    """
    from tensorpotential.instructions.catalog import CLASSES  # which imports this module

    value = given[key]
    is_known = any(key in other.model_fields for other in CLASSES.values())
    may_be_misspelt = closest(key, cls.model_fields.keys() - given.keys())
    is_harmless = (is_known or value is None) and not may_be_misspelt
    if not (cls.ignores_other_settings and (is_harmless or (is_known and value is None))):
        raise ModelError(f"{where}: unknown key {key!r}. {suggest(key, cls.model_fields)}")
    if value is not None and flag_from_text(value) is not False:
        _log.warning("%s: %r has no effect on this class, here or in upstream GRACE", where, key)


def instruction_tuple(instructions: Mapping[str, Any] | Iterable[Any]) -> tuple[Instruction, ...]:
    """The instructions of a dict or a list, in order. Anything else in it is refused."""
    items = instructions.values() if isinstance(instructions, Mapping) else instructions
    if not isinstance(items, Iterable) or isinstance(items, str):
        items = [items]
    items = list(items)
    for item in items:
        if not hasattr(item, "as_instruction"):
            raise ModelError(
                f"{reprlib.repr(item)} is not an instruction. "
                "Pass what load_instructions or a preset returns."
            )
    return tuple(item.as_instruction() for item in items)


def _explain(error: pydantic.ValidationError, given: Mapping[str, Any]) -> str:
    """Word pydantic's first complaint as a sentence about a key of model.yaml."""
    problems = error.errors(include_url=False)
    key, *inner = problems[0]["loc"]
    if key not in given:
        return f"the key {key!r} is missing. Add it."
    if problems[0]["type"] in ("missing", "extra_forbidden") and inner:
        verb = "lacks the" if problems[0]["type"] == "missing" else "has an unknown"
        return f"{key!r} {verb} entry {inner[-1]!r}."
    reasons = (p["msg"].removeprefix("Value error, ") for p in problems if p["loc"][0] == key)
    reason = ", or ".join(dict.fromkeys(text[0].lower() + text[1:] for text in reasons))
    return f"{key!r} cannot be {reprlib.repr(given[str(key)])}: {reason}."
