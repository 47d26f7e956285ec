"""The geometry, the frequencies and the bond-breaking curves of a molecule."""

from collections import defaultdict

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.vibrations import VibrationsData
from scipy.sparse.csgraph import connected_components

from tensorpotential.validation.physics.crystals import judge_binding
from tensorpotential.validation.physics.study import Curve, Study

_BONDED = 1.25  # times the sum of two covalent radii
_IMAGINARY = 50.0  # cm⁻¹; smaller ones belong to rotations of the whole molecule
_BELOW_THE_MOLECULE = 1.0  # eV


def _bond_matrix(atoms: Atoms, reach: float = _BONDED) -> np.ndarray:
    radii = covalent_radii[atoms.numbers]
    matrix: np.ndarray = atoms.get_all_distances() < reach * (radii[:, None] + radii)
    return matrix


def piece_count(atoms: Atoms, reach: float) -> int:
    """The number of pieces, in which atoms are within `reach` times their covalent distance."""
    return int(connected_components(_bond_matrix(atoms, reach))[0])


def _bonds_by_kind(molecule: Atoms) -> dict[str, list[tuple[int, int]]]:
    bonds = defaultdict(list)
    for i, j in np.argwhere(np.triu(_bond_matrix(molecule), 1)).tolist():
        bonds["-".join(sorted(molecule.symbols[[i, j]]))].append((i, j))
    return dict(sorted(bonds.items()))


def geometry(study: Study, molecule: Atoms) -> None:
    """The atomization energy and the mean length of each kind of bond."""
    binding = study.free_energy_of(molecule) - study.energy(molecule)
    study.values["atomization_energy"] = binding
    judge_binding(study, molecule, binding / len(molecule))
    for kind, bonds in _bonds_by_kind(molecule).items():
        study.values[f"bond_{kind}"] = float(np.mean([molecule.get_distance(*x) for x in bonds]))


def frequencies(study: Study, molecule: Atoms, step: float = 0.005) -> None:
    """The harmonic frequencies. An imaginary one is given as negative."""

    def forces(displacement: np.ndarray) -> np.ndarray:
        moved = Atoms(molecule.numbers, molecule.positions + displacement.reshape(-1, 3))
        return np.ravel(study.calc.get_forces(moved))

    steps = step * np.eye(3 * len(molecule))
    hessian = np.array([forces(-x) - forces(x) for x in steps]) / (2 * step)
    found = VibrationsData.from_2d(molecule, (hessian + hessian.T) / 2).get_frequencies()
    is_linear = molecule.get_moments_of_inertia().min() < 1e-3
    vibrations = found[np.argsort(abs(found))[5 if is_linear else 6 :]]
    signed = np.sort(vibrations.real - vibrations.imag)
    study.values |= {"frequency_lowest": float(signed[0]), "frequency_highest": float(signed[-1])}
    modes = np.arange(1, len(signed) + 1)
    study.curves["Frequencies"] = Curve("Mode", "Frequency (cm⁻¹)", modes, signed)
    if signed[0] < -_IMAGINARY:
        text = f"it has an imaginary frequency, of {-signed[0]:.0f}i cm⁻¹."
        study.fail(text, molecule, is_failure=False)


def bond_breaking(study: Study, molecule: Atoms) -> None:
    """Compress and break one bond of each kind that is in no ring, with both parts rigid."""
    rest = study.energy(molecule)
    for kind, bonds in _bonds_by_kind(molecule).items():
        for i, j in bonds:
            others = _bond_matrix(molecule)
            others[i, j] = others[j, i] = False
            pieces = connected_components(others)[1]
            if pieces[i] != pieces[j]:
                break
        else:
            continue
        lengths = np.geomspace(0.5 * molecule.get_distance(i, j), study.calc.cutoff + 0.5, 40)
        path = [molecule.copy() for _ in lengths]
        for atoms, length in zip(path, lengths, strict=True):
            atoms.set_distance(i, j, length, fix=0, mask=list(pieces == pieces[j]))
        energies = np.array([study.energy(atoms) for atoms in path]) - rest
        study.curves[f"Breaking a {kind} bond"] = Curve(
            "Length (Å)", "Energy (eV)", lengths, energies, (-3, 15)
        )
        if not energies[lowest := int(np.argmin(energies))] > -_BELOW_THE_MOLECULE:
            study.fail(
                f"with a {kind} bond of {lengths[lowest]:.2f} Å, the energy is "
                f"{-energies[lowest]:.3g} eV below that of the molecule.",
                path[lowest],
            )
