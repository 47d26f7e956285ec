"""The FS file, FS_model.yaml, as a model like any other."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.chemistry import symbol_problem
from tensorpotential.errors import ModelError, closest
from tensorpotential.formats.fs_document import Section, read_fs_document
from tensorpotential.instructions.catalog import CLASSES
from tensorpotential.instructions.manager import InstructionManager
from tensorpotential.limits import MAX_FS_FACTORS, MAX_WEIGHTS
from tensorpotential.model import Model
from tensorpotential.progress import tracked

EMBEDDING = "FinnisSinclairShiftedScaled"
_OPTIONAL_KEYS = ("nnorm", "shift", "scale", "E0")


def _basis(
    root: Section, elements: int, channels: int, densities: int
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
                if (factors := factors + max(len(key[1]), 1)) > MAX_FS_FACTORS:
                    raise root.error("functions", f"has over {MAX_FS_FACTORS:,} distinct factors")
            found[polynomial][element, channel] = function.numbers("coeff", densities)
            listed[element].append((numbers[polynomial], channel))
    widths = {polynomial: max(n for _, n in given) + 1 for polynomial, given in found.items()}
    if elements * sum(widths.values()) * densities > MAX_WEIGHTS:
        raise root.error("functions", f"stands for over {MAX_WEIGHTS:,} weights")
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
        root = read_fs_document(path)
        model = _model(root)
        if "scale" not in root.content and list(root.content)[-1] in ("functions", "shift"):
            message = f"{path} ends without the key 'scale', which exports have. Is it truncated?"
            warnings.warn(message, stacklevel=2)
        return model
    except ModelError as error:
        raise ModelError(f"{path}: {error} Copy the FS file again, or export it anew.") from None
