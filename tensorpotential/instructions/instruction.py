"""The base of all instructions, and the types of their settings."""

import reprlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import ModelError, closest, suggest
from tensorpotential.limits import MAX_DEGREE, MAX_WIDTH

if TYPE_CHECKING:
    from tensorpotential.instructions.lowering import Context, Value

# Keys of any class that never change a result, and that we therefore do not keep.
_INERT_KEYS = frozenset(
    "dense_nbr lm_first no_weight_decay simplify return_hidden_target n_in init init_vars "
    "init_type init_norm downscale_embedding_size full_origin_norm".split()
)


def _name_of(reference: Any) -> Any:
    if isinstance(reference, Mapping) and set(reference) == {"_instruction_", "name"}:
        return reference["name"]
    return reference.name if isinstance(reference, Instruction) else reference


def _check_elements(element_map: dict[str, int]) -> dict[str, int]:
    for symbol in element_map:
        if symbol not in SYMBOLS:
            raise ValueError(f"{symbol!r} is no chemical element")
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
EnvelopeOrder = Annotated[Number, Field(ge=1, le=100)]
Widths = Annotated[tuple[Width, ...], Field(max_length=32)]
Symmetries = tuple[tuple[Index, Literal[-1, 1]], ...]
ElementMap = Annotated[dict[str, Index], AfterValidator(_check_elements)]
Activation = Literal["tanh", "sigmoid", "silu"]
Ref = Annotated[str, BeforeValidator(_name_of)]  # the name of an earlier instruction
Refs = Annotated[tuple[Ref, ...], Field(min_length=1)]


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
                inert = closest(key, _INERT_KEYS) and not closest(key, cls.model_fields)
                hint = suggest(key, _INERT_KEYS if inert else cls.model_fields)
                raise ModelError(f"{where}: unknown key {key!r}. {hint}")
        try:
            super().__init__(**{key: given[key] for key in given if key in cls.model_fields})
        except pydantic.ValidationError as error:
            raise ModelError(f"{where}: {_explain(error, given)}") from None

    def lower(self, ctx: "Context") -> "Value":
        """Declare the weights, and build the nodes that compute this instruction's array."""
        raise NotImplementedError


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
