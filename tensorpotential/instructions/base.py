"""Reading and writing model.yaml, with the functions that scripts for upstream GRACE use."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.precision import precision_name
from tensorpotential.instructions.fit_record import InstructionDict, recorded
from tensorpotential.instructions.instruction import (
    Instruction,
    InstructionManager,
    instruction_tuple,
)
from tensorpotential.instructions.model_yaml import encode_model_yaml, read_model_yaml

__all__ = ["InstructionManager", "load_instructions", "save_instructions_dict"]


def load_instructions(
    filename: str | os.PathLike[str],
) -> dict[str, Instruction] | list[Instruction]:
    """Read the instructions of a model.yaml, without any weights.

    The result is a dict by name, or a list if the file is in the old list form.
    """
    description = read_model_yaml(Path(filename).expanduser())
    if description.keyed_by_position:
        return list(description.instructions)
    return InstructionDict(description.instructions, description.record)


def save_instructions_dict(
    filename: str | os.PathLike[str],
    instructions: Mapping[str, Any] | Iterable[Any],
    param_dtype: Any = None,
) -> None:
    """Write instructions to a model.yaml.

    `param_dtype` is the dtype that the file states. By default it is that of the file or model
    which the instructions come from, and otherwise float64.
    """
    items = instruction_tuple(instructions)
    dtype = precision_name(param_dtype or next((i.origin_dtype for i in items), None) or "float64")
    typed = [item.for_dtype(dtype) for item in items]
    content = encode_model_yaml(InstructionDict(typed, recorded(instructions)), dtype)
    write_atomically({Path(filename).expanduser(): content})
