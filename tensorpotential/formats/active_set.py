"""The active set of an FS model, *.asi: for each element, the inverted matrix of descriptors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.formats.fs_writer import listed_functions
from tensorpotential.formats.npz import numbers_in
from tensorpotential.instructions.grades import ActiveSetGrade, BasisFunctions
from tensorpotential.model import Model
from tensorpotential.program import build as b


def basis_functions(model: Model) -> BasisFunctions:
    """In the order of the FS file that the model comes from, or else of the one it exports to."""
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


@dataclass(frozen=True, eq=False)
class ActiveSet:
    path: Path
    arrays: Mapping[str, np.ndarray]

    def grade_of(self, model: Model) -> ActiveSetGrade:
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
        return ActiveSetGrade(functions.basis, functions.places, inverses)
