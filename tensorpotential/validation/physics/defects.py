"""The energies of vacancies, surfaces and stacking faults."""

import numpy as np
from ase import Atoms, units
from ase.build import bulk, surface
from ase.constraints import FixedLine

from tensorpotential._support.chemistry import COHESIVE_ENERGIES
from tensorpotential.validation.physics.crystals import conventional
from tensorpotential.validation.physics.study import Curve, Study, repeats_for

_J_PER_M2 = units.J / units.m**2
_VACANCY_CELL, _SLAB = 12.0, 16.0  # Å
_LEAST_BCC_VACANCY = 0.28  # of the cohesive energy; the bcc metals have a third or more
# For each prototype, in the lattice vectors of ASE's primitive cell: two vectors in the slip plane,
# one that leaves it, and the slip. The planes are (111) for fcc and diamond, (110) and (0001).
_CLOSE_PACKED = (1, 0, -1), (0, 1, -1), (0, 0, 1), (-1 / 3, -1 / 3, 2 / 3)
_SLIP_SYSTEMS = {
    "fcc": _CLOSE_PACKED,
    "diamond": _CLOSE_PACKED,
    "bcc": ((1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 0)),
    "hcp": ((1, 0, 0), (0, 1, 0), (0, 0, 1), (-1 / 3, 1 / 3, 0)),
}


def vacancies(study: Study, crystal: Atoms) -> None:
    """The relaxed vacancy of an element. In a compound, the atom is taken to the vacuum."""
    cell, prototype = conventional(crystal)
    perfect = cell * repeats_for(cell, _VACANCY_CELL)
    energy, symbols = study.energy(perfect), list(perfect.symbols)
    for symbol in sorted(set(symbols)):
        atoms = perfect.copy()
        del atoms[symbols.index(symbol)]
        atoms.rattle(0.01, seed=0)  # lets the neighbours break the symmetry, as in silicon
        atoms = study.relaxed(atoms)
        cost = study.energy(atoms) - energy
        if len(set(symbols)) > 1:
            study.values[f"removal_{symbol}"] = cost + study.energy(Atoms(symbol))
            continue
        cost = study.values["vacancy_energy"] = cost + energy / len(perfect)
        least = _LEAST_BCC_VACANCY * COHESIVE_ENERGIES.get(symbol, 0) * (prototype == "bcc")
        if not cost > least:
            text = f"a vacancy costs only {cost:.2f} eV. Add vacancies to the training data."
            study.fail(text, atoms, is_failure=not cost > 0)


def surfaces(study: Study, crystal: Atoms) -> None:
    """The relaxed surfaces of low index, each with its best cut. They are not reconstructed."""
    cell, bulk_energy = conventional(crystal)[0], study.energy(crystal) / len(crystal)
    is_cubic = np.allclose(cell.cell[:], cell.cell[0, 0] * np.eye(3))
    for plane in [(1, 0, 0), (1, 1, 0), (1, 1, 1) if is_cubic else (0, 0, 1)]:
        normal = plane @ cell.cell.reciprocal()[:]  # its length is 1 over the spacing of the planes
        layers, cuts = int(np.ceil(_SLAB * np.linalg.norm(normal))), []
        for fraction in np.arange(0.01, 1, 1 / 8):
            moved = cell.copy()
            moved.translate(fraction * normal / (normal @ normal))
            cuts.append(surface(moved, plane, layers, vacuum=study.calc.cutoff))
        slab = study.relaxed(min(cuts, key=study.energy), steps=60)
        name = "".join(map(str, plane))
        excess = study.energy(slab) - bulk_energy * len(slab)
        energy = study.values[f"surface_{name}"] = excess / (2 * slab.cell.area(2)) / _J_PER_M2
        if not energy > 0:
            study.fail(f"the ({name}) surface has a negative energy, {energy:.2f} J/m².", slab)


def stacking_fault(study: Study, crystal: Atoms) -> None:
    """The energy along the main slip of a simple element, with atoms relaxed across the plane."""
    cell, prototype = conventional(crystal)
    if prototype not in _SLIP_SYSTEMS:
        return
    a, _, c = cell.cell.lengths()
    unit = bulk(crystal.symbols[0], prototype, a=a, c=c if prototype == "hcp" else None)
    *vectors, slip = np.array(_SLIP_SYSTEMS[prototype]) @ unit.cell[:]
    unit.set_cell(vectors)
    stack = unit * (1, 1, repeats_for(unit, 1.5 * _SLAB)[2])
    stack.set_constraint(FixedLine(range(len(stack)), stack.cell.normal(2)))
    fractions, energies = np.linspace(0, 1, 11), []
    for fraction in fractions:
        tilted = stack.copy()
        tilted.cell[2] += fraction * slip
        energies.append(study.energy(study.relaxed(tilted, steps=30)))
    faults = (np.array(energies) - energies[0]) / stack.cell.area(2) / _J_PER_M2
    study.values["stacking_fault_unstable"] = float(faults.max())
    if prototype != "bcc":  # whose slip restores the crystal
        study.values["stacking_fault_intrinsic"] = float(faults[-1])
    study.curves["Stacking fault"] = Curve("Slip (Burgers vectors)", "J/m²", fractions, faults)
