"""Makes the cells of the material: supercells, their compositions, and the first training set."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np
from ase import Atoms
from ase.build import surface
from ase.data import atomic_numbers, covalent_radii, ground_state_magnetic_moments
from ase.formula import Formula

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.errors import DataError, OptionError, StructureError
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import Bonds, Structure
from tensorpotential.learning.job import MAGNETIC_MOMENTS, Options
from tensorpotential.validation.ground_states import primitive_cell
from tensorpotential.validation.physics.subjects import has_vacuum

_WIDTH = 7.0  # Å; in a narrower cell, many neighbours of an atom are images of each other
_FEWEST_ATOMS, _MOST_ATOMS = 32, 110  # of a supercell, unless the user names a number
_VACUUM = 5.0  # Å on each side of a slab or a molecule
_FREE_ATOM_BOX = 12.0, 12.5, 13.0  # Å; unequal edges let DFT break the symmetry of an open shell
_OVERLAP = 0.4  # of the sum of two covalent radii; no bond is that short
# The share of its length that a bond keeps when atoms are rattled, and if it is short already. Core
# repulsion begins below the shortest distance in the data, so one very short bond would push it in.
_KEPT, _KEPT_IF_SQUEEZED = 0.78, 0.93
_DUMBBELL = 0.75  # of the shortest bond: the distance of two atoms that share a site
_DIMERS, _MOST_PAIRS = (1.0, 1.25, 1.6), 10  # lengths, relative to the shortest in the data
_TYPICAL_MODULUS = 100.0  # GPa, to guess how far a pressure compresses
_NON_METALS = "H He B C N O F Ne Si P S Cl Ar Ge As Se Br Kr Sb Te I Xe At Rn".split()
# How closely the compositions of an alloy gather around the given one. It is the sum of the
# parameters of a Dirichlet distribution, for each element.
_CONCENTRATION = 1.5

Rng = np.random.Generator

_log = logging.getLogger(__name__)


@cache
def _finder(cutoff: float) -> BondFinder:
    return BondFinder(["H"], np.full((1, 1), cutoff))


def bonds_of(atoms: Atoms, cutoff: float) -> tuple[Bonds, np.ndarray]:
    """All pairs of atoms within the cutoff, and their distances in Å."""
    bonds = _finder(cutoff)(Structure.of(atoms), np.zeros(len(atoms), int))
    return bonds, np.linalg.norm(bonds.vectors, axis=1)


def shortest_bond(atoms: Atoms) -> float:
    """The shortest distance between two atoms in Å, or 5 if it is longer."""
    try:
        return float(bonds_of(atoms, 5.0)[1].min(initial=5.0))
    except StructureError:  # two atoms are at the same place
        return 0.0


def is_bulk(atoms: Atoms) -> bool:
    """Whether the structure fills space, unlike a slab, a wire or a molecule."""
    return not has_vacuum(atoms).any()


def put_in_box(atoms: Atoms, vacuum: float = _VACUUM) -> None:
    """Centre the atoms in this much vacuum, along each axis that is not periodic."""
    if not atoms.pbc.all():
        atoms.center(vacuum, np.flatnonzero(~atoms.pbc).tolist())


def strained(atoms: Atoms, rng: Rng, stretch: float, shear: float) -> Atoms:
    """A copy with all lengths times `stretch`, and a random strain of up to `shear`."""
    strain = rng.uniform(-shear, shear, (3, 3))
    matrix = stretch * (np.eye(3) + (strain + strain.T) / 2)
    copy: Atoms = atoms.copy()
    copy.set_cell(atoms.cell[:] @ matrix)
    copy.positions = atoms.positions @ matrix
    return copy


def with_vacancy(atoms: Atoms, rng: Rng) -> Atoms:
    """A copy without one of its atoms."""
    return atoms[np.arange(len(atoms)) != rng.integers(len(atoms))] if len(atoms) > 2 else atoms


def _is_metal(number: int) -> bool:
    return SYMBOLS[number] not in _NON_METALS


def _whole_counts(shares: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers with this total that are as close as possible to these shares of it."""
    return np.diff(np.round(np.cumsum(shares) * total), prepend=0).astype(int)


