"""The declaration of a weight: its shape, its initial values, and whether it is trained."""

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
    """All that is known of a weight apart from its values."""

    shape: Shape
    initializer: Initializer
    trainable: bool = True
    element_axes: tuple[int, ...] = ()  # the axes that run over the elements, or over their pairs
    always_double: bool = False
    is_setting: bool = False  # true for a stored copy of a setting, such as a cutoff

    def check_shape(self, name: str, shape: Shape) -> None:
        """Raise if an array of this shape cannot be this weight."""
        if shape != self.shape:
            raise ModelError(
                f"the weight {name!r} has the shape {list(shape)}, "
                f"but its instruction needs {list(self.shape)}."
            )


class LoraConfig(Settings):
    """The settings of low-rank adaptation, which trains only ΔW in W + ΔW and freezes W."""

    mode: Literal["lora", "additive", "full_additive"] = "lora"
    rank: Width | None = None
    alpha: Number = 1.0
    keep_dims: Index = 0


def normal(sigma: float = 1.0) -> Initializer:
    """An initializer that draws from a normal distribution with the mean 0."""
    return lambda rng, shape: rng.normal(0, sigma, shape)


def equal_to(value: Any) -> Initializer:
    """An initializer that gives this number or array."""
    return lambda rng, shape: np.broadcast_to(value, shape)


def drawn_from(name: Distribution, sigma: float = 1.0) -> Initializer:
    """The initializer that a setting such as `init_vars` names. `sigma` is its width."""
    match name:
        case "uniform":
            return lambda rng, shape: rng.uniform(-abs(sigma), abs(sigma), shape)
        case "zeros" | "zero" | "ones":
            return equal_to(float(name == "ones"))
    return normal(1e-8 if name == "near_zero" else abs(sigma))


def scale_and_spread(normalize: bool, inputs: int) -> tuple[float, float]:
    """The factor in a linear layer's formula, and the width of its initial weights.

    One of the two is 1/√inputs, and the other is 1. With `normalize`, the factor is 1/√inputs.
    """
    return (1 / math.sqrt(inputs), 1.0) if normalize else (1.0, 1 / math.sqrt(inputs))
