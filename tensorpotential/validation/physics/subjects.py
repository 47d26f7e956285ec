"""Chooses the crystals and molecules on which a model is tested."""

from collections.abc import Iterable, Sequence

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, reference_states

from tensorpotential.data.frame import Frame
from tensorpotential.execution.structure import Structure
from tensorpotential.validation.ground_states import lowest_of_each_system, primitive_cell

Subjects = dict[str, Atoms]  # by name. A crystal is periodic along all axes, and a molecule is not

PROTOTYPES = "fcc", "bcc", "hcp", "diamond", "sc"
_VACUUM = 6.0  # Å; a wider gap makes a periodic cell a slab, a wire or a molecule in a box


def named(structures: Iterable[Structure]) -> Subjects:
    """These structures by their formulas, with crystals reduced to their primitive cells."""
    subjects: Subjects = {}
    for structure in structures:
        given = Atoms(
            structure.numbers, structure.positions, cell=structure.cell, pbc=structure.pbc
        )
        if (gaps := has_vacuum(given)).all():
            given.positions = given.get_distances(0, range(len(given)), mic=True, vector=True)
            atoms, formula = Atoms(given.numbers, given.positions), given.get_chemical_formula()
        elif gaps.any():
            continue
        else:
            cell = primitive_cell(structure)
            atoms = Atoms(cell.numbers, cell.positions, cell=cell.cell, pbc=True)
            formula = atoms.get_chemical_formula("metal", empirical=True)
        if len(atoms) > 1 or atoms.pbc.all():
            number = sum(name.partition(" ")[0] == formula for name in subjects)
            subjects[f"{formula} ({number + 1})" if number else formula] = atoms
    return subjects


def has_vacuum(atoms: Atoms) -> np.ndarray:
    """For each axis, whether the structure ends there."""
    fractions = np.sort(atoms.get_scaled_positions(), axis=0)
    widest = np.diff(fractions, axis=0, append=fractions[:1] + 1).max(axis=0)
    heights = 1 / atoms.cell.complete().reciprocal().lengths()
    result: np.ndarray = ~atoms.pbc | (widest * heights > _VACUUM)
    return result


def of_data(frames: Sequence[Frame]) -> Subjects:
    """The lowest structure of each chemical system in these frames. The simplest come first."""
    counts = np.array([np.bincount(x.structure.numbers, minlength=119) for x in frames])
    energies = np.array(
        [x.corrected_energy if x.energy is None else x.energy for x in frames], float
    )
    is_bulk = np.array([x.structure.pbc.all() for x in frames])
    positions = lowest_of_each_system(counts[:, counts.any(axis=0)], energies, is_bulk)
    positions.sort(key=lambda k: np.count_nonzero(counts[k]))
    return named(frames[k].structure for k in positions[:50])


def of_elements(elements: Iterable[str]) -> Subjects:
    """The measured crystal of each element, if it is one of the simple PROTOTYPES."""
    states = {symbol: reference_states[atomic_numbers[symbol]] or {} for symbol in elements}
    return {x: bulk(x) for x, state in states.items() if state.get("symmetry") in PROTOTYPES}
