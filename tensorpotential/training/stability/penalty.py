"""Adds the gradient of a penalty for the bounds that the model breaks on random probes."""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.frame import Frame
from tensorpotential.errors import DataError
from tensorpotential.model.formats.fit_checkpoint import Progress
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.input.settings import Input
from tensorpotential.training.loss import Labels, Outputs
from tensorpotential.training.preparation import Prepared
from tensorpotential.training.sets.dataset import Dataset, fitted_stress
from tensorpotential.training.sets.samples import Sample, Sampler
from tensorpotential.training.stability.probes import DROPLET_ATOMS, Parent, Probe, dimer
from tensorpotential.training.trainers.choice import threads_of_worker
from tensorpotential.training.trainers.devices import Devices
from tensorpotential.training.trainers.native.trainer import NativeTrainer
from tensorpotential.validation.ground_states import lowest_of_each_system, primitive_cell

_PERIOD = 4  # every so many updates get the gradient
_DIMERS, _OF_EACH_KIND = 4, (3, 8)  # the probes of one such update; more for more parents
_DROPLET_STEPS = 50  # after so many, a new droplet takes the place of the old one
_CHEAP_ATOMS = 6  # a larger parent is probed less often, so that it takes no more time
_MOST_PARENTS, _MOST_ATOMS = 500, 250
_SMOOTH_BELOW = 0.02  # the excess below which the penalty is quadratic

_log = logging.getLogger(__name__)


class BoundsLoss:
    """A loss that is 0 within the bounds of a probe, and grows as the logarithm far outside.

    Its gradient therefore keeps a moderate size even where the model is off by keV.
    """

    def slopes(self, labels: Labels, outputs: Outputs) -> Outputs:
        """The derivatives of the loss by the outputs, which are those of single atoms."""
        energies, forces, strain_slopes = outputs
        atoms, above_free = labels["atoms"], energies - labels["free_energy"]
        starts = np.cumsum(atoms) - atoms
        totals = np.add.reduceat(above_free, starts)
        slopes = np.add.reduceat(strain_slopes[:, :3].sum(axis=1), starts)
        # A defect is followed by its perfect crystal, of which it holds `cells` times the atoms.
        cells = labels["cells"] * np.append(labels["is_perfect"][1:], False)
        totals -= cells * np.roll(totals, -1)
        by_total = _push(totals, labels["energy"].T, labels["scale"]) * (cells == labels["cells"])
        by_total -= np.roll(cells * by_total, 1)
        by_slope = _push(slopes, labels["slope"].T, labels["scale"])
        atom_scale = (labels["scale"] / atoms).repeat(atoms)
        by_atom = _push(above_free, (labels["deepest"], np.inf), atom_scale)
        by_strain = np.outer(by_slope.repeat(atoms), [1, 1, 1, 0, 0, 0])
        return by_total.repeat(atoms) + by_atom, np.zeros_like(forces), by_strain


def _push(values: np.ndarray, bounds: Iterable[Any], scale: np.ndarray) -> np.ndarray:
    """The derivative of the penalty for values that should lie within a lower and upper bound."""
    low, high = bounds
    excess = (values - values.clip(low, high)) / scale
    result: np.ndarray = excess / (_SMOOTH_BELOW + abs(excess)) / (1 + abs(excess)) / scale
    return result


class _Droplet(NamedTuple):
    parent: Parent
    positions: np.ndarray
    sample: Sample


