"""The presets: functions from a few arguments to the instructions of a new model."""

import copy
from collections.abc import Callable
from typing import Any

from tensorpotential.errors import OptionError, suggest
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.potentials import presets
from tensorpotential.potentials.sizes import SIZES

__all__ = ["get_preset", "get_preset_settings"]

Preset = Callable[..., dict[str, Instruction]]


def get_preset(name: str) -> Preset:
    """The preset of this name, present or former."""
    if name not in presets.__all__:
        raise OptionError(f"there is no preset {name!r}. {suggest(name, presets.__all__)}")
    preset: Preset = getattr(presets, name)
    return preset


def get_preset_settings(name: str) -> dict[str, dict[str, Any]] | None:
    """The arguments of a preset's sizes "small", "medium" and "large", if it has any."""
    return copy.deepcopy(SIZES.get(get_preset(name).__name__))
