"""The heat flux of a structure, from which Green-Kubo runs get the thermal conductivity."""

from typing import NamedTuple

import numpy as np
from ase import Atoms


class HeatFlux(NamedTuple):
    """The heat flux and its two parts, in eV Å per ASE unit of time, not divided by the volume.

        convective = Σ_i (E_i + m_i v_i² / 2) v_i
        virial     = Σ_i Σ_j (r_i − r_j) (dE_i/dr_j · v_j)
        total      = convective + virial

    i runs over the atoms of the cell, and j over all atoms and their periodic images.
    """

    total: np.ndarray
    convective: np.ndarray
    virial: np.ndarray


def heat_flux(atoms: Atoms, energies: np.ndarray, virials: np.ndarray) -> HeatFlux:
    """Compute the heat flux of these atoms at their velocities.

    `energies` holds each E_i, and `virials` holds Σ_i (r_i − r_j) ⊗ dE_i/dr_j for each atom j.
    """
    velocities = atoms.get_velocities()
    kinetic = atoms.get_masses() * np.sum(velocities**2, axis=1) / 2
    convective = (energies + kinetic) @ velocities
    virial = np.einsum("jab,jb->a", virials, velocities)
    return HeatFlux(convective + virial, convective, virial)
