"""GRACE's vocabulary. Each class is typed settings, and a lowering to the program's primitives."""

from typing import Any

from tensorpotential.instructions.base import (
    InstructionManager,
    load_instructions,
    save_instructions_dict,
)
from tensorpotential.instructions.catalog import CLASSES

__all__ = ["InstructionManager", "load_instructions", "save_instructions_dict"]
__all__ += sorted(CLASSES)


def __getattr__(name: str) -> Any:
    if name not in CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return CLASSES[name]
