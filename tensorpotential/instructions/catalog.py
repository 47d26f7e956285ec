"""The instruction classes by the names that files give them. Nothing is imported by name."""

import reprlib

from tensorpotential.errors import ModelError, suggest
from tensorpotential.instructions import (
    geometry,
    linear_maps,
    norms,
    one_particle,
    products,
    radial_bases,
    radial_functions,
    readouts,
    zbl,
)
from tensorpotential.instructions.instruction import Instruction

_MODULES = (
    geometry,
    radial_bases,
    radial_functions,
    one_particle,
    products,
    linear_maps,
    norms,
    zbl,
    readouts,
)

CLASSES: dict[str, type[Instruction]] = {
    name: cls
    for module in _MODULES
    for name, cls in vars(module).items()
    if isinstance(cls, type)
    and issubclass(cls, Instruction)
    and cls.__module__ == module.__name__
    and not name.startswith("_")
}

_OLD_NAMES = {
    "BondSphericalHarmonic": "SphericalHarmonic",
    "CollectInvatBasis": "CollectInvarBasis",
    "LinearEquivarOut2Target": "LinearOut2EquivarTarget",
}
_UNSUPPORTED = {"RandomProjectedBasisFeatures": "the uncertainty head"}
_PACKAGE = "tensorpotential.instructions"


def find_class(path: object) -> type[Instruction]:
    module, _, name = path.rpartition(".") if isinstance(path, str) else ("", "", "")
    name = _OLD_NAMES.get(name, name)
    if name in _UNSUPPORTED:
        raise ModelError(f"{name} ({_UNSUPPORTED[name]}) is not supported. Remove the instruction.")
    if name in CLASSES and module in (_PACKAGE, f"{_PACKAGE}.compute", f"{_PACKAGE}.output"):
        return CLASSES[name]
    hint = suggest(name, CLASSES)
    if name in CLASSES:
        section = "output" if CLASSES[name].__module__ == readouts.__name__ else "compute"
        hint = f"Did you mean '{_PACKAGE}.{section}.{name}'?"
    shown = repr(path[:200]) if isinstance(path, str) else reprlib.repr(path)
    raise ModelError(f"unknown class {shown} in __cls__. {hint}")
