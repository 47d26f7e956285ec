"""The presets: functions that make the instructions of a new model from a few arguments."""

import copy
from collections.abc import Callable
from typing import Any

from tensorpotential.errors import OptionError, suggest
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.potentials import presets

__all__ = ["get_preset", "get_preset_settings"]

Preset = Callable[..., dict[str, Instruction]]


def get_preset(name: str) -> Preset:
    """Return the preset of this name, which may be a former one.

    Call it as `preset(element_map, **arguments)` to get the instructions of a new model.
    """
    if name not in presets.__all__:
        raise OptionError(f"there is no preset {name!r}. {suggest(name, presets.__all__)}")
    return getattr(presets, name)


def get_preset_settings(name: str) -> dict[str, dict[str, Any]] | None:
    """The arguments of a preset's sizes "small", "medium" and "large", if it has any."""
    return copy.deepcopy(presets.SIZES.get(get_preset(name).__name__))
