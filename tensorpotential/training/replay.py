"""Structures that stand for what a model already knows, with the model's own labels.

Fine-tuning on narrow data makes a model forget the rest. If its old data are not at hand, these
structures can be replayed in their place. Others of the same kind measure what was forgotten.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.build import bulk

from tensorpotential._support.chemistry import covalent_distance
from tensorpotential._support.progress import tracked
from tensorpotential.data.frame import Frame
from tensorpotential.execution.structure import Structure
from tensorpotential.model import Model
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.validation.physics.study import scaled
from tensorpotential.validation.physics.subjects import of_elements

_ATOMS = 16  # at least, in each structure
_LARGEST_FORCE = 20.0  # eV/Å; a model's labels are not trusted beyond it
_PER_ELEMENT, _MOST_ELEMENTS = 6, 12  # that measure what was forgotten

_log = logging.getLogger(__name__)


def _frame(atoms: Atoms) -> Frame:
    return Frame(Structure.of(atoms), "replay", 0, config_type="replay")


def _crystal(evaluator: Evaluator, symbol: str) -> Atoms:
    """A supercell of the element's crystal, or else of fcc, at the model's best volume."""
    unit = of_elements([symbol]).get(symbol) or bulk(
        symbol, "fcc", a=1.6 * covalent_distance(symbol, symbol)
    )
    trials = [scaled(unit, x) for x in np.linspace(0.94, 1.08, 15)]
    energies = evaluator.outputs(list(map(_frame, trials)))[0]
    atoms = trials[int(np.argmin(np.nan_to_num(energies, nan=np.inf)))]
    while len(atoms) < _ATOMS:
        atoms *= 1 + np.eye(3, dtype=int)[atoms.cell.lengths().argmin()]
    return atoms


def _shaken(crystal: Atoms, rng: np.random.Generator) -> Atoms:
    """A strained cell with displaced atoms."""
    atoms, size = crystal.copy(), np.cbrt(crystal.cell.volume / len(crystal))
    atoms.set_cell(atoms.cell[:] @ (np.eye(3) + rng.normal(0, 0.02, (3, 3))), scale_atoms=True)
    atoms.positions += rng.normal(0, size * rng.uniform(0.005, 0.06), (len(atoms), 3))
    return atoms


def replay_frames(model: Model, count: int, seed: int) -> Iterator[Frame]:
    """Up to so many crystals and random alloys, some with a vacancy, labelled by the model."""
    evaluator, rng = Evaluator(model, count * _ATOMS), np.random.default_rng(seed)
    crystals = {symbol: _crystal(evaluator, symbol) for symbol in model.elements}
    volumes = {symbol: x.cell.volume / len(x) for symbol, x in crystals.items()}
    for index in tracked(range(count), count, "Labelling structures for replay"):
        atoms = crystals[host := model.elements[index % len(crystals)]].copy()
        for guest in rng.choice(model.elements, rng.integers(0, 3)):
            atoms.symbols[rng.random(len(atoms)) < rng.uniform(0, 0.5)] = str(guest)
        volume = np.mean([volumes[symbol] for symbol in atoms.symbols])
        atoms = _shaken(scaled(atoms, np.cbrt(volume / volumes[host])), rng)
        if rng.random() < 0.2:
            del atoms[0]
        frame = _frame(atoms)
        energy, forces, slopes = evaluator.outputs([frame])
        if np.abs(forces).max() < _LARGEST_FORCE:
            stress = slopes[0] / frame.volume
            yield replace(frame, index=index, energy=energy.item(), forces=forces, stress=stress)


class Change(NamedTuple):
    """The mean absolute change of a model's predictions on hot, strained crystals of an element."""

    energy: float  # eV per atom, apart from a common shift
    force: float  # eV/Å
    typical_force: float  # of the earlier model, for comparison


def forgotten(before: Model, after: Model, first: Sequence[str]) -> dict[str, Change]:
    """How fine-tuning has changed the model, by element. The elements `first` take precedence."""
    shared = [x for x in dict.fromkeys([*first, *after.elements]) if x in before.elements]
    old, new, changes = Evaluator(before, 0), Evaluator(after, 0), {}
    for symbol in shared[:_MOST_ELEMENTS]:
        crystal, rng = _crystal(old, symbol), np.random.default_rng(0)
        frames = [_frame(_shaken(crystal, rng)) for _ in range(_PER_ELEMENT)]
        (energies, forces, _), (new_energies, new_forces, _) = (
            old.outputs(frames),
            new.outputs(frames),
        )
        drift = (new_energies - energies) / len(crystal)
        sizes = drift - drift.mean(), new_forces - forces, forces
        changes[symbol] = Change(*(float(np.abs(x).mean()) for x in sizes))
    return changes
