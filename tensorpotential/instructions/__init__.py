"""The instructions: the layers of which a GRACE model is made.

Each class has typed settings, which are the keys of model.yaml, and a method `lower`, which
expresses its formula in the primitives of `tensorpotential.program`. The classes are defined in
`builtin/`, and can all be imported from here.
"""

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
