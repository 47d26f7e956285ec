"""Reads an FS file, such as FS_model.yaml, into an ordinary `Model`. fs_writer.py writes one.

An FS file lists a Finnis-Sinclair model as explicit polynomials, and can have hundreds of
megabytes. `yaml.load` would build a node object for each number, which takes too much time and
memory, so this module builds plain lists and dicts directly from PyYAML's events.
"""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tensorpotential import instructions as ins
from tensorpotential._support import limits
from tensorpotential._support.chemistry import symbol_problem
from tensorpotential._support.progress import Show, progress, tracked
from tensorpotential._support.yaml_text import decoded, explaining_syntax
from tensorpotential.errors import ModelError, closest
from tensorpotential.model.model import Model

EMBEDDING = "FinnisSinclairShiftedScaled"

_OPTIONAL_KEYS = ("nnorm", "shift", "scale", "E0")
_DEEPEST = 8
_OWN_KEYS = re.compile(r"emb_spec|radbasename|gen_cgs|Z_shape")


def is_fs_file(path: Path) -> bool:
    """Whether this is an FS file. Only as many bytes are read as a model.yaml may have."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        # Without its zero bytes, a file in UTF-16 is recognised too, and then refused as such.
        head = decoded(file.read(limits.MAX_YAML_BYTES)).replace("\0", "")
    return "__cls__" not in head and bool(_OWN_KEYS.search(head))


def _read_document(path: Path) -> "Section":
    text = decoded(limits.read_bounded(path, limits.MAX_FS_BYTES, "an FS file"))
    with explaining_syntax(text), progress(f"Reading {path}") as show:
        return Section(_parse(text, show), "")


def _parse(text: str, show: Show) -> Any:
    """Parse YAML into lists and dicts, within the limits. Every scalar stays text."""
    stack: list[list[Any]] = [[]]
    starts: list[tuple[Any, int]] = []  # of each open collection: its event, and the count before
    named: dict[str | None, tuple[Any, int]] = {}  # each anchor's value, and its count
    value: Any
    count = 0  # of the values, with every alias written out
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent):
            value, size = named[event.anchor] = event.value, 1 + len(event.value) // 64
            stack[-1].append(value)
            count += size
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in named:
                raise _refusal(event, f"the alias *{event.anchor} is not defined above.")
            value, size = named[event.anchor]
            stack[-1].append(value)
            count += size
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > _DEEPEST:
                raise _refusal(event, f"it is nested too deeply, by over {_DEEPEST} levels.")
            stack.append([])
            starts.append((event, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (start, before), value = starts.pop(), stack.pop()
            if isinstance(event, yaml.MappingEndEvent):
                value = _mapping(value, start)
                show(start.start_mark.index / len(text), "")
            stack[-1].append(value)
            named[start.anchor] = value, count - before
        if count > limits.MAX_FS_VALUES:
            raise _refusal(
                event, f"with aliases written out, it has over {limits.MAX_FS_VALUES:,} values."
            )
    if len(stack[0]) != 1:
        raise ModelError("it must hold exactly one YAML document, with no title above a `---`.")
    return stack[0][0]


def _refusal(event: Any, problem: str) -> ModelError:
    return ModelError(f"line {event.start_mark.line + 1}: {problem}")


def _mapping(items: list[Any], start: Any) -> dict[str, Any]:
    mapping = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str) or key == "<<":  # a merge that is ignored would lose keys
            raise _refusal(start, "a key of this block is not a plain name.")
        if key in mapping:
            raise _refusal(start, f"the key {key[:40]!r} is given twice in this block. Remove one.")
        mapping[key] = value
    return mapping


class Section:
    """A mapping within an FS file. It knows its place, so that errors can name the full key."""

    def __init__(self, content: Any, place: str) -> None:
        if not isinstance(content, dict):
            raise ModelError(f"{place or 'the file'} must be a mapping of keys.")
        self.content, self.place = content, place

    def error(self, key: str, problem: str) -> ModelError:
        """The error that says what is wrong with this key."""
        return ModelError(f"{self.place}{key} {problem}.")

    def get(self, key: str, kind: type = object) -> Any:
        """The value of a required key, which must be of this kind."""
        if key not in self.content:
            raise self.error(key, "is missing")
        if not isinstance(self.content[key], kind):
            raise self.error(key, "must be a list" if kind is list else "must be a single value")
        return self.content[key]

    def section(self, key: str) -> "Section":
        """The mapping under this key."""
        return Section(self.get(key), f"{self.place}{key}.")

    def numbers(self, key: str, count: int | None = None, kind: type = float) -> np.ndarray:
        """The list of finite numbers under this key. `count` is its required length, if any."""
        texts = self.get(key, list)
        if count not in (None, len(texts)):
            raise self.error(key, f"has {len(texts)} entries, and must have {count}")
        return np.array([self._converted(key, text, kind) for text in texts], kind)

    def number(self, key: str, default: float | None = None, kind: type = float) -> Any:
        """The finite number under this key, which is required unless there is a default."""
        if default is not None and key not in self.content:
            return default
        return self._converted(key, self.get(key, str), kind)

    def _converted(self, key: str, text: Any, kind: type) -> Any:
        try:
            if abs(value := kind(text)) < (2**31 if kind is int else np.inf):
                return value
        except (ValueError, TypeError):
            pass
        raise self.error(key, f"holds something that is not a {'whole ' * (kind is int)}number")

    def array(self, key: str, axes: int) -> np.ndarray:
        """The array whose numbers are under `key`, and whose shape is under `<key>_shape`."""
        shape = self.numbers(f"{key}_shape", axes, int).tolist()
        if min(shape) < 1:
            raise self.error(f"{key}_shape", "must be positive")
        return self.numbers(key, int(np.prod(shape, dtype=object))).reshape(shape)


def _basis(
    root: Section, elements: int, channels: int, densities: int
) -> tuple[dict[Any, np.ndarray], list[list[tuple[int, int]]]]:
    """Read the basis functions, and merge those that differ only in element and channel.

    Return the coefficients [element, channel, density] of each distinct polynomial, and for each
    element the polynomial and the channel of each of its functions, in the order of the file.
    """
    functions = root.section("functions")
    if set(functions.content) != set(map(str, range(elements))):
        raise root.error("functions", f"needs a list for each index from 0 to {elements - 1}")
    lists = [functions.get(str(element), list) for element in range(elements)]
    if len(lists[-1]) < len(lists[0]) and list(root.content)[-1] == "functions":
        raise root.error("functions", "ends early, so the file is truncated")
    found: dict[Any, dict[tuple[int, int], np.ndarray]] = {}
    numbers: dict[Any, int] = {}
    listed: list[list[tuple[int, int]]] = [[] for _ in lists]
    factors = 0
    for element, entries in enumerate(tracked(lists, elements, "Reading the FS functions")):
        repeats: Counter[Any] = Counter()
        for position, entry in enumerate(entries):
            function = Section(entry, f"functions.{element}[{position}].")
            channel = function.number("ns", kind=int) - 1
            if not 0 <= channel < channels:
                raise function.error("ns", f"must be from 1 to {channels}")
            if function.number("mu0", element, int) != element:
                raise function.error("mu0", f"must be {element}")
            kinds = {"ls": int, "ms_combs": int, "gen_cgs": float}
            key = tuple(tuple(function.numbers(k, None, x).tolist()) for k, x in kinds.items())
            polynomial = (*key, repeats[key, channel])
            repeats[key, channel] += 1
            if polynomial not in found:
                found[polynomial], numbers[polynomial] = {}, len(numbers)
                if (factors := factors + max(len(key[1]), 1)) > limits.MAX_FS_FACTORS:
                    raise root.error(
                        "functions", f"has over {limits.MAX_FS_FACTORS:,} distinct factors"
                    )
            found[polynomial][element, channel] = function.numbers("coeff", densities)
            listed[element].append((numbers[polynomial], channel))
    widths = {polynomial: max(n for _, n in given) + 1 for polynomial, given in found.items()}
    if elements * sum(widths.values()) * densities > limits.MAX_WEIGHTS:
        raise root.error("functions", f"stands for over {limits.MAX_WEIGHTS:,} weights")
    basis = {}
    for polynomial, given in found.items():
        basis[polynomial] = np.zeros((elements, widths[polynomial], densities))
        basis[polynomial][tuple(zip(*given, strict=True))] = list(given.values())
    return basis, listed


def _model(root: Section) -> Model:
    for key in root.content.keys() - set(_OPTIONAL_KEYS):
        if (meant := closest(key, _OPTIONAL_KEYS)) and meant not in root.content:
            raise ModelError(f"the key {key!r} is unknown. Did you mean {meant!r}?")
    symbols, radial = root.get("elements", list), root.section("radial_basis")
    for problem in filter(None, map(symbol_problem, symbols)):
        raise ModelError(f"elements: {problem}.")
    if not symbols or len(set(symbols)) != len(symbols):
        raise root.error("elements", "must list each symbol once")
    embedding = root.section("emb_spec")
    for section, key, only in [(radial, "radbasename", "SBessel"), (embedding, "type", EMBEDDING)]:
        if section.get(key, str) != only:
            raise section.error(key, f"must be {only}")
    parameters = embedding.numbers("params")
    if len(parameters) % 2 or not len(parameters):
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

    polynomials = [
        {"ls": ls, "ms_combs": ms, "gen_cgs": cgs, "channels": coefficients.shape[1]}
        for (ls, ms, cgs, _), coefficients in basis.items()
    ]
    bessel = {"basis_type": "SBessel", "nfunc": crad.shape[2], "rcut": radial.number("cutoff")}
    element_map = {symbol: index for index, symbol in enumerate(symbols)}
    inputs = {"radial": "R", "angular": "Y", "indicator": "Z", "avg_n_neigh": 1 / nnorm}
    read_out = {"origin": ["E"], "fs_parameters": parameters.reshape(-1, 2).tolist()}
    with ins.InstructionManager() as instructions:
        ins.BondLength()
        ins.ScaledBondVector(bond_length="BondLength")
        ins.RadialBasis(bonds="BondLength", **bessel)
        ins.LinearRadialFunction(name="R", basis="RadialBasis", n_rad_max=width, lmax=lmax)
        ins.SphericalHarmonic(name="Y", vhat="ScaledBondVector", lmax=lmax)
        ins.ScalarChemicalEmbedding(name="Z", element_map=element_map, embedding_size=width)
        ins.SingleParticleBasisFunctionScalarInd(name="A", **inputs)
        functions = ins.FSPolynomials(name="E", basis="A", polynomials=polynomials, n_out=densities)
        ins.CreateOutputTarget(name="atomic_energy")
        ins.FSOut2ScalarTarget(target="atomic_energy", **read_out)
        ins.ConstantScaleShiftTarget(name="ScaleShift", target="atomic_energy", **output)
    functions._file_order = dict(zip(symbols, listed, strict=True))
    weights = {
        "RadialBasis/basis_function/rc": np.array(bessel["rcut"]),
        "R/crad": crad,
        "Z/w": z,
        "A/lin_transform/w": np.sqrt(width) * np.eye(width),
        **{f"E/coeff/{number}": array for number, array in enumerate(basis.values())},
    }
    return Model(instructions, weights)


def read_fs_file(path: Path) -> Model:
    """Read an FS file. It holds its own weights, so no checkpoint is needed."""
    try:
        root = _read_document(path)
        model = _model(root)
        if "scale" not in root.content and list(root.content)[-1] in ("functions", "shift"):
            message = f"{path} ends without the key 'scale', which exports have. Is it truncated?"
            warnings.warn(message, stacklevel=2)
        return model
    except ModelError as error:
        raise ModelError(f"{path}: {error} Copy or export the FS file again.") from None
