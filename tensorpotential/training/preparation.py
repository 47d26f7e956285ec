"""Reads the data and builds the model of a fit. Bad input is refused here, before any training."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from tensorpotential._support.limits import MAX_BFGS_WEIGHTS
from tensorpotential._support.progress import working
from tensorpotential.errors import DataError, InputError
from tensorpotential.model.formats.fit_checkpoint import FitState
from tensorpotential.training.initial.from_data import (
    elements_of_fit,
    sampler_of_fit,
    starting_state,
    with_distances,
)
from tensorpotential.training.initial.starting_point import StartingPoint
from tensorpotential.training.input.settings import Fit, Input
from tensorpotential.training.loss import Loss
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import Sets, load_sets
from tensorpotential.training.sets.samples import BondStatistics, Sampler, bond_statistics
from tensorpotential.training.sets.weighting import weighted
from tensorpotential.training.weight_vector import WeightVector

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """The data and the starting model of a fit."""

    sets: Sets
    sampler: Sampler
    bond_statistics: BondStatistics  # of the training set
    groups: tuple[str, ...]
    state: FitState
    vector: WeightVector


def prepare(settings: Input, origin: StartingPoint, train: Dataset | None = None) -> Prepared:
    """Prepare a fit. `train` is the training files, if they have been read already."""
    fit = settings.fit
    if origin.state:
        WeightVector(origin.state.model, fit.trainable_variable_names)  # fails before any work
    sets = load_sets(settings, train)
    with working("Weighting the structures"):
        sets = weighted(sets, fit)
    _check_labels(sets, fit)
    elements = elements_of_fit(settings, origin, sets)
    _log.info("Elements mapping: %s", {symbol: k for k, symbol in enumerate(elements)})

    with working("Building the model"):
        sampler, surveys = sampler_of_fit(settings, origin, elements), {}
    for name in sets:
        sets[name], surveys[name] = _surveyed(name, sets[name], sampler, fit.dense_max_neigh_cap)
    if not surveys["train"].shortest:
        _log.warning("No two training atoms are within the cutoff. Are it and the positions in Å?")
    bonds = int(surveys["train"].bonds.sum())
    with working("Setting the first weights"):
        state = starting_state(settings, origin, elements, sets, sampler, bonds)
        is_trained = bool(origin.state or origin.checkpoint)
        model = with_distances(state.model, surveys["train"].shortest, is_trained)
        state = replace(state, model=model)
    vector = WeightVector(state.model, fit.trainable_variable_names)
    for pattern in vector.unmatched:
        _log.warning("fit.trainable_variable_names: no variable's name contains %r", pattern)
    _log.info("Number of trainable parameters: %d", len(vector))
    if fit.optimizer == "BFGS" and len(vector) > MAX_BFGS_WEIGHTS:
        raise InputError(
            f"fit.optimizer: BFGS takes up to {MAX_BFGS_WEIGHTS} weights, and the model has "
            f"{len(vector)}. Use L-BFGS-B."
        )
    groups = tuple(sorted(set().union(*(survey.groups for survey in surveys.values()))))
    return Prepared(sets, sampler, surveys["train"], groups, state, vector)


def _surveyed(
    name: str, dataset: Dataset, sampler: Sampler, cap: int | None
) -> tuple[Dataset, BondStatistics]:
    """Find the bonds of a set, and drop the structures with more than `cap` neighbours."""
    found = bond_statistics(dataset, sampler)
    if cap and not (kept := found.most_neighbors <= cap).all():
        if not kept.any():
            raise InputError(f"fit.dense_max_neigh_cap leaves nothing of the {name} set. Raise it.")
        _log.warning("fit.dense_max_neigh_cap drops %d %s structures", (~kept).sum(), name)
        return _surveyed(name, dataset.select(kept), sampler, None)
    _log.info(
        "[%s] dataset stats: num. real structures: %d | num. real atoms: %d | "
        "num. real neighbours: %d",
        *(name.upper(), len(dataset), dataset.atom_count, found.bonds.sum()),
    )
    return dataset, found


def _labelled(dataset: Dataset) -> dict[str, np.ndarray]:
    """For each term of the loss, which structures have its label."""
    summary = dataset.summary
    return {
        "energy": ~np.isnan(dataset.energies),
        "forces": summary.has("force_squares"),
        "stress": summary["has_stress"],
        "virial": summary["has_stress"],
    }


def _check_labels(sets: Sets, fit: Fit) -> None:
    """Each term of the loss needs a label in the training set, or the fit would go without it."""
    before = Loss(fit.full_loss)
    stages = before.settings.terms.items(), before.switched().settings.terms.items()
    wanted = dict.fromkeys(name for terms in stages for name, term in terms if term.weight)
    for name, dataset in sets.items():
        counts = {term: int(_labelled(dataset)[term].sum()) for term in wanted}
        for term, count in counts.items():
            if not count and (name == "train" or not any(counts.values())):
                raise DataError(_missing_label(name, dataset, term, fit))
            if count < len(dataset):
                level = logging.INFO if count else logging.WARNING
                message = "%d of the %d %s structures count for the %s term"
                _log.log(level, message, count, len(dataset), name, term)


def _missing_label(name: str, dataset: Dataset, term: str, fit: Fit) -> str:
    frame, is_stress = dataset.as_read(0), term in ("stress", "virial")
    if is_stress and not dataset.summary["is_bulk"].any():
        return (
            f"no {name} structure is periodic along all three axes, so none has a stress to fit. "
            f"Remove fit.loss.{term}."
        )
    cure = f"remove fit.loss.{term}" if fit.loss else f"set fit.{term}_loss_weight to 0"
    keys = "data.stress_key or data.virial_key" if is_stress else f"data.{term}_key"
    others = ", ".join(map(repr, [*frame.info, *frame.arrays, *frame.extra][:20]))
    return (
        f"no {name} structure, such as {frame.place}, has a label for the {term} term of the "
        f"loss. If the file has one, name it with {keys}; otherwise {cure}."
        + f" The other keys of that structure are {others}."
        * bool(others)
    )
