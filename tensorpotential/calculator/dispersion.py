"""Grimme's D3 dispersion correction with Becke-Johnson damping, computed by the package dftd3."""

from collections.abc import Collection
from typing import Any

import numpy as np
from ase.units import Bohr, Hartree

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.extras import require
from tensorpotential._support.locks import ForkSafeLock
from tensorpotential.calculator.properties import cell_volume
from tensorpotential.calculator.results import Values
from tensorpotential.errors import OptionError, StructureError
from tensorpotential.execution.bonds import periodic_part
from tensorpotential.execution.structure import VOIGT_AXES, Structure

_MAX_ATOMIC_NUMBER = 103  # beyond it dftd3 gives zero, or crashes
_VACUUM = 40.0  # Å; dftd3 sums pairs up to 60 Bohr
_OUTPUTS_WITHOUT_DISPERSION = ("atomic_energy", "total_energy", "total_f", "virial", "z_pair_f")
_LOCK = ForkSafeLock()  # dftd3 releases the GIL, and does not promise to be re-entrant


class Dispersion:
    """The two-body terms of D3(BJ), with the parameters of a functional. True means PBE."""

    def __init__(self, functional: str | bool = True) -> None:
        if not isinstance(functional, (str, bool, np.bool_)):
            raise OptionError(
                f"dispersion cannot be {functional!r}. Use True for PBE, or a functional's name."
            )
        self.functional = functional if isinstance(functional, str) else "PBE"
        dftd3 = _dftd3()
        try:
            self._damping = dftd3.RationalDampingParam(method=self.functional, atm=False)
        except RuntimeError:
            raise OptionError(
                f"dftd3 has no D3(BJ) parameters for {self.functional!r}. Name the functional of "
                "the model's training data, such as 'PBE', 'PBEsol', 'r2SCAN' or 'HSE06'."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispersion, (self.functional,)

    @staticmethod
    def check_extras(names: Collection[str]) -> None:
        """Refuse the extra properties that would silently lack the correction."""
        for name in (name for name in names if name in _OUTPUTS_WITHOUT_DISPERSION):
            raise OptionError(
                f"the extra property {name!r} is an output of the model alone, and would lack the "
                "dispersion. Use energy, energies, forces and stress, or leave out dispersion=."
            )

    def add(self, values: Values, structure: Structure, per_atom: bool = False) -> None:
        """Add the correction to the energy, forces and stress in `values`.

        Per-atom results would no longer add up to the totals, so they are removed. With `per_atom`,
        `energies` are corrected instead: each atom gets half of each of its pairs, which needs a
        second pass and a matrix of all pairs. dftd3 has no per-atom stress.
        """
        values.pop("stresses", None)
        if not per_atom:
            values.pop("energies", None)
        if not len(structure.numbers):
            return
        with _LOCK:
            try:
                system = _dispersion_model(structure)
                found = system.get_dispersion(self._damping, grad="forces" in values)
                pairs = system.get_pairwise_dispersion(self._damping) if per_atom else None
            except RuntimeError as error:
                raise StructureError(f"dftd3 refuses the structure: {error}.") from None

        energy = float(found["energy"]) * Hartree
        changes: Values = {"energy": energy, "free_energy": energy}
        if pairs:
            changes["energies"] = pairs["additive pairwise energy"].sum(axis=1) * Hartree
        if "forces" in values:
            changes["forces"] = found["gradient"] * (-Hartree / Bohr)
        if "stress" in values:
            changes["stress"] = found["virial"][VOIGT_AXES] * Hartree / cell_volume(structure.cell)
        for key, change in changes.items():
            values[key] = values[key] + change


def _dftd3() -> Any:
    require("dftd3", extra="dispersion")
    from dftd3 import interface

    return interface


def _dispersion_model(structure: Structure) -> Any:
    """Describe the structure to dftd3, in atomic units."""
    numbers, positions, pbc = structure.numbers, structure.positions, structure.pbc
    for atom in np.flatnonzero((numbers < 1) | (numbers > _MAX_ATOMIC_NUMBER)):
        raise StructureError(
            f"atom {atom} is {SYMBOLS[numbers[atom]]}, but D3 has parameters only for H to "
            f"{SYMBOLS[_MAX_ATOMIC_NUMBER]}. Leave out dispersion=."
        )
    if not pbc.any():
        return _dftd3().DispersionModel(numbers, positions / Bohr)
    # dftd3 wraps atoms into the cell along every axis, periodic or not, which tears a slab apart.
    # So give it a fully periodic cell, with a vacuum that is wider than the range of its sums.
    cell = periodic_part(structure)
    normals = np.linalg.svd(cell)[2][pbc.sum() :]
    cell[~pbc] = normals * (np.ptp(positions @ normals.T, axis=0) + _VACUUM)[:, None]
    return _dftd3().DispersionModel(numbers, positions / Bohr, cell / Bohr, np.ones(3, bool))
