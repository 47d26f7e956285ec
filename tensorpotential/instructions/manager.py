"""Collects the instructions that a piece of Python makes."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

from tensorpotential.errors import ModelError

if TYPE_CHECKING:
    from tensorpotential.instructions.instruction import Instruction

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
