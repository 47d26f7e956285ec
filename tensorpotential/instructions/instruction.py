"""The base of all instructions, and the types of their settings."""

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

_log = logging.getLogger(__name__)


# Collects the instructions that a piece of Python makes.

_OPEN: ContextVar[tuple["InstructionManager", ...]] = ContextVar("open_managers", default=())


class InstructionManager(dict[str, "Instruction"]):
    """Instructions by name. Within a `with` block it takes in every new one."""

    def __init__(self, dense_nbr: bool = False) -> None:
        super().__init__()

    def register(self, instruction: "Instruction") -> None:
        if self.setdefault(instruction.name, instruction) is not instruction:
            raise ModelError(f"two instructions are named {instruction.name!r}. Rename one.")

    def get_instructions(self) -> dict[str, "Instruction"]:
        return dict(self)

    def __enter__(self) -> "InstructionManager":
        _OPEN.set((*_OPEN.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _OPEN.set(_OPEN.get()[:-1])


def announce(instruction: "Instruction") -> None:
    for manager in _OPEN.get()[-1:]:
        manager.register(instruction)


if TYPE_CHECKING:
    from tensorpotential.instructions.lowering import Context, Value

# Keys of any class that never change a result. Those that steer a fit are kept, the others not.
_TRAINING_HINTS = ("no_weight_decay", "simplify", "init", "init_vars", "init_type")
_INERT_KEYS = frozenset(_TRAINING_HINTS).union(
    "dense_nbr lm_first return_hidden_target n_in init_norm downscale_embedding_size "
    "full_origin_norm".split()
)


class Name(str):
    """Marks a setting as the name of an earlier instruction."""


def _name_of(reference: Any) -> Any:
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
    """Checked, immutable keyword arguments."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


class Instruction(Settings):
    """Computes one named array from earlier ones."""

    name: Annotated[str, Field(pattern=r"^[^/]+$")]

    ignored_keys: ClassVar[frozenset[str]] = frozenset()
    retired_keys: ClassVar[frozenset[str]] = frozenset()  # had weights once; must now be null
    ignores_other_settings: ClassVar[bool] = False  # as this class does in upstream GRACE

    _hints: dict[str, Any] = PrivateAttr(default_factory=dict)
    _origin_dtype: str | None = PrivateAttr(None)

    def __init__(self, /, **given: Any) -> None:
        cls = type(self)
        given.setdefault("name", cls.__name__)
        where = f"instruction {reprlib.repr(given['name'])} ({cls.__name__})"
        for key, value in given.items():
            if key in cls.retired_keys and value is not None:
                raise ModelError(
                    f"{where}: {key!r} had weights of its own in releases before 0.5, and such "
                    "models are not supported. Fit the model again."
                )
            if key not in {*cls.model_fields, *_INERT_KEYS, *cls.ignored_keys, *cls.retired_keys}:
                _check_other_key(cls, key, given, where)
        try:
            super().__init__(**{key: given[key] for key in given if key in cls.model_fields})
        except pydantic.ValidationError as error:
            raise ModelError(f"{where}: {_explain(error, given)}") from None
        hints = {key: given.get(key) for key in _TRAINING_HINTS if key not in cls.model_fields}
        self._hints = {k: flag_from_text(x) for k, x in hints.items() if isinstance(x, (bool, str))}
        announce(self)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    @property
    def training_hints(self) -> Mapping[str, Any]:
        return self._hints

    @property
    def origin_dtype(self) -> str | None:
        """The dtype of the file or model that this instruction comes from."""
        return self._origin_dtype

    def as_instruction(self) -> "Instruction":
        """Whatever stands in for an instruction has this method too."""
        return self

    def for_dtype(self, dtype: str) -> "Instruction":
        """The same formula, in a model of this dtype."""
        copy = self.model_copy()
        copy._origin_dtype = dtype
        return copy

    def for_elements(self, old: Sequence[str], new: Sequence[str]) -> "Instruction":
        """The same formula, in a model that keeps only some of its elements."""
        changes: dict[str, Any] = {}
        for key, value in vars(self).items():
            if key == "element_map":
                changes[key] = {symbol: index for index, symbol in enumerate(new)}
            elif key == "number_of_atom_types" and value is not None:
                changes[key] = len(new)
            elif key in ("atomic_shift_map", "avg_n_neigh") and isinstance(value, dict):
                changes[key] = {index: value[old.index(symbol)] for index, symbol in enumerate(new)}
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
        inert = closest(key, _INERT_KEYS) and not closest(key, cls.model_fields)
        hint = suggest(key, _INERT_KEYS if inert else cls.model_fields)
        raise ModelError(f"{where}: unknown key {key!r}. {hint}")
    if value is not None and flag_from_text(value) is not False:
        _log.warning("%s: %r has no effect on this class, here or in upstream GRACE", where, key)


def in_sequence(instructions: Mapping[str, Any] | Iterable[Any]) -> tuple[Instruction, ...]:
    items = instructions.values() if isinstance(instructions, Mapping) else instructions
    if not isinstance(items, Iterable) or isinstance(items, str):
        items = [items]
    items = list(items)
    for item in items:
        if not hasattr(item, "as_instruction"):
            raise ModelError(
                f"{reprlib.repr(item)} is no instruction. "
                "Pass what load_instructions or a preset returns."
            )
    return tuple(item.as_instruction() for item in items)


def _explain(error: pydantic.ValidationError, given: Mapping[str, Any]) -> str:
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
