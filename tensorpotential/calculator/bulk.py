"""Computes results for many structures.

With a TPCalculator on the backend native or cuda, structures go through the runtime in batches,
which is much faster for small ones. With any other calculator they go one by one.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator

from tensorpotential.calculator.asecalculator import TPCalculator
from tensorpotential.calculator.ensemble import Ensemble
from tensorpotential.calculator.properties import ENERGIES, energy_values, gradient_values, mean
from tensorpotential.calculator.results import Values
from tensorpotential.errors import OptionError, StructureError, TensorPotentialError
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.predictor import NATIVE_BACKENDS, Predictor
from tensorpotential.execution.structure import Structure
from tensorpotential.grades.graders import ModelGrader

__all__ = ["predict_structures"]

_BATCH_KEYS = ENERGIES | {"forces", "stress", "stresses"}  # the results that a batch can give
_SPREADS = {"energy_std", "forces_std", "stress_std"}  # and those of an ensemble
# A batch bypasses these methods. It is not used for a calculator that overrides any of them.
_METHODS = ("calculate", "get_property", "get_potential_energy", "get_forces", "get_stress")
_ATOMS_PER_THREAD = 8192  # in one batch; progress can be reported only between batches
_GETTERS = {"energy": "get_potential_energy", "forces": "get_forces", "stress": "get_stress"}

Row = tuple[Values, Values]  # a structure's properties, and its extras
Compiled = tuple[NativeExecutor, Sequence[str]]  # a program that is ready to run, and its elements

_log = logging.getLogger(__name__)


def predict_structures(
    atoms: Iterable[Atoms],
    calc: Any,
    *,
    properties: Sequence[str] = ("energy", "forces"),
    extra: Sequence[str] = (),
    optional: Sequence[str] = ("stress",),
    sort_by_natoms: bool = True,
    on_error: str = "raise",
    progress: Callable[[int, int], object] | None = None,
    postprocess: Callable[[Values], Values] | None = None,
) -> dict[str, list[Any]]:
    """Compute properties of many structures with an ASE calculator.

    Args:
        atoms: The structures. They are not changed.
        calc: Any ASE calculator. A TPCalculator takes many structures at a time.
        properties: Any of "energy", "forces" and "stress".
        extra: Further keys of the calculator's `results`. The value is None where one is absent.
        optional: Properties that are None, and not an error, where the calculator lacks them.
        sort_by_natoms: Compute the largest structures first. The results keep the given order.
        on_error: "raise", or "warn", which logs the error and gives None for that structure.
        progress: Called after each structure, with the number that are done and the total.
        postprocess: Maps each structure's dict of extras to the dict that is kept.

    Returns:
        For each name in `properties` and `extra`, a list of values in the order of `atoms`.
    """
    if on_error not in ("raise", "warn"):
        raise OptionError(f"on_error must be 'raise' or 'warn', and not {on_error!r}.")
    request = Request(*map(_names, (properties, extra, optional)))
    structures = [atoms] if isinstance(atoms, Atoms) else list(atoms)
    columns: dict[str, list[Any]] = {key: [None] * len(structures) for key in request.keys}
    failures = 0
    for done, (k, compute) in enumerate(computations(structures, calc, request, sort_by_natoms), 1):
        try:
            values, extras = compute()
            values |= postprocess(extras) if postprocess else extras
        except Exception as error:  # other people's calculators raise anything
            is_bad_structure = isinstance(error, StructureError)
            if on_error == "raise" and is_bad_structure:
                raise type(error)(f"structure {k}: {error}") from None
            # A mistake in the model or in the options would make every structure fail.
            if on_error == "raise" or (
                isinstance(error, TensorPotentialError) and not is_bad_structure
            ):
                raise
            _log.warning("No prediction for structure %d: %s", k, str(error) or repr(error))
            values, failures = {}, failures + 1
        for key, value in values.items():
            if key not in columns:
                columns[key] = [None] * len(structures)
            columns[key][k] = value
        if progress:
            progress(done, len(structures))
    if failures:
        _log.warning("The prediction failed for %d of %d structures", failures, len(structures))
    return columns


def _names(given: Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(() if given is None else given)


@dataclass(frozen=True)
class Request:
    """The results that are wanted for each structure. See `predict_structures`."""

    properties: tuple[str, ...]
    extra: tuple[str, ...] = ()
    optional: tuple[str, ...] = ("stress",)

    def __post_init__(self) -> None:
        for name in (name for name in self.properties if name not in _GETTERS):
            raise OptionError(
                f"properties can hold only energy, forces and stress, not {name!r}. "
                "Name any other result in extra=."
            )

    @property
    def keys(self) -> tuple[str, ...]:
        return self.properties + self.extra


def computations(
    structures: Sequence[Atoms], calc: Any, request: Request, largest_first: bool = True
) -> Iterator[tuple[int, Callable[[], Row]]]:
    """Yield the index of each structure, with a function that returns its results.

    That function raises the structure's error, if it has one. So the caller decides whether to go
    on.
    """
    for k, atoms in enumerate(structures):
        if not hasattr(atoms, "get_potential_energy"):
            raise OptionError(f"structure {k} is a {type(atoms).__name__}, not an ase.Atoms.")
    order = list(range(len(structures)))
    if largest_first:
        order.sort(key=lambda k: -len(structures[k]))
    if not (order and _supports_batches(calc, request) and all(map(_is_plain_atoms, structures))):
        yield from ((k, partial(_compute_singly, structures[k], calc, request)) for k in order)
        return

    # Compile each model once, for the elements of all structures.
    ensemble, numbers = calc.ensemble, np.concatenate([x.numbers for x in structures])
    members = [_compiled(x, numbers) for x in ensemble.predictors]
    grader = _compiled(ensemble.grader.as_energy, numbers) if "gamma" in request.keys else None
    threads = members[0][0].threads
    # A new batch begins whenever the running total of atoms passes a multiple of its size.
    totals = np.cumsum([len(structures[k]) for k in order])
    starts = np.flatnonzero(np.diff(totals // (_ATOMS_PER_THREAD * threads))) + 1
    for part in map(np.ndarray.tolist, np.split(np.array(order), starts)):
        batch = [Structure.of(structures[k]) for k in part]
        results = _compute_with_all(members, grader, batch, request)
        for k, structure, found in zip(part, batch, results, strict=True):
            if found is None:  # the calculator itself will raise the error that explains why
                yield k, partial(_compute_singly, structures[k], calc, request)
            else:
                yield k, partial(_finish, structures[k], structure, ensemble, request, *found)


def _supports_batches(calc: Any, request: Request) -> bool:
    """Whether the native runtime can give the requested results for many structures at once."""
    return (
        isinstance(calc, TPCalculator)
        and all(
            getattr(getattr(calc, name), "__func__", None) is getattr(TPCalculator, name)
            for name in _METHODS
        )
        and all(x.backend in NATIVE_BACKENDS for x in calc.ensemble.predictors)
        and _batch_keys(calc).issuperset(request.keys)
    )


def _batch_keys(calc: TPCalculator) -> set[str]:
    has_grades = "gamma" in calc.implemented_properties  # they are switched on
    gamma = {"gamma"} if has_grades and isinstance(calc.ensemble.grader, ModelGrader) else set()
    return {*_BATCH_KEYS, *_SPREADS, *gamma}


def _compiled(predictor: Predictor, numbers: np.ndarray) -> Compiled:
    executor, elements = predictor.compile_for(numbers)
    assert isinstance(executor, NativeExecutor)
    return executor, elements


def _is_plain_atoms(atoms: Any) -> bool:
    """False for ASE's filters, and for subclasses that change the energy or the forces."""
    kind = type(atoms)
    return kind is Atoms or all(
        getattr(kind, name, None) is getattr(Atoms, name) for name in _GETTERS.values()
    )


