"""Compares two forms of a model, such as a model and its export, on generated test structures."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.execution.executor import Detail, Executor, Prediction
from tensorpotential.execution.structure import Structure, find_species

if TYPE_CHECKING:
    from tensorpotential.execution.predictor import Predictor


def probes(elements: Sequence[str]) -> list[Structure]:
    """Make two test structures for these elements.

    One is a disordered crystal of all of them. The other consists of dimers that are short enough
    to reach any core repulsion.
    """
    rng = np.random.default_rng(0)
    numbers = np.array([SYMBOLS.index(symbol) for symbol in elements])
    edge = max(3, math.ceil(len(numbers) ** (1 / 3)))
    cell = 2.6 * edge * (np.eye(3) + rng.uniform(-0.05, 0.05, (3, 3)))
    sites = np.array(list(np.ndindex(edge, edge, edge))) + rng.uniform(-0.1, 0.1, (edge**3, 3))
    mixture = rng.permutation(np.resize(numbers, len(sites)))
    crystal = Structure(mixture, sites / edge @ cell, cell, np.ones(3, bool))

    pairs = [
        (a, b) for shift in (0, 1) for a, b in zip(numbers, np.roll(numbers, shift), strict=True)
    ]
    positions = np.repeat(np.outer(range(len(pairs)), [100.0, 0, 0]), 2, axis=0)
    positions[1::2] += np.outer(rng.uniform(1.0, 1.3, len(pairs)), [0.36, 0.48, 0.8])
    return [crystal, Structure(np.ravel(pairs), positions, np.zeros((3, 3)), np.zeros(3, bool))]


def deviation(first: "Predictor", second: "Predictor", of_virial: bool = False) -> float:
    """Return the largest difference between the energies and forces of two predictors.

    It is relative to the largest value, or to 1 if that is larger. The structures hold the elements
    of `second`.
    """
    return _deviation(first.predict, second.predict, second.elements, of_virial)


def executor_deviation(first: Executor, second: Executor, elements: Sequence[str]) -> float:
    """The same for two executors of one program, which has these elements."""

    def predict(executor: Executor, structure: Structure, detail: Detail) -> Prediction:
        return executor.compute(structure, find_species(structure.numbers, elements), detail)

    return _deviation(partial(predict, first), partial(predict, second), elements, True)


def _deviation(
    first: Callable[[Structure, Detail], Prediction],
    second: Callable[[Structure, Detail], Prediction],
    elements: Sequence[str],
    of_virial: bool,
) -> float:
    worst = 0.0
    for structure in probes(elements):
        a, b = (predict(structure, Detail.GRADIENT) for predict in (first, second))
        assert a.gradient and b.gradient
        pairs = [(a.energies, b.energies), (a.gradient.forces, b.gradient.forces)]
        if of_virial:
            pairs.append((a.gradient.virial / len(a.energies), b.gradient.virial / len(a.energies)))
        for x, y in pairs:
            worst = np.maximum(worst, np.abs(x - y).max() / max(np.abs(x).max(), 1))  # keeps NaN
    return worst
