"""The heat flux of a structure, from which Green-Kubo runs get the thermal conductivity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from tensorpotential.execution.predictor import Predictor
from tensorpotential.execution.structure import Structure


class HeatFlux(NamedTuple):
    """Three vectors, in eV Å per ASE unit of time. They are not divided by the volume.

        convective = Σ_i (E_i + m_i v_i² / 2) v_i
        virial     = Σ_i Σ_j (r_i − r_j) (dE_i/dr_j · v_j)
        total      = convective + virial

    i runs over the atoms of the cell, and j over all atoms and their periodic images.
    """

    total: np.ndarray
    convective: np.ndarray
    virial: np.ndarray


def heat_flux(predictors: Sequence[Predictor], atoms: Atoms) -> HeatFlux:
    """The heat flux of these atoms at their velocities. An ensemble gives its mean."""
    terms = [predictor.flux_terms(Structure.of(atoms)) for predictor in predictors]
    energies, virials = (np.mean(x, axis=0) for x in zip(*terms, strict=True))
    velocities = atoms.get_velocities()
    kinetic = atoms.get_masses() * np.sum(velocities**2, axis=1) / 2
    convective = (energies + kinetic) @ velocities
    virial = np.einsum("jab,jb->a", virials, velocities)
    return HeatFlux(convective + virial, convective, virial)