def _compute_with_all(
    members: Sequence[Compiled], grader: Compiled | None, batch: list[Structure], request: Request
) -> Iterator[tuple[Values, float] | None]:
    """Like `_compute_batch`, for the mean and the spread of several models, and with grades."""
    columns = [_compute_batch(*member, batch, request) for member in members]
    columns += [_compute_batch(*grader, batch, Request(("energy",)))] if grader else []
    for row in zip(*columns, strict=True):
        if len(found := [x for x in row if x]) < len(row):
            yield None
            continue
        grades = {"gamma": found.pop()[0]["energies"]} if grader else {}
        yield mean([values for values, _ in found]) | grades, min(x for _, x in found)


def _compute_batch(
    executor: NativeExecutor, elements: Sequence[str], structures: list[Structure], request: Request
) -> Iterator[tuple[Values, float] | None]:
    """Yield each structure's results and the length of its shortest bond, or None if it failed."""
    with_gradient = not {*ENERGIES, "energy_std", "gamma"}.issuperset(request.keys)
    found = executor.compute_batch(structures, elements, with_gradient)
    cells = np.array([x.cell for x in structures])
    has_cell = np.isfinite(cells).all(axis=(1, 2))
    volumes = np.abs(np.linalg.det(np.where(has_cell[:, None, None], cells, 0))).tolist()
    succeeded = (has_cell & (found.statuses == 0)).tolist()
    energies, shortest = found.total_energies.tolist(), found.shortest_distances.tolist()
    ends = np.cumsum([len(x.numbers) for x in structures]).tolist()
    with_stresses = "stresses" in request.keys
    for k, atoms in enumerate(map(slice, [0, *ends], ends)):
        if not succeeded[k]:
            yield None
            continue
        values = energy_values(energies[k], found.energies[atoms])
        if with_gradient:
            atom_virials = found.atom_virials[atoms] if with_stresses else None
            forces = found.forces[atoms].copy()
            values |= gradient_values(forces, found.virials[k], atom_virials, volumes[k])
        yield values, shortest[k]