class Material:
    """The cells in which the student is to work: the user's structures, in all compositions."""

    def __init__(self, structures: Sequence[Atoms], options: Options) -> None:
        self._options, rng = options, np.random.default_rng(options.seed)
        self.supercells = [_checked(_ordered(_supercell(x, options), rng)) for x in structures]
        self._moments = {  # for an atom that takes the place of another
            int(number): moment
            for atoms in self.supercells
            if atoms.has(MAGNETIC_MOMENTS)
            for number, moment in zip(atoms.numbers, atoms.arrays[MAGNETIC_MOMENTS], strict=True)
        }
        self._groups = [_Group(formulas) for formulas in options.compositions]
        present = {int(z) for atoms in self.supercells for z in atoms.numbers}
        for group, formulas in zip(self._groups, options.compositions, strict=True):
            if present.isdisjoint(group.numbers):
                raise OptionError(
                    f"the compositions {' '.join(formulas)} have no element of the structures, so "
                    "it is unknown which sites they fill. Add the element that they replace."
                )
        named = [z for group in self._groups for z in group.numbers]
        if len(set(named)) < len(named):
            raise OptionError("an element is in two groups of compositions. Join them into one.")
        self.elements = sorted(SYMBOLS[z] for z in present.union(named))

    def draw(self, rng: Rng, turn: int) -> Atoms:
        """A supercell with a random composition. The structures take turns."""
        atoms = self.supercells[turn % len(self.supercells)]
        if self._groups:
            return self._filled(atoms, rng, [(x.numbers, x.mixture(rng)) for x in self._groups])
        numbers, counts = np.unique(atoms.numbers, return_counts=True)
        is_alloy = len(numbers) > 1 and all(map(_is_metal, numbers))
        if is_alloy and turn // len(self.supercells) % 3:  # every third keeps the given order
            shares = rng.dirichlet(_CONCENTRATION * len(numbers) * counts / len(atoms))
            return self._filled(atoms, rng, [(numbers, shares)])
        return atoms.copy()

    def end_members(self) -> Iterator[Atoms]:
        """The given structures, and then each with one element on all sites of a group."""
        yield from self.supercells
        rng = np.random.default_rng(0)
        for atoms, group in itertools.product(self.supercells, self._groups):
            for shares in group.shares[group.shares.max(axis=1) == 1]:
                member = self._filled(atoms, rng, [(group.numbers, shares)])
                if (member.numbers != atoms.numbers).any():
                    yield member

    def _filled(
        self, start: Atoms, rng: Rng, fillings: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> Atoms:
        """A copy in which, for each filling, its elements share their sites in these shares."""
        atoms: Atoms = start.copy()
        for numbers, shares in fillings:
            sites = rng.permutation(np.flatnonzero(np.isin(start.numbers, numbers)))
            atoms.numbers[sites] = np.repeat(numbers, _whole_counts(shares, len(sites)))
        self._set_moments(atoms, atoms.numbers != start.numbers)
        growth = covalent_radii[atoms.numbers].mean() / covalent_radii[start.numbers].mean()
        return strained(atoms, rng, growth, 0)

    def _set_moments(self, atoms: Atoms, changed: np.ndarray) -> None:
        for k in np.flatnonzero(changed) if atoms.has(MAGNETIC_MOMENTS) else ():
            atoms.arrays[MAGNETIC_MOMENTS][k] = self._moments.get(int(atoms.numbers[k]), 0)

    # ---- the first training set

    def free_atoms(self) -> list[Atoms]:
        """One atom of each element in a box. Their energies make the cohesive energy right."""
        is_periodic = any(atoms.pbc.any() for atoms in self.supercells)
        found = []
        for symbol in self.elements:
            moment = ground_state_magnetic_moments[atomic_numbers[symbol]]
            atom = Atoms(symbol, cell=_FREE_ATOM_BOX, pbc=is_periodic, magmoms=[moment])
            atom.center()
            atom.info["config_type"] = "isolated_atom"
            found.append(atom)
        return found

    def first_structures(self, rng: Rng, count: int) -> list[Atoms]:
        """Disturbed cells of all kinds. Any part from the beginning of the list is a fair mix."""
        kinds: Mapping[str, Callable[[Atoms, Rng], Atoms]] = {
            "rattled": lambda atoms, rng: atoms,
            "strained": self._strained,
            "compressed": lambda atoms, rng: _scaled(atoms, rng, self._stretch(rng) * 0.87),
            "expanded": lambda atoms, rng: _scaled(atoms, rng, rng.uniform(1.15, 2)),
            "surface": _slab,
            "vacancy": with_vacancy,
            "interstitial": _with_interstitial,
            "substituted": self._with_antisite,
        }
        other = "substituted" if len(self.elements) > 1 else "rattled"
        order = "rattled strained surface expanded vacancy strained rattled interstitial".split()
        order += [other, "strained", "compressed", "expanded"]
        found, pure = [], set[int]()
        for turn in range(count):
            atoms = self.draw(rng, turn)
            # Each structure goes through all kinds, whatever the number of structures is.
            kind = order[(turn // len(self.supercells) + turn % len(self.supercells)) % len(order)]
            kind = kind if is_bulk(atoms) or kind == "substituted" else "rattled"
            # An element's first cell is near its ground state, for an estimate of its free atom.
            if len(elements := set(atoms.numbers)) == 1 and not elements <= pure:
                kind, pure = "rattled", pure | elements
            kept = _KEPT_IF_SQUEEZED if kind in ("compressed", "interstitial") else _KEPT
            atoms = self._rattled(kinds[kind](atoms, rng), rng, kept)
            atoms.info = {"config_type": kind}
            found.append(atoms)
        return found

    def dimers(self, structures: Sequence[Atoms]) -> list[Atoms]:
        """Pairs of atoms in a box, from their shortest distance in these structures outwards.

        Few bonds of a solid are that short, which would leave room for a hole in the energy.
        """
        shortest = np.full((len(SYMBOLS),) * 2, np.inf)
        for atoms in structures:
            bonds, lengths = bonds_of(atoms, 3.0)
            ends = atoms.numbers[bonds.centers], atoms.numbers[bonds.neighbors]
            np.minimum.at(shortest, ends, lengths)
        found, is_periodic = [], any(atoms.pbc.any() for atoms in structures)
        pairs = np.argwhere(np.triu(np.isfinite(shortest)))[:_MOST_PAIRS]
        for stretch, pair in itertools.product(_DIMERS, pairs):
            positions = [[0, 0, 0], [0, 0, stretch * shortest[tuple(pair)]]]
            dimer = Atoms(pair, positions, cell=_FREE_ATOM_BOX, pbc=is_periodic)
            dimer.center()
            dimer.info["config_type"] = "dimer"
            found.append(dimer)
        return found

    def _rattled(self, start: Atoms, rng: Rng, kept: float) -> Atoms:
        """A copy with displacements like those at one of the temperatures, in a typical solid."""
        kelvin, bond = rng.uniform(*self._options.temperatures), shortest_bond(start)
        spread = bond * np.clip(0.05 * np.sqrt(kelvin / 1000), 0.01, 0.08)
        (bonds, lengths), atoms = bonds_of(start, 5.0), start.copy()
        while True:
            moves = rng.normal(0, spread, (len(start), 3))
            vectors = bonds.vectors + moves[bonds.neighbors] - moves[bonds.centers]
            if (np.linalg.norm(vectors, axis=1) >= kept * lengths).all():
                atoms.positions += moves
                return atoms
            spread *= 0.9

    def _stretch(self, rng: Rng) -> float:
        """The factor on the lengths at one of the pressures, by Murnaghan's equation of state."""
        pressure = rng.uniform(*self._options.pressures)
        return float((1 + 4 * pressure / _TYPICAL_MODULUS) ** (-1 / 12))

    def _strained(self, atoms: Atoms, rng: Rng) -> Atoms:
        return strained(atoms, rng, self._stretch(rng) * rng.uniform(0.93, 1.09), 0.06)

    def _with_antisite(self, start: Atoms, rng: Rng) -> Atoms:
        """A copy in which one atom is another element: a metal for a metal, or else a non-metal."""
        atoms, site = start.copy(), rng.integers(len(start))
        old, known = atoms.numbers[site], [atomic_numbers[x] for x in self.elements]
        alike = [z for z in known if z != old and _is_metal(z) == _is_metal(old)]
        if alike and is_bulk(atoms):
            atoms.numbers[site] = rng.choice(alike)
            self._set_moments(atoms, atoms.numbers != start.numbers)
        return atoms


class _Group:
    """Elements that share their sites, and the formulas whose mixtures fill those sites."""

    def __init__(self, formulas: Sequence[str]) -> None:
        counts = [Formula(text).count() for text in formulas]
        symbols = sorted({symbol for count in counts for symbol in count})
        table = np.array([[count.get(symbol, 0) for symbol in symbols] for count in counts])
        self.numbers = np.array([atomic_numbers[symbol] for symbol in symbols])
        self.shares = table / table.sum(axis=1, keepdims=True)  # [formula, element]

    def mixture(self, rng: Rng) -> np.ndarray:
        """The shares of the elements in a random mixture. The ends of the range are favoured."""
        return rng.dirichlet(np.full(len(self.shares), 0.6)) @ self.shares


def _supercell(start: Atoms, options: Options) -> Atoms:
    """The structure, repeated where it is periodic, and with vacuum where it is not."""
    atoms: Atoms = start.copy()
    put_in_box(atoms)
    if abs(atoms.cell.volume) < 0.1 * len(atoms):
        place = atoms.info.get("place", "a structure")
        raise DataError(f"{place}: its cell has almost no volume. Check that it is in Å.")
    heights, repeats = 1 / atoms.cell.reciprocal().lengths(), np.ones(3, int)
    heights[has_vacuum(atoms)] = np.inf
    while np.isfinite(narrowest := (heights * repeats).min()):
        grown = repeats + np.eye(3, dtype=int)[np.argmin(heights * repeats)]
        is_enough = narrowest >= _WIDTH and len(atoms) * repeats.prod() >= _FEWEST_ATOMS
        if len(atoms) * grown.prod() > (options.atoms or _MOST_ATOMS) or (
            is_enough and not options.atoms
        ):
            break
        repeats = grown
    return atoms * repeats if atoms.pbc.any() else atoms


def _ordered(atoms: Atoms, rng: Rng) -> Atoms:
    """Fill partly occupied sites at random. ASE alone puts the commonest element on all of them."""
    occupancies, kinds = atoms.info.pop("occupancy", {}), atoms.get_tags()
    for kind in np.unique(kinds) if occupancies else ():
        shares, sites = occupancies.get(str(kind), {}), np.flatnonzero(kinds == kind)
        if shares and max(shares.values()) < 0.999:
            empty = max(1 - sum(shares.values()), 0)
            weights = np.array([*shares.values(), empty])
            counts = _whole_counts(weights / weights.sum(), len(sites))
            numbers = np.repeat([*(atomic_numbers[x] for x in shares), 0], counts)
            atoms.numbers[rng.permutation(sites)] = numbers
            filling = " ".join(f"{n} {x}" for x, n in zip(shares, counts, strict=False))
            _log.info("%d partly occupied sites get %s, at random", len(sites), filling)
    atoms.arrays.pop("tags", None)
    return atoms[atoms.numbers > 0]


def _checked(atoms: Atoms) -> Atoms:
    """Refuse a structure that is no matter, before any label is spent on it."""
    place = atoms.info.pop("place", "a structure")
    try:
        bonds, lengths = bonds_of(atoms, 5.0)
    except StructureError as error:
        raise DataError(f"{place}: {error}") from None
    radii = covalent_radii[atoms.numbers]
    if not len(lengths):
        raise DataError(f"{place} has no two atoms within 5 Å. Give a solid or a molecule, in Å.")
    if (is_close := lengths < _OVERLAP * (radii[bonds.centers] + radii[bonds.neighbors])).any():
        raise DataError(
            f"{place} has two atoms {lengths[is_close].min():.2f} Å apart. Check that it is in Å, "
            "and keep only one atom of a split site."
        )
    return atoms


def _scaled(atoms: Atoms, rng: Rng, stretch: float) -> Atoms:
    """A cell far from its volume, which keeps holes out of the equation of state.

    Few atoms suffice for that, so a crystal is cut down to two primitive cells.
    """
    small = bare_atoms(primitive_cell(Structure.of(atoms))) * (2, 1, 1)
    keeps_all = atoms.has(MAGNETIC_MOMENTS) or len(small) >= len(atoms)
    return strained(atoms if keeps_all else small, rng, stretch, 0.02)


def _slab(atoms: Atoms, rng: Rng) -> Atoms:
    """A slab with the atoms of one supercell, cut along a random plane of low index."""
    moved = atoms.copy()
    moved.translate(rng.random(3) @ atoms.cell[:])
    plane = [(0, 0, 1), (1, 1, 0), (1, 1, 1)][rng.integers(3)]
    slab: Atoms = surface(moved, plane, 1, vacuum=_VACUUM, periodic=True)
    return slab


def _with_interstitial(atoms: Atoms, rng: Rng) -> Atoms:
    """A copy with one more atom: the roomiest of some random places and some dumbbells."""
    site, bond = rng.integers(len(atoms)), shortest_bond(atoms)
    trials = [atoms + atoms[[site]] for _ in range(200)]
    for trial in trials[:180]:
        trial.positions[-1] = rng.random(3) @ atoms.cell[:]
    for trial, axis in zip(trials[180:], rng.normal(size=(20, 3)), strict=True):
        half = _DUMBBELL * bond / 2 * axis / np.linalg.norm(axis)
        trial.positions[[site, -1]] += [half, -half]
    return max(trials, key=shortest_bond)
