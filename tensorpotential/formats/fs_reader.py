"""The FS file, FS_model.yaml, as a model like any other."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tensorpotential.errors import ModelError, closest
from tensorpotential.instructions.catalog import CLASSES
from tensorpotential.instructions.manager import InstructionManager
from tensorpotential.limits import MAX_FS_BYTES, MAX_YAML_VALUES
from tensorpotential.model import Model

EMBEDDING = "FinnisSinclairShiftedScaled"
_OPTIONAL_KEYS = ("nnorm", "shift", "scale", "E0")
_DEEPEST = 8


def is_fs_file(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > MAX_FS_BYTES:
        return False
    content = path.read_bytes()
    return b"__cls__" not in content and (b"emb_spec" in content or b"radbasename" in content)


def _parse(content: bytes) -> Any:
    """With every scalar as text. Built from events, since these files can be large."""
    stack: list[list[Any]] = [[]]
    anchors: list[str | None] = []
    named: dict[str | None, Any] = {}
    for event in yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent):
            stack[-1].append(event.value)
            named[event.anchor] = event.value
        elif isinstance(event, yaml.AliasEvent) and event.anchor in named:
            stack[-1].append(named[event.anchor])
        elif isinstance(event, yaml.AliasEvent) or len(stack) > _DEEPEST:
            raise ModelError("it is nested too deeply, or uses an alias that it does not define.")
        elif isinstance(event, yaml.CollectionStartEvent):
            stack.append([])
            anchors.append(event.anchor)
        elif isinstance(event, yaml.CollectionEndEvent):
            value: Any = stack.pop()
            if isinstance(event, yaml.MappingEndEvent):
                keys = [key for key in value[::2] if isinstance(key, str)]
                if 2 * len(set(keys)) != len(value):
                    raise ModelError(f"a key is given twice among {keys[:12]}. Remove one.")
                value = dict(zip(keys, value[1::2], strict=True))
            stack[-1].append(value)
            named[anchors.pop()] = value
    if len(stack[0]) != 1:
        raise ModelError("it must hold exactly one YAML document.")
    return stack[0][0]


class _Section:
    """A mapping of the file, which knows its place for the sake of errors."""

    def __init__(self, content: Any, place: str) -> None:
        if not isinstance(content, dict):
            raise ModelError(f"{place or 'the file'} must be a mapping of keys.")
        self.content, self.place = content, place

    def error(self, key: str, problem: str) -> ModelError:
        return ModelError(f"{self.place}{key} {problem}.")

    def get(self, key: str, kind: type = object) -> Any:
        if key not in self.content:
            raise self.error(key, "is missing")
        if not isinstance(self.content[key], kind):
            raise self.error(key, "must be a list" if kind is list else "must be a single value")
        return self.content[key]

    def section(self, key: str) -> "_Section":
        return _Section(self.get(key), f"{self.place}{key}.")

    def numbers(self, key: str, count: int | None = None, kind: type = float) -> np.ndarray:
        texts = self.get(key, list)
        if count not in (None, len(texts)):
            raise self.error(key, f"has {len(texts)} entries, and must have {count}")
        return np.array([self._converted(key, text, kind) for text in texts], kind)

    def number(self, key: str, default: float | None = None, kind: type = float) -> Any:
        if default is not None and key not in self.content:
            return default
        return self._converted(key, self.get(key, str), kind)

    def _converted(self, key: str, text: Any, kind: type) -> Any:
        try:
            if abs(value := kind(text)) < (2**31 if kind is int else np.inf):
                return value
        except (ValueError, TypeError):
            pass
        raise self.error(key, f"holds something that is no {'whole ' * (kind is int)}number")

    def array(self, key: str, axes: int) -> np.ndarray:
        shape = self.numbers(f"{key}_shape", axes, int).tolist()
        if min(shape) < 1:
            raise self.error(f"{key}_shape", "must be positive")
        return self.numbers(key, int(np.prod(shape, dtype=object))).reshape(shape)


def _basis(
    root: _Section, elements: int, channels: int, densities: int
) -> tuple[dict[Any, np.ndarray], list[list[tuple[int, int]]]]:
    """The coefficients [element, channel, density] of each distinct polynomial; and for each
    element, the polynomial and the channel of each of its functions."""
    functions = root.section("functions")
    if set(functions.content) != set(map(str, range(elements))):
        raise root.error("functions", f"needs a list for each index from 0 to {elements - 1}")
    lists = [functions.get(str(element), list) for element in range(elements)]
    if len(lists[-1]) < len(lists[0]) and list(root.content)[-1] == "functions":
        raise root.error("functions", "ends early, so the file is truncated")
    found: dict[Any, dict[tuple[int, int], np.ndarray]] = {}
    numbers: dict[Any, int] = {}
    listed: list[list[tuple[int, int]]] = [[] for _ in lists]
    for element, entries in enumerate(lists):
        for position, entry in enumerate(entries):
            function = _Section(entry, f"functions.{element}[{position}].")
            channel = function.number("ns", kind=int) - 1
            if not 0 <= channel < channels:
                raise function.error("ns", f"must be from 1 to {channels}")
            if function.number("mu0", element, int) != element:
                raise function.error("mu0", f"must be {element}")
            kinds = {"ls": int, "ms_combs": int, "gen_cgs": float}
            key = [tuple(function.numbers(k, None, kind).tolist()) for k, kind in kinds.items()]
            repeat = 0
            while (element, channel) in found.setdefault((*key, repeat), {}):
                repeat += 1
            found[(*key, repeat)][element, channel] = function.numbers("coeff", densities)
            listed[element].append((numbers.setdefault((*key, repeat), len(numbers)), channel))
        if sum(len(key[1]) for key in found) > MAX_YAML_VALUES:
            raise root.error("functions", f"has over {MAX_YAML_VALUES} distinct factors")
    basis = {}
    for polynomial, given in found.items():
        basis[polynomial] = np.zeros((elements, max(n for _, n in given) + 1, densities))
        basis[polynomial][tuple(zip(*given, strict=True))] = list(given.values())
    return basis, listed


def _model(root: _Section) -> Model:
    for key in root.content.keys() - set(_OPTIONAL_KEYS):
        if (meant := closest(key, _OPTIONAL_KEYS)) and meant not in root.content:
            raise ModelError(f"the key {key!r} is unknown. Did you mean {meant!r}?")
    symbols, radial = root.get("elements", list), root.section("radial_basis")
    if not all(isinstance(s, str) for s in symbols) or len(set(symbols)) != len(symbols):
        raise root.error("elements", "must list each symbol once")
    embedding = root.section("emb_spec")
    for section, key, only in [(radial, "radbasename", "SBessel"), (embedding, "type", EMBEDDING)]:
        if section.get(key, str) != only:
            raise section.error(key, f"must be {only}")
    parameters = embedding.numbers("params")
    if len(parameters) % 2:
        raise embedding.error("params", "must hold a prefactor and an exponent for each density")
    crad, z = radial.array("crad", 3), radial.array("Z", 2)
    width, lmax, densities = len(crad), crad.shape[1] - 1, len(parameters) // 2
    if z.shape != (len(symbols), width):
        raise radial.error("Z_shape", f"must be {[len(symbols), width]}")
    if not (nnorm := root.number("nnorm", 1.0)) > 0:
        raise root.error("nnorm", "must be positive")
    basis, listed = _basis(root, len(symbols), width, densities)
    output = {"scale": root.number("scale", 1.0), "shift": root.number("shift", 0.0)}
    if "E0" in root.content:
        shifts = root.numbers("E0", len(symbols)) + output.pop("shift")
        output["atomic_shift_map"] = dict(enumerate(shifts.tolist()))

    def add(cls: str, name: str, **settings: Any) -> None:
        CLASSES[cls](name=name, **settings)

    polynomials = [
        {"ls": ls, "ms_combs": ms, "gen_cgs": cgs, "channels": coefficients.shape[1]}
        for (ls, ms, cgs, _), coefficients in basis.items()
    ]
    bessel = {"basis_type": "SBessel", "nfunc": crad.shape[2], "rcut": radial.number("cutoff")}
    element_map = {symbol: index for index, symbol in enumerate(symbols)}
    inputs = {"radial": "R", "angular": "Y", "indicator": "Z", "avg_n_neigh": 1 / nnorm}
    read_out = {"origin": ["E"], "fs_parameters": parameters.reshape(-1, 2).tolist()}
    with InstructionManager() as instructions:
        add("BondLength", "BondLength")
        add("ScaledBondVector", "ScaledBondVector", bond_length="BondLength")
        add("RadialBasis", "RadialBasis", bonds="BondLength", **bessel)
        add("LinearRadialFunction", "R", basis="RadialBasis", n_rad_max=width, lmax=lmax)
        add("SphericalHarmonic", "Y", vhat="ScaledBondVector", lmax=lmax)
        add("ScalarChemicalEmbedding", "Z", element_map=element_map, embedding_size=width)
        add("SingleParticleBasisFunctionScalarInd", "A", **inputs)
        add("FSPolynomials", "E", basis="A", polynomials=polynomials, n_out=densities)
        add("CreateOutputTarget", "atomic_energy")
        add("FSOut2ScalarTarget", "FSOut2ScalarTarget", target="atomic_energy", **read_out)
        add("ConstantScaleShiftTarget", "ScaleShift", target="atomic_energy", **output)
    instructions["E"]._listed = dict(zip(symbols, listed, strict=True))  # type: ignore[attr-defined]
    weights = {
        "RadialBasis/basis_function/rc": np.array(bessel["rcut"]),
        "R/crad": crad,
        "Z/w": z,
        "A/lin_transform/w": np.sqrt(width) * np.eye(width),
        **{f"E/coeff/{number}": array for number, array in enumerate(basis.values())},
    }
    return Model(instructions, weights)


def read_fs_file(path: Path) -> Model:
    try:
        root = _Section(_parse(path.read_bytes()), "")
        model = _model(root)
        if "scale" not in root.content and list(root.content)[-1] in ("functions", "shift"):
            message = f"{path} ends without the key 'scale', which exports have. Is it truncated?"
            warnings.warn(message, stacklevel=2)
        return model
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1} is no valid YAML." if mark else "it is no text in UTF-8."
    except ModelError as error:
        problem = str(error)
    raise ModelError(f"{path}: {problem} Copy the FS file again, or export it anew.")
