"""Builds the instructions of a new model, from a preset or from the user's own function."""

import importlib
import inspect
import os
import reprlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorpotential.errors import InputError, OptionError
from tensorpotential.instructions.instruction import Instruction, instruction_tuple
from tensorpotential.potentials import Preset, get_preset
from tensorpotential.training.input.settings import Input

NO_MODEL = (
    "potential names no model. Give it preset, custom, filename or finetune_foundation_model."
)
# Arguments of a preset that potential.kwargs must not change, each with the key that sets it.
_SET_ELSEWHERE = {"element_map": "potential.elements", "rcut": "cutoff"}


@dataclass(frozen=True)
class DataFacts:
    """The settings of a new model that come from the training data.

    The defaults serve for building a model on trial, before any data are read.
    """

    elements: Sequence[str]
    avg_n_neigh: float = 1.0
    scale: float = 1.0  # the factor on the model's energies
    shifts: Mapping[int, float] | None = None  # the energy added per atom, by element index


def new_instructions(settings: Input, facts: DataFacts) -> tuple[Instruction, ...]:
    """Call `potential.preset` or `potential.custom`, and return its instructions in order."""
    potential = settings.potential
    arguments: dict[str, Any] = {
        "element_map": {symbol: index for index, symbol in enumerate(facts.elements)},
        "rcut": settings.cutoff,
        "cutoff_dict": settings.cutoff_dict,
        "avg_n_neigh": facts.avg_n_neigh,
        "constant_out_shift": 0.0,
        "constant_out_scale": facts.scale,
        "atomic_shift_map": facts.shifts,
        "dense_nbr": False,
    }
    for key, place in _SET_ELSEWHERE.items():
        if potential.kwargs.get(key, arguments[key]) != arguments[key]:
            raise OptionError(f"{key} is set by the key {place}. Remove it from kwargs.")
    arguments |= potential.kwargs
    if potential.preset:
        preset = get_preset(potential.preset)
        _check_flags(preset, potential.kwargs)
        try:
            return instruction_tuple(preset(**arguments))
        except (TypeError, IndexError) as error:
            raise OptionError(
                f"an argument of {potential.preset} has the wrong form: {error}. "
                "Is a number in quotes, or a list too short?"
            ) from None
    if not potential.custom:
        raise InputError(NO_MODEL)
    return instruction_tuple(_import_custom(potential.custom, arguments)(**arguments))


def _check_flags(preset: Preset, arguments: Mapping[str, Any]) -> None:
    """Refuse a word where a preset expects true or false: Python would take it for true."""
    for key, parameter in inspect.signature(preset).parameters.items():
        if isinstance(parameter.default, bool) and arguments.get(key) not in (None, True, False):
            raise OptionError(f"{key} cannot be {reprlib.repr(arguments[key])}. Use true or false.")


def _import_custom(name: str, arguments: Mapping[str, Any]) -> Preset:
    """Import the function that `potential.custom` names, and check that it takes `arguments`."""
    module, _, function = name.rpartition(".")
    sys.path.insert(0, folder := os.getcwd())
    try:
        preset: Preset = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"potential.custom: {name} cannot be imported ({error}). Give it as module.function, "
            "with the module in the working folder."
        ) from None
    finally:
        sys.path.remove(folder)
    try:
        inspect.signature(preset).bind(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"potential.custom: {name} cannot be called ({error}). It gets the keywords "
            f"{', '.join(arguments)}."
        ) from None
    return preset
