"""The instruction classes by the names that files give them. Nothing is imported by name."""

import reprlib
from collections.abc import Iterator

from tensorpotential.errors import ModelError, suggest
from tensorpotential.instructions.builtin import (
    geometry,
    linear_maps,
    norms,
    one_particle,
    polynomials,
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
    polynomials,
    linear_maps,
    norms,
    zbl,
    readouts,
)

CLASSES: dict[str, type[Instruction]] = {
    name: cls
    for module in _MODULES
    for name, cls in vars(module).items()
    if isinstance(cls, type(Instruction))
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


def class_path(cls: type[Instruction]) -> str:
    if CLASSES.get(cls.__name__) is not cls:
        return f"{cls.__module__}.{cls.__name__}"
    section = "output" if cls.__module__ == readouts.__name__ else "compute"
    return f"{_PACKAGE}.{section}.{cls.__name__}"


def _users_classes(base: type[Instruction] = Instruction) -> Iterator[type[Instruction]]:
    """Those that the running program has defined by itself."""
    for cls in base.__subclasses__():
        if not cls.__module__.startswith(_PACKAGE):
            yield cls
        yield from _users_classes(cls)


def find_class(path: object) -> type[Instruction]:
    module, _, name = path.rpartition(".") if isinstance(path, str) else ("", "", "")
    if module in (_PACKAGE, f"{_PACKAGE}.compute", f"{_PACKAGE}.output"):
        name = _OLD_NAMES.get(name, name)
        if name in _UNSUPPORTED:
            raise ModelError(f"{name} ({_UNSUPPORTED[name]}) is not supported. Remove it.")
        if name in CLASSES:
            return CLASSES[name]
    elif own := [cls for cls in _users_classes() if cls.__name__ == name]:
        return ([cls for cls in own if cls.__module__ == module] or own)[-1]
    if name in CLASSES:
        hint = f"Did you mean {class_path(CLASSES[name])!r}?"
    elif module.startswith(_PACKAGE):
        hint = suggest(name, CLASSES)
    else:
        hint = "If it is a class of your own, import it before you load the model."
    shown = repr(path[:200]) if isinstance(path, str) else reprlib.repr(path)
    raise ModelError(f"unknown class {shown} in __cls__. {hint}")
