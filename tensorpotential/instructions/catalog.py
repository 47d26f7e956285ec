"""The instruction classes, by the names that model.yaml gives them.

A name in a file is only ever looked up among the classes that exist already. Nothing is imported
for it, so loading a model runs no foreign code.
"""

import reprlib
from collections.abc import Iterator

from tensorpotential.errors import ModelError, suggest
from tensorpotential.instructions.builtin import (  # noqa: F401 (this defines the classes)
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

_PACKAGE = "tensorpotential.instructions"


def _subclasses(base: type[Instruction]) -> Iterator[type[Instruction]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


def _is_built_in(cls: type[Instruction]) -> bool:
    return cls.__module__.startswith(_PACKAGE)


CLASSES = {
    cls.__name__: cls
    for cls in _subclasses(Instruction)
    if _is_built_in(cls) and not cls.__name__.startswith("_")
}

# Names that earlier releases of upstream GRACE wrote.
_OLD_NAMES = {
    "BondSphericalHarmonic": "SphericalHarmonic",
    "CollectInvatBasis": "CollectInvarBasis",
    "LinearEquivarOut2Target": "LinearOut2EquivarTarget",
}
_UNSUPPORTED = {"RandomProjectedBasisFeatures": "the uncertainty head"}


def class_path(cls: type[Instruction]) -> str:
    """The value of `__cls__` for this class. A built-in class has its path in upstream GRACE."""
    if not _is_built_in(cls):
        return f"{cls.__module__}.{cls.__name__}"
    section = "output" if cls.__module__ == readouts.__name__ else "compute"
    return f"{_PACKAGE}.{section}.{cls.__name__}"


def find_class(path: object) -> type[Instruction]:
    """Find the class that a value of `__cls__` names: a built-in one, or one of the user's own."""
    module, _, name = path.rpartition(".") if isinstance(path, str) else ("", "", "")
    if module in (_PACKAGE, f"{_PACKAGE}.compute", f"{_PACKAGE}.output"):
        name = _OLD_NAMES.get(name, name)
        if name in _UNSUPPORTED:
            raise ModelError(f"{name} ({_UNSUPPORTED[name]}) is not supported. Remove it.")
        if name in CLASSES:
            return CLASSES[name]
    elif own := [x for x in _subclasses(Instruction) if x.__name__ == name and not _is_built_in(x)]:
        return ([cls for cls in own if cls.__module__ == module] or own)[-1]
    if name in CLASSES:
        hint = f"Did you mean {class_path(CLASSES[name])!r}?"
    elif module.startswith(_PACKAGE):
        hint = suggest(name, CLASSES)
    else:
        hint = "If it is a class of your own, import it before you load the model."
    shown = repr(path[:200]) if isinstance(path, str) else reprlib.repr(path)
    raise ModelError(f"unknown class {shown} in __cls__. {hint}")
