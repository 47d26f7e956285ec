"""Finds the energy of each free atom, for `potential.free_atom_energies`.

A model gives an atom without neighbours only its shift. If that shift is the mean energy of the
data, nothing is bound: surfaces evaporate, however small the test error is. With the true energy of
the free atom as the shift, the model has to learn the cohesive energy too.
"""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorpotential._support.chemistry import cohesive_energy
from tensorpotential.errors import DataError, InputError
from tensorpotential.training.input.settings import Input
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import Sets
from tensorpotential.training.sets.samples import Sampler

_KEY = "potential.free_atom_energies"
_SAME_ENERGY = 0.05  # eV; two energies of one free atom that differ by more contradict each other

_log = logging.getLogger(__name__)


class FreeAtom(NamedTuple):
    """The energy of a free atom, on the scale of the energies that are fitted."""

    energy: float
    source: str  # one of fit_record.FREE_ATOM_SOURCES


def find_free_atoms(
    settings: Input, sets: Sets, sampler: Sampler, earlier: Mapping[str, FreeAtom] = {}
) -> dict[str, FreeAtom]:
    """The free atom of each element of the training set, and of any other that is known.

    `earlier` are those of a loaded model. They stay, unless the user or the data give others.
    """
    train = sets["train"].select(~np.isnan(sets["train"].energies))
    if not len(train):
        raise DataError(f"{_KEY} needs energies, and the data have none. Remove the key.")
    given = _given(settings, train, sampler)
    found = {**earlier, **{symbol: FreeAtom(x, "given") for symbol, x in given.items()}}
    for symbol, labels in _isolated_atoms(sets, sampler).items():
        place = min(labels, key=labels.__getitem__)
        if symbol not in given:
            found[symbol] = FreeAtom(labels[place], "data")
        if any(abs(x - found[symbol].energy) > _SAME_ENERGY for x in labels.values()):
            listed = "; ".join(f"{x:.3f} eV in {where}" for where, x in list(labels.items())[:4])
            message = "The free %s atom gets %.3f eV, which other labels of it contradict: %s"
            _log.warning(message, symbol, found[symbol].energy, listed)
    estimates = _estimates(train, {symbol: atom.energy for symbol, atom in found.items()})
    if estimates:
        _log.info(
            "The data have no isolated atom of %s, so the free atom's energy is an estimate from "
            "the measured cohesive energy. %s takes true ones",
            ", ".join(estimates),
            _KEY,
        )
    found |= {symbol: FreeAtom(x, "estimate") for symbol, x in estimates.items()}
    listed = ", ".join(f"{k} {x.energy:.4f} ({x.source})" for k, x in sorted(found.items()))
    _log.info("Energies of the free atoms, in eV: %s", listed)
    return found


def _given(settings: Input, train: Dataset, sampler: Sampler) -> dict[str, float]:
    """The energies that the user has given, less any reference energies."""
    given, reference = settings.potential.free_atom_energies, settings.data.reference_energy
    if isinstance(given, dict):
        for symbol in sorted(given.keys() - set(sampler.elements)):
            _log.warning("%s.%s has no effect: the model has no %s", _KEY, symbol, symbol)
        subtracted: Mapping[str, float] = {}
        if isinstance(reference, dict):
            subtracted = {k: reference.get(k, 0) + reference.get("shift", 0) for k in given}
        elif reference == "auto":
            subtracted = train.energy_per_element(train.summary["energy"])
        energies = {k: x - subtracted.get(k, 0) for k, x in given.items() if k in sampler.elements}
        if _binding(train, energies) < 0:
            raise InputError(
                f"{_KEY}: with these energies, no structure of the data is bound. Give the total "
                "energies of the free atoms in eV, from the same method as the data."
            )
        return energies
    # Reference energies are those of the free atoms, unless they leave the data almost unbound.
    zeros = {
        k: 0.0 for k in train.summary.elements if isinstance(reference, dict) and k in reference
    }
    return zeros if 0.5 < _binding(train, zeros) < np.inf else {}


def _binding(train: Dataset, free: Mapping[str, float]) -> float:
    """How strongly these free atoms bind the best-bound structure, relative to the measured
    cohesive energies. It is infinite if no structure consists of these elements alone."""
    summary = train.summary
    energies = np.array([free.get(symbol, np.nan) for symbol in summary.elements])
    rows = ~summary.counts[:, np.isnan(energies)].any(axis=1) & (summary["atoms"] > 1)
    counts, measured = summary.counts[rows], list(map(cohesive_energy, summary.elements))
    ratios = (counts @ np.nan_to_num(energies) - train.energies[rows]) / (counts @ measured)
    return float(max(ratios, default=np.inf))


def _isolated_atoms(sets: Sets, sampler: Sampler) -> dict[str, dict[str, float]]:
    """For each element, the energies of its isolated atoms, by their place in the data."""
    found: dict[str, dict[str, float]] = {}
    for dataset in sets.values():
        for frame in dataset.select((dataset.summary["atoms"] == 1) & ~np.isnan(dataset.energies)):
            sample = sampler(frame)
            is_named = "isolated" in (frame.config_type or "").lower()  # as MACE's users write it
            if frame.energy is not None and (is_named or not len(sample.bonds.centers)):
                symbol = sampler.elements[sample.species[0]]
                found.setdefault(symbol, {})[frame.place] = frame.energy
    return found


def _estimates(train: Dataset, known: Mapping[str, float]) -> dict[str, float]:
    """Estimates for the other elements: their energy in the data, plus the cohesive energy.

    An element's energy in the data is the lowest of its pure structures. If it has none, that is a
    least-squares fit to the compounds, which neglects their heat of formation.
    """
    summary = train.summary
    per_atom = train.energies / summary["atoms"]
    bound = np.full(len(summary.elements), np.nan)
    for k, symbol in enumerate(summary.elements):
        if symbol in known:
            bound[k] = known[symbol] - cohesive_energy(symbol)
        elif (is_pure := summary.counts[:, k] == summary["atoms"]).any():
            bound[k] = per_atom[is_pure].min()
    if (is_open := np.isnan(bound)).any():
        rest = train.energies - summary.counts @ np.nan_to_num(bound)
        bound[is_open] = np.linalg.lstsq(summary.counts[:, is_open], rest, rcond=1e-10)[0]
    return {
        symbol: float(x) + cohesive_energy(symbol)
        for symbol, x in zip(summary.elements, bound, strict=True)
        if symbol not in known
    }