def _compute_singly(atoms: Atoms, calc: Any, request: Request) -> Row:
    """Compute one structure through the calculator's ordinary interface."""
    atoms = atoms.copy()
    atoms.calc = calc
    values = _properties(atoms, request)
    if all(value is None for value in values.values()):  # `results` may still be the previous ones
        atoms.get_potential_energy()
    if isinstance(calc, TPCalculator):  # it computes expensive results only on request
        for key in request.extra:
            if key not in calc.results and key in calc.implemented_properties:
                _or_none(partial(calc.get_property, key, atoms))
    return values, _extras(calc.results, request)


def _finish(
    atoms: Atoms,
    structure: Structure,
    ensemble: Ensemble,
    request: Request,
    results: Values,
    shortest: float,
) -> Row:
    """Complete a result from a batch: check distances, add dispersion, apply constraints."""
    ensemble.check_distances(structure, shortest)
    if ensemble.dispersion:
        ensemble.dispersion.add(results, structure, per_atom="energies" in request.keys)
    values = {name: results.get(name) for name in request.properties}
    if any(value is None and name not in request.optional for name, value in values.items()):
        raise PropertyNotImplementedError("a structure without a cell has no stress.")
    if atoms.constraints:
        atoms = atoms.copy()
        atoms.calc = SinglePointCalculator(atoms, **values)
        values = _properties(atoms, request)
    return values, _extras(results, request)


def _properties(atoms: Atoms, request: Request) -> Values:
    """Get the requested properties through ASE, which applies the constraints."""
    getters = {name: getattr(atoms, _GETTERS[name]) for name in request.properties}
    return {
        name: _or_none(get) if name in request.optional else get() for name, get in getters.items()
    }


def _or_none(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except PropertyNotImplementedError:
        return None


def _extras(results: Values, request: Request) -> Values:
    """Copy the extra results, since a calculator may write its next ones into the same arrays."""
    found = {key: results.get(key) for key in request.extra}
    return {key: None if value is None else np.array(value) for key, value in found.items()}
