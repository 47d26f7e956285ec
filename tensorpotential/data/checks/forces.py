"""Tests whether the forces of a data set are minus the gradient of its energies."""

from collections.abc import Sequence

import numpy as np

from tensorpotential.data.checks.stress import is_disordered
from tensorpotential.data.frame import Frame
from tensorpotential.errors import StructureError
from tensorpotential.execution.native.bond_finder import BondFinder

_MOST_ATOMS = 2000  # larger structures are left out of the test with springs


def imbalance(frame: Frame) -> tuple[bool, bool]:
    """Return whether the forces add up to a net force, and whether they add up to a net torque.

    Moving a whole structure cannot change its energy, and neither can rotating a molecule. The
    limits allow for the noise from the grids of DFT codes.
    """
    forces, x = frame.known_forces, frame.structure
    if forces is None or len(forces) < frame.atom_count:
        return False, False
    size = np.sqrt(np.vdot(forces, forces) / forces.size)
    is_periodic = x.pbc.any()
    limit = 0.015 + 0.01 * size if is_periodic else 0.008 + 0.005 * size
    net = forces.sum(axis=0)
    has_net_force = bool(net @ net > limit**2 * len(forces))
    if is_periodic:
        return has_net_force, False
    arms = x.positions - x.positions.mean(axis=0)
    moments = arms.T @ forces
    torque_squared = np.square(moments - moments.T).sum() / 2
    return has_net_force, bool(torque_squared > limit**2 * np.vdot(arms, arms) + 1e-12)


def work_ratio(a: Frame, b: Frame) -> float | None:
    """Return the work of the forces between two similar frames, divided by the energy released.

    It is 1 for correct labels, and -1 for gradients. It is None if these two frames cannot tell.
    """
    first, second = a.structure, b.structure
    if a.energy is None or b.energy is None or a.forces is None or b.forces is None:
        return None
    if not np.array_equal(first.numbers, second.numbers):
        return None
    steps = second.positions - first.positions
    if first.pbc.any():
        if np.abs(second.cell - first.cell).max() > 1e-5:
            return None
        if first.pbc.all() and a.volume > 0:
            steps -= np.rint(steps @ np.linalg.inv(first.cell)) @ first.cell
    is_masked = [x.force_weight == 0 for x in (a, b) if x.force_weight is not None]
    if np.abs(steps).max() > 0.2 or any(steps[atoms].any() for atoms in is_masked):
        return None
    work = np.vdot(a.forces + b.forces, steps) / 2
    # The error of the trapezoidal rule is a fraction of the second-order terms that grows with
    # the length of the steps.
    second_order = np.abs(((b.forces - a.forces) * steps).sum(axis=1)).sum()
    error = 2 * np.abs(steps).max() * second_order + 1e-4 * np.abs(a.forces).sum() / a.atom_count
    released = a.energy - b.energy
    is_clear = abs(work) > 2 * error and abs(released) > 1e-4
    return float(work / released) if is_clear else None


def stiffness_agreement(frames: Sequence[Frame]) -> list[float | None]:
    """Return, for each frame, the cosine between its forces and those of springs in its bonds.

    In any material, a bond that is shorter than others of its kind pushes its atoms apart. So the
    cosine is positive for forces, and negative for gradients. It is None where a frame cannot tell.
    """
    from ase.data import covalent_radii

    finder = BondFinder(["H"], np.full((1, 1), 4.0))
    found, lengths_by_pair = {}, dict[int, list[np.ndarray]]()
    for at, frame in enumerate(frames):
        numbers = frame.structure.numbers
        if not (is_disordered(frame) and _has_no_symmetry(frame)) or len(numbers) > _MOST_ATOMS:
            continue
        try:
            bonds = finder(frame.structure, np.zeros(frame.atom_count, int))
        except StructureError:
            continue
        lengths = np.linalg.norm(bonds.vectors, axis=1)
        ends = np.sort([numbers[bonds.centers], numbers[bonds.neighbors]], axis=0)
        is_bond = lengths < 1.25 * covalent_radii[ends].sum(axis=0)
        pairs, lengths = (ends[0] * 128 + ends[1])[is_bond], lengths[is_bond]
        found[at] = bonds.centers[is_bond], bonds.vectors[is_bond], lengths, pairs
        for pair in np.unique(pairs).tolist():
            lengths_by_pair.setdefault(pair, []).append(lengths[pairs == pair])
    usual = np.zeros(128 * 128)
    for pair, parts in lengths_by_pair.items():
        usual[pair] = np.median(np.concatenate(parts))

    cosines: list[float | None] = [None] * len(frames)
    for at, (centers, vectors, lengths, pairs) in found.items():
        frame = frames[at]
        assert frame.forces is not None
        pushes = np.exp(np.minimum(4 * (usual[pairs] - lengths), 10))
        if not frame.structure.pbc.all():  # in a crystal, the constant part cancels by itself
            pushes -= 1
        springs = np.zeros((frame.atom_count, 3))
        np.add.at(springs, centers, -vectors * (pushes / lengths)[:, None])
        sizes = np.linalg.norm(springs), np.linalg.norm(frame.forces)
        if sizes[0] > 1e-3 and sizes[1] > 0.05 * np.sqrt(frame.atom_count):
            cosines[at] = float(np.vdot(springs, frame.forces) / np.prod(sizes))
    return cosines


def _has_no_symmetry(frame: Frame) -> bool:
    """Whether most force components differ. Springs are a poor test in a symmetric alloy."""
    assert frame.forces is not None
    return len(np.unique(np.abs(frame.forces).round(3))) > min(frame.forces.size * 0.7, 100)
