"""A TPCalculator's results for many structures, from one call of the native runtime."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tensorpotential.backends.batch import Batch, BatchPrediction
from tensorpotential.backends.native_executor import NativeExecutor
from tensorpotential.backends.predictor import Predictor
from tensorpotential.calculator.asecalculator import TPCalculator
from tensorpotential.calculator.properties import ENERGIES
from tensorpotential.calculator.results import Values
from tensorpotential.chemistry import SYMBOLS
from tensorpotential.neighbors.structure import VIRIAL_TO_VOIGT, Structure

_KEYS = ENERGIES | {"forces", "stress", "stresses"}
# Whoever replaces one of these expects it to be called.
_METHODS = ("calculate", "get_property", "get_potential_energy", "get_forces", "get_stress")
_ATOMS_PER_THREAD = 8192  # in one call, during which there is no progress


def can_run_together(calc: Any, keys: Collection[str]) -> bool:
    """`keys` are those of `results` that are wanted."""
    return (
        isinstance(calc, TPCalculator)
        and all(
            getattr(getattr(calc, name), "__func__", None) is getattr(TPCalculator, name)
            for name in _METHODS
        )
        and [predictor.backend for predictor in calc._predictors] == ["native"]
        and _KEYS.issuperset(keys)
    )


class Together:
    def __init__(self, calc: TPCalculator, keys: Collection[str], numbers: np.ndarray) -> None:
        """`numbers` are those of all atoms to come, so that the model is compiled once."""
        self._calc, self._keys = calc, keys
        with calc._lock:
            calc._follow_holders()
            self._executor, self._species = _compiled(calc._predictors[0], numbers)
        self.most_atoms = _ATOMS_PER_THREAD * self._executor.threads

    def run(self, structures: Sequence[Structure]) -> list[tuple[Values, float] | None]:
        """The model's results and shortest bond. The calculator can say why there are none."""
        batch, gradient = Batch.of(structures), not ENERGIES.issuperset(self._keys)
        species = self._species.take(batch.numbers + 1, mode="clip")
        found = self._executor.compute_batch(batch, species, gradient)
        has_cell = np.isfinite(batch.cells).all(axis=(1, 2))
        volumes = np.abs(np.linalg.det(np.where(has_cell[:, None, None], batch.cells, 0))).tolist()
        ends, shortest = np.cumsum(batch.counts).tolist(), found.shortest_distances.tolist()
        places = map(slice, [0, *ends], ends)
        is_sound = (has_cell & (found.statuses == 0)).tolist()
        return [
            (self._values(found, k, atoms, volumes[k]), shortest[k]) if is_sound[k] else None
            for k, atoms in enumerate(places)
        ]

    def _values(self, found: BatchPrediction, k: int, atoms: slice, volume: float) -> Values:
        energy = float(found.total_energies[k])
        values: Values = {"energy": energy, "free_energy": energy}
        values["energies"] = found.energies[atoms]
        if found.virials.size:
            values["forces"] = found.forces[atoms].copy()
            if volume:
                values["stress"] = found.virials[k].take(VIRIAL_TO_VOIGT) / -volume
            if volume and "stresses" in self._keys:
                values["stresses"] = found.atom_virials[atoms, VIRIAL_TO_VOIGT] / -volume
        return values

    def conclude(self, structure: Structure, values: Values, shortest: float) -> None:
        """What the calculator does after the model has run. It may raise."""
        with self._calc._lock:
            self._calc._check_distances(structure, shortest)
        if dispersion := self._calc._dispersion:
            dispersion.add(values, structure, per_atom="energies" in self._keys)


def _compiled(predictor: Predictor, numbers: np.ndarray) -> tuple[NativeExecutor, np.ndarray]:
    """With the species of each atomic number plus one; −1 for all that the model does not know."""
    known = np.intersect1d(numbers, [SYMBOLS.index(symbol) for symbol in predictor.elements])
    executor, species = predictor.prepare(known)
    assert isinstance(executor, NativeExecutor)
    table = np.full(len(SYMBOLS) + 2, -1, np.int32)
    table[known + 1] = species
    return executor, table
