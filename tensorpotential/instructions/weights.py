"""What an instruction declares about each of its weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import Index, Number, Settings, Width

Shape = tuple[int, ...]
Initializer = Callable[[np.random.Generator, Shape], np.ndarray]
Distribution = Literal["random", "normal", "uniform", "zeros", "zero", "ones", "near_zero"]


@dataclass(frozen=True)
class WeightSpec:
    shape: Shape
    initializer: Initializer
    trainable: bool = True
    element_axes: tuple[int, ...] = ()  # each runs over the elements, or over their pairs
    always_double: bool = False
    is_setting: bool = False  # only a stored copy of one of the instruction's settings

    def check_shape(self, name: str, shape: Shape) -> None:
        if shape != self.shape:
            raise ModelError(
                f"the weight {name!r} has the shape {list(shape)}, "
                f"but its instruction needs {list(self.shape)}."
            )


class LoraConfig(Settings):
    """A weight W is frozen, and W + ΔW takes its place."""

    mode: Literal["lora", "additive", "full_additive"] = "lora"
    rank: Width | None = None
    alpha: Number = 1.0
    keep_dims: Index = 0


def normal(sigma: float = 1.0) -> Initializer:
    return lambda rng, shape: rng.normal(0, sigma, shape)


def equal_to(value: Any) -> Initializer:
    return lambda rng, shape: np.broadcast_to(value, shape)


def drawn_from(name: Distribution, sigma: float = 1.0) -> Initializer:
    match name:
        case "uniform":
            return lambda rng, shape: rng.uniform(-abs(sigma), abs(sigma), shape)
        case "zeros" | "zero" | "ones":
            return equal_to(float(name == "ones"))
    return normal(1e-8 if name == "near_zero" else abs(sigma))


def scale_and_spread(normalize: bool, inputs: int) -> tuple[float, float]:
    """1/√inputs goes either into the formula or into the initial weights."""
    return (1 / math.sqrt(inputs), 1.0) if normalize else (1.0, 1 / math.sqrt(inputs))
