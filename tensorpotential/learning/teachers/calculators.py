"""Makes the ASE calculator that the user has named as the teacher, and asks it for one label.

Making it runs the user's code. So its name comes from the command line or from Python, and never
from a file: state.json has only a hash of it.
"""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import pkgutil
import re
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError

from tensorpotential._support.limits import MAX_LABEL
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import TeacherError, TensorPotentialError
from tensorpotential.foundation import registry

_IMPORTABLE = re.compile(r"[\w.]+:[\w.]+")


class Label(NamedTuple):
    """What a teacher gives for one structure, in eV and Å."""

    energy: float
    forces: np.ndarray
    stress: np.ndarray | None
    seconds: float  # that it took


Answer = Label | str  # a label, or the reason why there is none


class Description(NamedTuple):
    """What is known of a teacher."""

    name: str
    licence: str
    # It tells this teacher from another: the energy of a test structure for a GRACE model, whose
    # files may move or change, and otherwise a hash of the name and the arguments, which may
    # hold a password.
    identity: float | str


def _is_importable(teacher: object) -> bool:
    is_name = isinstance(teacher, str) and _IMPORTABLE.fullmatch(teacher)
    return bool(is_name) and not os.path.lexists(str(teacher))


def _reason(error: BaseException) -> str:
    own = isinstance(error, TensorPotentialError)
    return f"{'' if own else f'{type(error).__name__}: '}{error}"[:1000]


def make_calculator(teacher: Any, arguments: Mapping[str, Any]) -> Any:
    """The calculator for a model, for `module:callable`, for a callable, or for itself."""
    if hasattr(teacher, "get_forces") and not isinstance(teacher, type):
        if arguments:
            raise TeacherError("a calculator that exists takes no arguments. Pass its class.")
        return teacher
    if not (_is_importable(teacher) or callable(teacher)):
        return TPCalculator(teacher, **{"enable_uq_if_available": False, **arguments})
    sys.path.insert(0, folder := os.getcwd())
    try:
        make = teacher if callable(teacher) else pkgutil.resolve_name(teacher)
        calc = make(**arguments)
    except (Exception, SystemExit) as error:  # other people's code raises anything
        raise TeacherError(
            f"the teacher {_name(teacher)} cannot be made ({_reason(error)}). Check its name, "
            "its arguments, and that its package is installed."
        ) from None
    finally:
        sys.path.remove(folder)
    if not hasattr(calc, "get_forces"):
        raise TeacherError(f"{_name(teacher)} gives a {type(calc).__name__}, not a calculator.")
    return calc


def _name(teacher: Any) -> str:
    if isinstance(teacher, str | os.PathLike):
        return os.fspath(teacher)
    if isinstance(teacher, list | tuple):
        return ", ".join(map(_name, teacher))
    named = teacher if hasattr(teacher, "__qualname__") else type(teacher)
    return f"{named.__module__}:{named.__qualname__}"


def describe(
    teacher: Any, arguments: Mapping[str, Any], calc: Any, elements: Sequence[str]
) -> Description:
    """Describe a teacher without spending a label. A GRACE model must know these elements."""
    name = _name(teacher)
    if isinstance(calc, TPCalculator):
        chain = Atoms([*elements] * 2, np.outer(range(2 * len(elements)), [2.4, 0, 0]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of distances that the model has not seen
            return Description(name, _licence_of_model(calc), calc.get_potential_energy(chain))

    def plain(value: Any) -> Any:  # a repr would hold an address, which differs from run to run
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.tolist() if hasattr(value, "tolist") else type(value).__name__

    given = dict(getattr(calc, "parameters", None) or {}) if calc is teacher else dict(arguments)
    text = f"{name} {json.dumps(dict(sorted(given.items())), default=plain, skipkeys=True)}"
    licence = _licence_of_package(type(calc).__module__.partition(".")[0])
    return Description(name, licence, hashlib.sha256(text.encode()).hexdigest()[:16])


def _licence_of_model(calc: TPCalculator) -> str:
    location = calc.ensemble.location
    folders = [location.path, location.path.parent] if location else []
    entry = next(filter(None, map(registry.owner_of, folders)), None)
    return entry.terms if entry and entry.license else "not known"


def _licence_of_package(module: str) -> str:
    for package in importlib.metadata.packages_distributions().get(module, []):
        metadata = importlib.metadata.metadata(package)
        stated = metadata.get_all("License-Expression") or metadata.get_all("License")
        if stated and stated[0].strip():
            return (
                f"{stated[0].strip().splitlines()[0][:80]}, for the package {package}. Weights or "
                "a program that it runs may have a licence of their own"
            )
    return "not known"


def ask(calc: Any, structure: Atoms, folder: Path) -> Answer:
    """Label one structure. A calculator that writes files does so in `folder`.

    With a folder for each structure, a DFT run that fails cannot be credited with the output of
    the one before it.
    """
    atoms, began = structure.copy(), time.perf_counter()
    atoms.info, earlier_folder = {}, getattr(calc, "directory", None)
    try:
        if earlier_folder is not None:
            calc.directory = type(earlier_folder)(folder)
        atoms.calc = calc
        forces, stress = np.array(atoms.get_forces(), float).reshape(len(atoms), 3), None
        if atoms.pbc.all():
            with contextlib.suppress(PropertyNotImplementedError):
                stress = np.array(atoms.get_stress(), float)
        energy = atoms.get_potential_energy()
        # With smearing, the forces are the derivatives of the free energy.
        energy = np.array(getattr(calc, "results", {}).get("free_energy", energy), float).item()
        if not all(np.abs(x).max() < MAX_LABEL for x in (energy, forces, stress) if x is not None):
            raise TeacherError("the result holds NaN or infinity")
        return Label(energy, forces, stress, time.perf_counter() - began)
    except (Exception, SystemExit) as error:  # other people's code raises anything
        with contextlib.suppress(Exception):
            calc.reset()  # so that nothing of the failed calculation is used again
        return _reason(error)
    finally:
        if earlier_folder is not None:
            calc.directory = earlier_folder
        with contextlib.suppress(OSError):
            folder.rmdir()  # if it is empty
