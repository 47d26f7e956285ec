"""The properties of a perfect crystal, and the search for holes under compression and expansion."""

from typing import Any

import numpy as np
import spglib
from ase import Atoms, units
from ase.build import bulk
from ase.optimize import LBFGS

from tensorpotential._support.chemistry import COHESIVE_ENERGIES, cohesive_energy
from tensorpotential.validation.ground_states import quiet_spglib
from tensorpotential.validation.physics.study import Curve, Study, repeats_for, scaled
from tensorpotential.validation.physics.subjects import PROTOTYPES

_STRETCHES = np.arange(30, 111) / 50  # factors on the lattice constant, from 0.6 to 2.2
_SMALLEST_HOLE, _DEEP_HOLE = 0.03, 0.3  # eV per atom
_SAFE_BARRIER = 10.0  # eV per atom; no MD compresses a crystal that far
_IMAGINARY = -0.2  # THz; a frequency above this is within the error of the interpolation
_PHONON_CELL = 16.0  # Å; in a narrower supercell, soft modes turn imaginary
# The space group and the atoms in the primitive cell of each prototype.
_PROTOTYPE_OF = {
    (225, 1): "fcc",
    (229, 1): "bcc",
    (194, 2): "hcp",
    (227, 2): "diamond",
    (221, 1): "sc",
}


def conventional(crystal: Atoms) -> tuple[Atoms, str | None]:
    """The conventional cell, and the name of the prototype if the crystal is a simple element."""
    with quiet_spglib():
        cell = crystal.cell[:], crystal.get_scaled_positions(), crystal.numbers
        found = spglib.get_symmetry_dataset(cell, symprec=0.01)
    if found is None:
        return crystal.copy(), None
    atoms = Atoms(
        found.std_types, scaled_positions=found.std_positions, cell=found.std_lattice, pbc=True
    )
    is_element = len(set(crystal.numbers)) == 1
    return atoms, _PROTOTYPE_OF.get((found.number, len(crystal))) if is_element else None


def lattice(study: Study, crystal: Atoms) -> None:
    """The lattice constants and the volume of a relaxed crystal."""
    lengths = conventional(crystal)[0].cell.lengths().tolist()
    for axis, length in zip("abc", lengths, strict=True):
        if axis == "a" or abs(length - lengths[0]) > 1e-6:
            study.values[axis] = length
    study.values["volume"] = crystal.cell.volume / len(crystal)


def judge_binding(study: Study, atoms: Atoms, per_atom: float) -> None:
    """Compare a binding energy with the measured cohesive energies of the elements."""
    symbols = list(atoms.symbols)
    if not COHESIVE_ENERGIES.keys() >= set(symbols):
        return
    measured = float(np.mean([cohesive_energy(symbol) for symbol in symbols]))
    is_element = len(set(symbols)) == 1 and atoms.pbc.all()
    deviation = per_atom / measured - 1
    if not deviation > -0.3 or (is_element and deviation > 0.3):
        # A small molecule may lie far above its elements, but it is bound.
        is_failure = not abs(deviation) < (0.5 if atoms.pbc.all() else 0.8)
        study.fail(
            f"it is bound by {per_atom:.2f} eV per atom, where its elements have {measured:.2f}. "
            "So the energy of the free atoms is wrong, and surfaces and clusters are too.",
            Atoms(symbols[0]),
            is_failure,
        )


def equation_of_state(study: Study, crystal: Atoms) -> None:
    """The cohesive energy, the bulk modulus, and the energy from 0.6 to 2.2 lattice constants."""
    free = study.free_energy_of(crystal)

    def per_atom(stretches: np.ndarray) -> np.ndarray:
        return np.array([study.energy(scaled(crystal, x)) - free for x in stretches]) / len(crystal)

    energies, rest = per_atom(_STRETCHES), int(np.argmin(abs(_STRETCHES - 1)))
    cohesive = study.values["cohesive_energy"] = -float(energies[rest])
    judge_binding(study, crystal, cohesive)
    near = np.linspace(0.985, 1.015, 7)
    volumes, close = near**3 * crystal.cell.volume / len(crystal), per_atom(near)
    if np.isfinite(close).all():
        curvature = np.polynomial.Polynomial.fit(volumes, close, 3).deriv(2)(volumes[3])
        study.values["bulk_modulus"] = float(curvature * volumes[3] / units.GPa)
    span = max(abs(cohesive), 1)
    study.curves["Equation of state"] = Curve(
        "Lattice constant (relative)",
        "Energy (eV/atom)",
        _STRETCHES,
        energies,
        (-cohesive - span / 2, 2 * span),
    )
    for path, how in ((slice(rest, None, -1), "compression"), (slice(rest, None), "expansion")):
        _seek_hole(study, crystal, _STRETCHES[path], energies[path], how)


