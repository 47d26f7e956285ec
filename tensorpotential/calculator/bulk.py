"""Results for many structures."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.calculator.asecalculator import TPCalculator
from tensorpotential.calculator.properties import ENERGIES
from tensorpotential.calculator.results import Values
from tensorpotential.errors import OptionError, StructureError, TensorPotentialError
from tensorpotential.execution.native.executor import Batch, BatchPrediction, NativeExecutor
from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import VIRIAL_TO_VOIGT, Structure

_log = logging.getLogger(__name__)


# A TPCalculator's results for many structures, from one call of the native runtime.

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


__all__ = ["predict_structures"]

_GETTERS = {"energy": "get_potential_energy", "forces": "get_forces", "stress": "get_stress"}

Row = tuple[Values, Values]  # a structure's properties, and its extras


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
    """For each of `properties` and `extra`, a list in the order of `atoms`. See docs/batches.md.

    calc            any ASE calculator; a TPCalculator takes many structures at a time
    properties      of energy, forces and stress
    extra           further keys of the calculator's `results`; None where one is absent
    optional        properties that are None where the calculator cannot give them
    sort_by_natoms  begin with the largest structure
    on_error        "raise"; or "warn", which logs it and gives None for that structure
    progress        is called after each structure, with the number done and the total
    postprocess     maps each structure's dict of extras to the one that is kept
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
            if on_error == "raise" or concerns_all(error):
                if isinstance(error, StructureError):
                    raise type(error)(f"structure {k}: {error}") from None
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


def concerns_all(error: Exception) -> bool:
    """A mistake in the model or the options is no structure's fault."""
    return isinstance(error, TensorPotentialError) and not isinstance(error, StructureError)


@dataclass(frozen=True)
class Request:
    properties: tuple[str, ...]
    extra: tuple[str, ...] = ()
    optional: tuple[str, ...] = ("stress",)

    def __post_init__(self) -> None:
        for name in (name for name in self.properties if name not in _GETTERS):
            raise OptionError(
                f"properties cannot hold {name!r}, but only energy, forces and stress. "
                "Name any other result in extra=."
            )

    @property
    def keys(self) -> tuple[str, ...]:
        return self.properties + self.extra


def computations(
    structures: Sequence[Atoms], calc: Any, request: Request, largest_first: bool = True
) -> Iterator[tuple[int, Callable[[], Row]]]:
    """Each structure's index, and a function that gives its results or raises its error."""
    for k, atoms in enumerate(structures):
        if not hasattr(atoms, "get_potential_energy"):
            raise OptionError(f"structure {k} is a {type(atoms).__name__}, and no ase.Atoms.")
    order = list(range(len(structures)))
    if largest_first:
        order.sort(key=lambda k: -len(structures[k]))
    if not (order and can_run_together(calc, request.keys) and all(map(_is_plain, structures))):
        yield from ((k, partial(_alone, structures[k], calc, request)) for k in order)
        return

    together = Together(calc, request.keys, np.concatenate([x.numbers for x in structures]))
    for part in _parts(order, [len(x) for x in structures], together.most_atoms):
        chosen = [structures[k] for k in part]
        plain = [Structure.of(x) for x in chosen]
        for k, atoms, structure, found in zip(
            part, chosen, plain, together.run(plain), strict=True
        ):
            if found is None:
                yield k, partial(_alone, atoms, calc, request)
            else:
                yield k, partial(_concluded, atoms, structure, together, request, *found)


def _is_plain(atoms: Any) -> bool:
    """Filters, and some subclasses, have their own idea of energy and forces."""
    kind = type(atoms)
    return kind is Atoms or all(
        getattr(kind, name, None) is getattr(Atoms, name) for name in _GETTERS.values()
    )


def _parts(order: Sequence[int], sizes: Sequence[int], most_atoms: int) -> Iterator[list[int]]:
    part: list[int] = []
    room = most_atoms
    for k in order:
        if part and sizes[k] > room:
            yield part
            part, room = [], most_atoms
        part.append(k)
        room -= sizes[k]
    yield part


def _alone(atoms: Atoms, calc: Any, request: Request) -> Row:
    atoms = atoms.copy()
    atoms.calc = calc
    values = _properties(atoms, request)
    if all(value is None for value in values.values()):  # `results` may be another structure's
        atoms.get_potential_energy()
    if isinstance(calc, TPCalculator):  # it leaves out what costs more, until it is asked
        for key in request.extra:
            if key not in calc.results and key in calc.implemented_properties:
                _or_none(partial(calc.get_property, key, atoms))
    return values, _extras(calc.results, request)


def _concluded(
    atoms: Atoms,
    structure: Structure,
    together: Together,
    request: Request,
    results: Values,
    shortest: float,
) -> Row:
    together.conclude(structure, results, shortest)
    values = {name: results.get(name) for name in request.properties}
    if any(value is None and name not in request.optional for name, value in values.items()):
        raise PropertyNotImplementedError("a structure without a cell has no stress.")
    if atoms.constraints:
        atoms = atoms.copy()
        atoms.calc = SinglePointCalculator(atoms, **values)
        values = _properties(atoms, request)
    return values, _extras(results, request)


def _properties(atoms: Atoms, request: Request) -> Values:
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
    """Copies, since a calculator may write the next results into the same arrays."""
    found = {key: results.get(key) for key in request.extra}
    return {key: None if value is None else np.array(value) for key, value in found.items()}
