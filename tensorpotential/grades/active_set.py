"""The active set of an FS model (*.asi), which gives the D-optimality grade.

For each element, the file holds the inverse of a square matrix: the descriptors of selected
training atoms.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.grades.formulas import ActiveSetGrade, BasisFunctions
from tensorpotential.grades.npz import Archive, encode_archive, numbers_in
from tensorpotential.model import Model
from tensorpotential.model.formats.fs_writer import listed_functions
from tensorpotential.program import build as b
from tensorpotential.program.inference import ENERGY
from tensorpotential.program.interpreter import BondGraph, Interpreter

# The positions of a cluster without symmetry, in Å. Do not change them: files hold its results.
_PROBE = np.array([[0, 0, 0], [2.3, 0.2, 0], [-0.6, 2.4, 0.3], [0.5, -0.4, 2.6], [-1.9, -1.5, -1]])
# By how much a cast to float32 may move a fingerprint: its basis functions, and its energies.
_BASIS_TOLERANCE, _ENERGY_TOLERANCE = 1e-5, 1e-4


def basis_functions(model: Model) -> BasisFunctions:
    """Find the basis functions of an FS model, which make up its descriptor.

    They are in the order of the FS file that the model was read from, or that it would be exported
    to.
    """
    try:
        listed = listed_functions(model)
    except ModelError as error:
        reason = str(error).partition(". Export it")[0]
        raise ModelError(
            f"an active set needs an FS model, and {reason}. `grace_uq build` serves any model."
        ) from None
    everything = [function for functions in listed.values() for function in functions]
    nodes = list(dict.fromkeys(node for node, _, _ in everything))
    rows = {x: sorted({row for node, row, _ in everything if node is x}) for x in nodes}
    places = {
        element: np.array([(nodes.index(x), rows[x].index(row), n) for x, row, n in functions])
        for element, functions in listed.items()
    }
    return BasisFunctions(tuple(b.take_rows(x, rows[x]) for x in nodes), places)


def fingerprints(model: Model) -> dict[str, list[list[float]]]:
    """Compute, for each element, a few numbers that tell this FS model from any other.

    A hash of the weights would not work, because the same model has other weights after a cast or
    as an FS file. So these are results instead, for a small cluster of that element alone: eight
    fixed mixtures of its basis functions, and the binding energies of its atoms.
    """
    functions, count = basis_functions(model), len(model.elements)
    size = len(_PROBE) + 1  # the last atom has no bonds, and gives the zero of energy
    i, j = np.array(list(itertools.permutations(range(size - 1), 2))).T
    centers, neighbors = ((size * np.arange(count)[:, None] + end).ravel() for end in (i, j))
    vectors = np.tile(_PROBE[j] - _PROBE[i], (count, 1))
    graph = BondGraph(np.repeat(np.arange(count), size), centers, neighbors, vectors, count)
    nodes = [model.lowered.program.outputs[ENERGY], *functions.basis]
    results = Interpreter(graph, model.weights).run(nodes)
    found = {}
    for k, element in enumerate(model.elements):
        energies, *basis = (x[k * size : (k + 1) * size] for x in results)
        values = np.ravel([basis[node][:, row, n] for node, row, n in functions.places[element]])
        mixtures = np.cos(np.outer(np.arange(1, 9), np.arange(1, len(values) + 1) ** 1.5)) @ values
        found[element] = [mixtures.tolist(), (energies[:-1] - energies[-1]).ravel().tolist()]
    return found


def _agree(stored: Any, own: list[list[float]]) -> bool:
    """Whether a stored fingerprint of one element matches the model's own."""
    mixtures, energies = (np.abs(x).max() for x in own)
    limits = _BASIS_TOLERANCE * mixtures, _ENERGY_TOLERANCE * max(energies, 0.1)
    try:
        return all(
            np.allclose(theirs, ours, rtol=0, atol=limit)
            for theirs, ours, limit in zip(stored, own, limits, strict=True)
        )
    except (TypeError, ValueError):  # the stored one is damaged
        return False


def encode_active_set(model: Model, inverses: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of an .asi file, with fingerprints that tie it to this model."""
    return encode_archive(inverses, fingerprints(model))


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """An .asi file that has been opened."""

    path: Path
    arrays: Archive

    def grade_of(self, model: Model) -> ActiveSetGrade:
        """Return the formula of the grade for this model, if the file belongs to it."""
        functions, inverses = basis_functions(model), {}
        for element, places in functions.places.items():
            if element not in self.arrays:
                raise ModelError(
                    f"{self.path} has no active set for {element}, but for "
                    f"{', '.join(self.arrays)}. Build one with `grace_uq activeset`."
                )
            inverses[element] = numbers_in(self.arrays, element, (len(places),) * 2, self.path)
            if not inverses[element].any():
                raise ModelError(
                    f"{self.path}: the active set of {element} is zero, and so would its grades "
                    "be. Build it anew with `grace_uq activeset`."
                )
        if stored := self.arrays.fingerprints:
            if not all(_agree(stored.get(e), own) for e, own in fingerprints(model).items()):
                raise ModelError(
                    f"{self.path} was built for another model, or for other weights of this one, "
                    "so its grades would be wrong. Build it anew with `grace_uq activeset`."
                )
        return ActiveSetGrade(functions.basis, functions.places, inverses)
