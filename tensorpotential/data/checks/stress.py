"""Estimates by which factor the stress labels differ from the true stress.

A factor of -1 means a wrong sign, and 160 means GPa in place of eV/Å³. There are three estimates.
From the most to the least precise, they are `from_work`, `from_pair_forces` and `from_volumes`.
Each returns None if the data do not allow it.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorpotential.data.frame import VOIGT_TO_MATRIX, Frame
from tensorpotential.errors import StructureError
from tensorpotential.execution.native.bond_finder import BondFinder
from tensorpotential.execution.structure import VOIGT_AXES

_PAIR_FRAMES, _PAIR_ATOMS = 80, 4000  # about the most that the pair force is fitted to
_KNOTS = 24  # of the piecewise linear pair force


class Estimate(NamedTuple):
    """An estimate of the factor that is wrong in the stress labels."""

    factor: float  # the labels divided by the true stress
    margin: float  # correct labels give a factor between this and its inverse
    evidence: str  # what it was estimated from, for the message


def with_stress(frames: list[Frame]) -> list[Frame]:
    """Return the frames that the functions here accept: periodic ones with a non-zero stress."""
    periodic = (x for x in frames if x.structure.pbc.all() and x.volume > 0)
    return [x for x in periodic if x.stress is not None and x.stress.any()]


def _grouped(frames: Iterable[Frame], in_order: bool = True) -> list[list[Frame]]:
    """Group the frames that have the same atoms: in the same order, or else in any order."""
    groups: dict[bytes, list[Frame]] = {}
    for frame in frames:
        numbers = frame.structure.numbers if in_order else np.sort(frame.structure.numbers)
        groups.setdefault(numbers.tobytes(), []).append(frame)
    return list(groups.values())


def _consensus(ratios: list[float], least: int, spread: float) -> float | None:
    """Return the median of at least `least` ratios, if most are within a factor `spread` of it."""
    if len(ratios) < least or not (median := float(np.median(ratios))):
        return None
    relative = np.array(ratios) / median
    return median if np.mean((relative > 1 / spread) & (relative < spread)) >= 0.75 else None


def from_work(frames: list[Frame]) -> Estimate | None:
    """Estimate the factor from the energies of similar frames with different cells.

    Between two such frames, ΔE = V σ:ε − F·u, where σ and F are the means over both frames.
    """
    factor = _consensus(_work_ratios(frames), 6, 1.5)
    return Estimate(factor, 2.5, "the energies of strained cells") if factor else None


@np.errstate(all="ignore")
def sign_of_stress(frames: list[Frame]) -> int | None:
    """Return 1 if the stresses have the correct sign, -1 if not, and None if that is unclear.

    Their units must be correct. Then a few structures are enough, because the size of an estimate
    shows whether it can be trusted.
    """
    frames = with_stress(frames)
    ratios = np.array(_work_ratios(frames))
    for sign in (1, -1):
        if len(ratios) and np.mean(np.abs(sign * ratios - 1) < 0.3) >= 0.75:
            return sign
    estimate = from_work(frames) or rough_estimate(frames)
    return int(np.sign(estimate.factor)) if estimate else None


def rough_estimate(frames: list[Frame]) -> Estimate | None:
    """Return the better of the two less precise estimates, unless they differ in sign."""
    found = [x for x in (from_pair_forces(frames), from_volumes(frames)) if x]
    return found[0] if found and found[0].factor * found[-1].factor > 0 else None


def _work_ratios(frames: list[Frame]) -> list[float]:
    """Return `_work_ratio` for each frame and the next two with the same atoms, where it exists."""
    groups = _grouped(x for x in frames if x.energy is not None and x.forces is not None)
    pairs = ((a, b) for x in groups for at, a in enumerate(x) for b in x[at + 1 : at + 3])
    return [ratio for a, b in pairs if (ratio := _work_ratio(a, b)) is not None]


def _work_ratio(a: Frame, b: Frame) -> float | None:
    """Return the work of the stress between two frames, over what energy and forces imply."""
    assert a.stress is not None and a.forces is not None and a.energy is not None
    assert b.stress is not None and b.forces is not None and b.energy is not None
    first, second = a.structure.cell, b.structure.cell
    if np.abs(second - first).max() < 1e-4:
        return None
    inverses = np.linalg.inv(first), np.linalg.inv(second)
    strains = [inverse @ (second - first) for inverse in inverses]
    if np.abs(strains[0]).max() > 0.15:
        return None
    steps = b.structure.positions @ inverses[1] - a.structure.positions @ inverses[0]
    steps -= np.rint(steps)
    if np.abs(steps @ first).max() > 0.4:
        return None
    of_forces = -np.sum(a.forces * (steps @ first) + b.forces * (steps @ second)) / 2
    of_stress = a.volume * np.sum(a.stress[VOIGT_TO_MATRIX] * strains[0]) / 2
    of_stress += b.volume * np.sum(b.stress[VOIGT_TO_MATRIX] * strains[1]) / 2
    rest = b.energy - a.energy - of_forces
    # The error of the trapezoidal rule is a fraction of the second-order terms.
    error = 0.05 * abs(np.sum((b.forces - a.forces) * (steps @ first))) + 1e-3 * a.atom_count
    return float(of_stress / rest) if abs(rest) > error else None


def from_pair_forces(frames: list[Frame]) -> Estimate | None:
    """Estimate the factor with a pair force that is fitted to the forces alone.

    The virial of that pair force roughly follows the changes of the true stress.
    """
    sizes = [x.atom_count for x in frames if is_disordered(x)]
    frames = [x for x in frames if x.atom_count <= 1000 and is_disordered(x)]
    if len(frames) < 3:
        return None
    most = min(_PAIR_FRAMES, max(8, int(_PAIR_ATOMS / np.mean([x.atom_count for x in frames]))))
    frames = [frames[at] for at in np.unique(np.linspace(0, len(frames) - 1, most).astype(int))]
    numbers = np.concatenate([x.structure.numbers for x in frames])
    elements, counts = np.unique(numbers, return_counts=True)
    kinds = np.zeros(elements.max() + 1, int)  # all but the three commonest elements share a kind
    kinds[elements] = np.minimum(np.argsort(np.argsort(-counts)), 3)
    spacing = np.quantile([x.volume / x.atom_count for x in frames], 0.3) ** (1 / 3)
    cutoff = float(np.clip(1.7 * spacing, 3.2, 5.5))
    finder = BondFinder(["H"], np.full((1, 1), cutoff))
    try:
        terms = [_pair_terms(x, kinds, cutoff, finder) for x in frames]
    except StructureError:
        return None
    weights = _fit([term[0] for term in terms], [np.ravel(x.forces) for x in frames])  # type: ignore[arg-type]
    if weights is None:
        return None
    model, given = (
        _changes(np.array(stress), frames)
        for stress in ([term[1] @ weights for term in terms], [x.stress for x in frames])
    )
    # In a tiny cell, the forces from the images of a neighbour cancel, so the fit is less certain.
    factor = _slope(model.ravel(), given.ravel(), 0.92 if np.median(sizes) < 8 else 0.75)
    return Estimate(factor, 6.0, "the forces") if factor else None


def is_disordered(frame: Frame) -> bool:
    """Whether the forces vary enough to tell something about the force between two atoms.

    A strained crystal has too few distinct distances for that, and frozen atoms have no true
    forces.
    """
    if frame.force_weight is not None and not frame.force_weight.all():
        return False
    if frame.forces is None or frame.atom_count < 3 or np.abs(frame.forces).max() < 0.02:
        return False
    sizes = np.unique(np.linalg.norm(frame.forces, axis=1).round(4))
    return len(sizes) > min(frame.atom_count / 4, 10)


def _fit(designs: list[np.ndarray], targets: list[np.ndarray]) -> np.ndarray | None:
    """Fit the pair forces by least squares. Return None if they explain too little of the forces.

    The fit prefers smooth functions that are alike for all pairs of elements. Cross-validation
    chooses how strongly.
    """
    width = designs[0].shape[1]
    pairs, folds = width // _KNOTS, min(4, len(designs))
    normals, moments = np.zeros((folds, width, width)), np.zeros((folds, width))
    total = 0.0
    for at, (design, target) in enumerate(zip(designs, targets, strict=True)):
        weight = 1 / (0.3 + np.std(target)) ** 2
        normals[at % folds] += weight * design.T @ design
        moments[at % folds] += weight * design.T @ target
        total += weight * target @ target
    normal, moment = normals.sum(axis=0), moments.sum(axis=0)
    bends = np.diff(np.eye(_KNOTS + 2), 2, axis=0)[:, :_KNOTS]
    roughness = np.kron(np.eye(pairs), bends.T @ bends)
    unlikeness = np.kron(np.eye(pairs) - 1 / pairs, np.eye(_KNOTS))
    best, least = None, 0.4 * total
    for smooth, alike in itertools.product(
        (1e-4, 1e-2), (1e-5, 1e-3, 1e-1)[: 1 if pairs == 1 else 3]
    ):
        penalty = (smooth * roughness + alike * unlikeness) * (np.trace(normal) / width + 1e-9)
        error = total
        for left_normal, left_moment in zip(normals, moments, strict=True):
            x = np.linalg.solve(normal - left_normal + penalty, moment - left_moment)
            error += x @ left_normal @ x - 2 * x @ left_moment
        if error < least:
            best, least = np.linalg.solve(normal + penalty, moment), error
    return best


def _changes(stress: np.ndarray, frames: list[Frame]) -> np.ndarray:
    """Keep the parts of the stress that forces determine.

    These are the stress without its pressure, and the change of the pressure at a fixed volume.
    """
    pressure = stress[:, :3].mean(axis=1)
    stress[:, :3] -= pressure[:, None]
    keys = np.array([f"{x.volume:.4f} {x.structure.numbers.sum()}" for x in frames])
    means = np.array([pressure[keys == key].mean() for key in keys])
    return np.column_stack([stress, pressure - means])


def _pair_terms(
    frame: Frame, kinds: np.ndarray, cutoff: float, finder: BondFinder
) -> tuple[np.ndarray, np.ndarray]:
    """Return the forces and the stress of each hat function of dE/dr, for each pair of kinds."""
    count, kind = frame.atom_count, kinds[frame.structure.numbers]
    bonds = finder(frame.structure, np.zeros(count, int))
    lengths = np.linalg.norm(bonds.vectors, axis=1)
    units = bonds.vectors / lengths[:, None]
    low, high = np.sort([kind[bonds.centers], kind[bonds.neighbors]], axis=0)
    width = _KNOTS * (kinds.max() + 1) * (kinds.max() + 2) // 2
    place = np.minimum(lengths / cutoff * _KNOTS, _KNOTS - 1e-9)
    knot = place.astype(int)
    start = (high * (high + 1) // 2 + low) * _KNOTS
    forces, stress = np.zeros((count, 3, width)), np.zeros((6, width))
    for at, share in ((knot, 1 + knot - place), (knot + 1, place - knot)):
        share, column = share * (at < _KNOTS), start + np.minimum(at, _KNOTS - 1)
        for axis in range(3):
            sums = np.bincount(
                bonds.centers * width + column, share * units[:, axis], count * width
            )
            forces[:, axis] += sums.reshape(count, width)
        for row, (i, j) in enumerate(zip(*VOIGT_AXES, strict=True)):
            stress[row] += np.bincount(column, share * lengths * units[:, i] * units[:, j], width)
    return forces.reshape(-1, width), stress / (2 * frame.volume)


def _slope(model: np.ndarray, given: np.ndarray, share: float) -> float | None:
    """Return the slope of `given` against `model`, if this share of points agree on its sign."""
    large = np.abs(model) > max(3e-5, np.median(np.abs(model)))
    if (count := int(large.sum())) < 8:
        return None
    ratios = given[large] / model[large]
    median = float(np.median(ratios))
    agreeing = np.mean(ratios * median > 0)
    return median if agreeing > max(share, 0.5 + 1.5 / np.sqrt(count)) else None


def from_volumes(frames: list[Frame]) -> Estimate | None:
    """Estimate the factor from how the tension grows with the volume.

    That is the bulk modulus, which is seldom far from 80 GPa.
    """
    frames = [x for x in frames if x.volume < 40 * x.atom_count]  # without vacuum
    moduli = []
    for group in _grouped(frames, in_order=False):
        for a, b in itertools.pairwise(group):
            strain = np.log(b.volume / a.volume)
            if 0.01 < abs(strain) < 0.3:
                moduli.append((_tension(b) - _tension(a)) / strain)
    modulus = _consensus(moduli, 6, 10) or _modulus_of_alloys(frames)
    if not modulus:
        return None
    factor = modulus / 0.5  # 0.5 eV/Å³ is 80 GPa
    # A small positive factor proves nothing, because the material may be soft.
    return Estimate(factor if factor < 0 else max(factor, 1), 15.0, "the volumes")


def _tension(frame: Frame) -> float:
    assert frame.stress is not None
    return float(frame.stress[:3].mean())


def _modulus_of_alloys(frames: list[Frame]) -> float | None:
    """Estimate the bulk modulus where compositions seldom repeat.

    The tension is fitted as a linear function of the composition and of the logarithm of the
    volume.
    """
    volumes = np.log([x.volume / x.atom_count for x in frames])
    frames = [x for x, v in zip(frames, volumes, strict=True) if abs(v - np.median(volumes)) < 0.3]
    if len(frames) < 8:
        return None
    shares = np.array(
        [np.bincount(x.structure.numbers, minlength=119) / x.atom_count for x in frames]
    )
    shares = shares[:, shares.any(axis=0)]
    table = np.array([(np.log(x.volume / x.atom_count), _tension(x)) for x in frames])
    strain, tension = (table - shares @ np.linalg.lstsq(shares, table, rcond=None)[0]).T
    freedom = len(frames) - shares.shape[1] - 1
    if freedom < 4 or strain.std() < 1e-3 or not tension.any():
        return None
    square = (strain @ tension) ** 2 / (strain @ strain) / (tension @ tension)
    is_clear = square > 0.5 and square * freedom > 25 * (1 - square)  # five standard errors
    return float(strain @ tension / (strain @ strain)) if is_clear else None