class Stability:
    """The penalty of one fit. It runs on the native runtime, whatever the fit's trainer is."""

    def __init__(self, settings: Input, prepared: Prepared, devices: Devices) -> None:
        model, self._sampler = prepared.state.model, prepared.sampler
        self._weight, self._seed, self._devices = (
            settings.fit.stability_weight,
            settings.seed,
            devices,
        )
        self._trainer = NativeTrainer(model, prepared.vector, devices, threads_of_worker(devices))
        known = model.record.free_atoms
        free = Evaluator(model, 0).free_atom_energies(list(known))
        self._free = np.array([free.get(symbol, np.nan) for symbol in model.elements])
        self._parents = list(
            _parents(prepared.sets["train"], self._sampler, self._free, model.cutoff)
        )
        self._elements = [x for x in self._parents if len(x.structure.numbers) == 1]
        self._crystals = [x for x in self._parents if x.is_crystal_at_rest]
        cutoffs, index = model.lowered.program.cutoffs, model.elements.index
        self._pairs = [
            (pair, shortest, float(cutoffs[index(pair[0]), index(pair[1])]))
            for pair, shortest in prepared.bond_statistics.shortest.items()
            if known.keys() >= set(pair)
        ]

    def added_to(self, gradient: np.ndarray, weights: np.ndarray, at: Progress) -> np.ndarray:
        """The gradient of the data plus that of the penalty, which never outweighs it.

        The probes depend only on the seed and the progress, so a restart repeats them. This moves
        the droplet that `at` holds.
        """
        if at.step % _PERIOD:
            return gradient
        rng = np.random.default_rng([self._seed, at.step, self._devices.worker])
        droplet = self._droplet(at)
        samples = [droplet.sample] if droplet else []
        for probe in self._probes(rng):
            with contextlib.suppress(DataError):  # two atoms have landed on each other
                samples.append(self._sample(probe))
                if probe.perfect:
                    samples.append(self._sample(Probe(probe.perfect, 1), is_perfect=True))
        if not samples:  # the other workers still wait for our share
            penalty = self._devices.sum_over_workers(np.zeros_like(gradient))
        else:
            # The trainer is told that each atom is a structure, so that it sums nothing.
            groups = self._trainer.prepare(samples)
            inputs = [[x._replace(atom_counts=np.ones(len(x.species), int)) for x in groups]]
            result = self._trainer.gradient(weights, inputs, BoundsLoss())
            penalty, (_, forces, _) = result.by_weights, result.predictions[0]
            if droplet and np.isfinite(forces := forces[:DROPLET_ATOMS]).all():
                moves = droplet.parent.downhill(np.random.default_rng(at.step), forces)
                at.droplet = list(map(tuple, (droplet.positions + moves).tolist()))
        size, most = (float(np.linalg.norm(x.astype(float))) for x in (penalty, gradient))
        if not 0 < size < math.inf:
            return gradient
        return gradient + penalty * min(self._weight / self._devices.workers, most / size)

    def _droplet(self, at: Progress) -> _Droplet | None:
        """The droplet of this step. All workers have the same one.

        Random probes miss a hole that needs many atoms in the right places. So one probe lives on
        from step to step, and slides downhill as it would in MD. Its forces cost nothing extra.
        """
        if not self._crystals:
            return None
        generation, age = divmod(at.step // _PERIOD, _DROPLET_STEPS)
        rng = np.random.default_rng([self._seed, generation])
        parent = self._crystals[rng.integers(len(self._crystals))]
        goes_on = age > 0 and len(at.droplet) == DROPLET_ATOMS
        probe = parent.droplet(rng, np.array(at.droplet) if goes_on else None)
        try:
            return _Droplet(parent, probe.structure.positions, self._sample(probe))
        except DataError:  # two atoms have landed on each other
            return None

    def _probes(self, rng: np.random.Generator) -> Iterator[Probe]:
        for k in rng.permutation(len(self._elements))[:1].tolist():
            yield from filter(None, [self._elements[k].vacancy(rng)])
        for _ in range(_DIMERS if self._pairs else 0):
            yield dimer(rng, *self._pairs[rng.integers(len(self._pairs))])
        for _ in range(np.clip(len(self._parents), *_OF_EACH_KIND) if self._parents else 0):
            parent = self._parents[rng.integers(len(self._parents))]
            probes = [parent.fragment(rng), parent.fragment(rng)]
            probes += filter(None, [parent.close_packed(rng)])
            cost = len(parent.structure.numbers) / (1 if parent.structure.pbc.all() else 3)
            if rng.random() * cost < _CHEAP_ATOMS:
                probes += [parent.compressed(rng), parent.expanded(rng), parent.distorted(rng)]
            yield from (probe._replace(deepest_atom=parent.deepest_atom) for probe in probes)

    def _sample(self, probe: Probe, is_perfect: bool = False) -> Sample:
        """A probe as the trainer takes it, with its bounds for the whole structure as labels."""
        sample = self._sampler(Frame(probe.structure, "a probe", 0))
        atoms = len(sample.species)
        labels = {
            "free_energy": self._free[sample.species],
            "deepest": np.full(atoms, probe.deepest_atom),
            "atoms": np.array([atoms]),
            "cells": np.array([atoms / len(probe.perfect.numbers) if probe.perfect else 0]),
            "is_perfect": np.array([is_perfect]),
            "scale": np.array([probe.scale * atoms]),
            "energy": np.array([probe.energy]) * atoms,
            "slope": np.array([probe.slope]) * atoms,
        }
        return sample._replace(labels=labels)


def _parents(train: Dataset, sampler: Sampler, free: np.ndarray, cutoff: float) -> Iterator[Parent]:
    """The lowest structure of each chemical system, if its free atoms are known and it is bound."""
    summary = train.summary
    for position in lowest_of_each_system(summary.counts, train.energies, summary["is_bulk"])[
        :_MOST_PARENTS
    ]:
        frame = train[position]
        sample, stress = sampler(frame), fitted_stress(frame)
        cohesive = (free[sample.species].sum() - train.energies[position]) / frame.atom_count
        structure = primitive_cell(frame.structure)
        if cohesive > 0 and len(sample.bonds.centers) and len(structure.numbers) <= _MOST_ATOMS:
            slope = 0 if stress is None else stress[:3].sum() * frame.volume / frame.atom_count
            lengths = np.linalg.norm(sampler(Frame(structure, "", 0)).bonds.vectors, axis=1)
            bond = float(lengths.min(initial=cutoff))
            neighbors = np.count_nonzero(lengths < 1.07 * bond) / len(structure.numbers)
            yield Parent(structure, float(cohesive), slope, bond, neighbors, cutoff)


def stability_of_fit(settings: Input, prepared: Prepared, devices: Devices) -> Stability | None:
    """The penalty that input.yaml asks for, if any."""
    if not settings.fit.stability_weight or settings.fit.optimizer != "Adam":
        return None
    if not prepared.state.model.record.free_atoms:
        _log.warning(
            "fit.stability_weight has no effect: the energies of this model's free atoms are "
            "unknown. A new model gets them from potential.free_atom_energies"
        )
        return None
    return Stability(settings, prepared, devices)