def _seek_hole(
    study: Study, crystal: Atoms, stretches: np.ndarray, energies: np.ndarray, how: str
) -> None:
    """Record it if the energy falls anywhere on a path that leads away from the relaxed crystal."""
    energies = np.nan_to_num(energies, nan=-np.inf, neginf=-np.inf)
    tops = np.maximum.accumulate(energies)
    if not np.isfinite(tops[0]) or not (falls := tops - energies > _SMALLEST_HOLE).any():
        return
    start = int(np.argmax(falls))
    bottom = start + int(np.argmax((tops - energies)[start:]))
    depth, barrier = tops[bottom] - energies[bottom], tops[start] - energies[0]
    fall = f"falls by {depth:.3g} eV per atom" if np.isfinite(depth) else "overflows"
    study.fail(
        f"there is a hole under {how}. Behind a barrier of {barrier:.3g} eV per atom, the energy "
        f"{fall}, at {stretches[bottom]:.0%} of the lattice constant.",
        scaled(crystal, stretches[start]),
        depth > _DEEP_HOLE and barrier < _SAFE_BARRIER,
    )


def elastic_constants(study: Study, crystal: Atoms) -> None:
    """The elastic constants with relaxed atoms, along the axes of the conventional cell."""
    from matscipy.elasticity import full_3x3x3x3_to_Voigt_6x6, measure_triclinic_elastic_constants

    atoms = conventional(crystal)[0]
    atoms.calc = study.calc
    tensor = measure_triclinic_elastic_constants(atoms, 0.01, LBFGS, fmax=1e-4, steps=40)
    matrix = full_3x3x3x3_to_Voigt_6x6(tensor, check_symmetry=False) / units.GPa
    matrix = (matrix + matrix.T) / 2
    is_cubic = np.allclose(atoms.cell[:], atoms.cell[0, 0] * np.eye(3))
    for ij in "11 12 44".split() if is_cubic else "11 22 33 12 13 23 44 55 66".split():
        study.values[f"C{ij}"] = float(matrix[int(ij[0]) - 1, int(ij[1]) - 1])
    if np.linalg.eigvalsh(matrix)[0] < 0:
        study.fail("it is unstable against a small strain.", crystal, is_failure=False)


def phonons(study: Study, crystal: Atoms) -> None:
    """The phonon dispersion, from finite displacements."""
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    cell = PhonopyAtoms(list(crystal.symbols), cell=crystal.cell[:], positions=crystal.positions)
    supercell = np.diag(repeats_for(crystal, _PHONON_CELL))
    solver: Any = Phonopy(cell, supercell, primitive_matrix=np.eye(3), symprec=1e-3)
    solver.generate_displacements(distance=0.01)
    solver.forces = [
        study.calc.get_forces(Atoms(x.symbols, x.positions, cell=x.cell, pbc=True))
        for x in solver.supercells_with_displacements
    ]
    solver.produce_force_constants()
    solver.symmetrize_force_constants()
    path = crystal.cell.bandpath(npoints=150, eps=2e-3)
    solver.run_qpoints(path.kpts)
    bands = np.array(solver.qpoints.frequencies)
    solver.run_mesh([8, 8, 8], is_gamma_center=True)
    lowest = float(min(bands.min(), solver.mesh.frequencies.min()))
    study.values |= {"phonon_lowest": round(lowest, 3) + 0.0, "phonon_highest": float(bands.max())}
    x, places, names = path.get_linear_kpoint_axis()
    ticks: dict[float, str] = {}
    for place, name in zip(places.tolist(), names, strict=True):
        ticks[place] = "|".join(filter(None, [ticks.get(place), name.replace("G", "Γ")]))
    study.curves["Phonons"] = Curve("", "Frequency (THz)", x, bands, ticks=ticks)
    if lowest < _IMAGINARY:
        study.fail(f"it has an imaginary phonon, of {-lowest:.2f}i THz.", crystal, is_failure=False)


def competing_phases(study: Study, crystal: Atoms) -> None:
    """The energies of an element's other simple crystals, each at its best volume."""
    symbol, own = crystal.symbols[0], conventional(crystal)[1]
    energy, volume = study.energy(crystal) / len(crystal), crystal.cell.volume / len(crystal)
    for name in (x for x in PROTOTYPES if x != own):
        other = bulk(symbol, name, a=3.0)
        other = scaled(other, np.cbrt(volume * len(other) / other.cell.volume))
        trials = [scaled(other, x) for x in np.arange(0.84, 1.25, 0.02)]
        other = min(trials, key=lambda x: np.nan_to_num(study.energy(x), nan=np.inf))
        with study.attempt(f"the relaxation of the {name} phase"):
            other = study.relaxed(other, cell=True, steps=30)
            above = study.values[f"phase_{name}"] = study.energy(other) / len(other) - energy
            if above < -0.02:
                text = f"the {name} phase lies {-above:.3f} eV per atom below this crystal."
                study.fail(text, other, is_failure=False)
