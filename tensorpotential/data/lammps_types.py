"""Finding the elements of the atom types in a file of LAMMPS."""

import logging
from typing import Any

import numpy as np

from tensorpotential.chemistry import SYMBOLS
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.record import atomic_numbers
from tensorpotential.errors import DataError

_log = logging.getLogger(__name__)
_CARBON = 6  # what a dump calls every type, unless `dump_modify element` says otherwise
_WITH_MASSES = [*range(1, 84), *range(89, 95)]  # the others have no stable mass


class TypeElements:
    """Settles the elements of one file, from its own symbols and masses and from the user."""

    def __init__(self, options: ReadOptions) -> None:
        self._given = atomic_numbers(options.dump_elements or (), options.setting("dump_elements"))
        self._setting = options.setting("dump_elements")
        cure = options.how_to_set({"dump_elements": options.example_list})
        self._cure = f"To name the elements of the types 1, 2, … in order, {cure}."
        self._has_warned = False

    def numbers(self, types: Any, named: Any, masses: Any, place: str) -> np.ndarray:
        """The atomic numbers. Each of `types`, `named` and `masses` is an array or None."""
        is_default = named is not None and (named == _CARBON).all()
        weighed = None if masses is None else _elements_of_masses(masses)
        if self._given and types is not None:
            for wrong in types[(types < 1) | (types > len(self._given))]:
                raise DataError(f"{place}: {self._setting} names no element for the type {wrong}.")
            numbers = np.array(self._given)[types - 1]
            if named is not None and not is_default and (named != numbers).any():
                at = int((named != numbers).argmax())
                raise DataError(
                    f"{place}: the type {types[at]} is {SYMBOLS[named[at]]} in the file, but "
                    f"{SYMBOLS[numbers[at]]} in {self._setting}. Correct that, or leave it out."
                )
        elif named is not None and not is_default:
            numbers = named
        elif weighed is not None:
            if not weighed.all():
                mass = masses[weighed.argmin()]
                raise DataError(f"{place}: the mass {mass:g} names no one element. {self._cure}")
            numbers = weighed
            if is_default and (weighed != _CARBON).any():
                self._once(
                    logging.INFO, f"{place}: its C is LAMMPS's default, so the masses count."
                )
        elif named is None:
            raise DataError(f"{place} has atom types, but no elements or masses. {self._cure}")
        else:
            doubt = f"{place}: every element is C, which is LAMMPS's default."
            if types is not None and len(set(types.tolist())) > 1:
                raise DataError(f"{doubt} {self._cure}")
            numbers = named
            self._once(logging.WARNING, f"{doubt} It is read as carbon. {self._cure}")
        if weighed is not None and (differs := (weighed > 0) & (weighed != numbers)).any():
            at = int(differs.argmax())
            self._once(
                logging.WARNING,
                f"{place}: atom {at} is read as the element {SYMBOLS[numbers[at]]}, but has the "
                f"mass of {SYMBOLS[weighed[at]]}.",
            )
        return numbers

    def _once(self, level: int, message: str) -> None:
        if not self._has_warned:
            _log.log(level, "%s", message)
        self._has_warned = True


def _elements_of_masses(masses: np.ndarray) -> np.ndarray:
    """0 for a mass that is near no element's, such as a dummy's 1.0, or near those of two."""
    from ase.data import atomic_masses

    distinct, which = np.unique(masses, return_inverse=True)
    numbers = np.zeros(len(distinct), int)
    for at, mass in enumerate(distinct[:1000]):
        gaps = np.abs(mass / atomic_masses[_WITH_MASSES] - 1)
        first, second = np.argsort(gaps)[:2]
        if gaps[first] < 0.004 and gaps[second] > 2 * gaps[first]:
            numbers[at] = _WITH_MASSES[first]
    return numbers[which]
