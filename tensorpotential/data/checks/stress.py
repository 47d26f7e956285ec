"""Three estimates of the factor by which the stresses of periodic frames are too large."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorpotential.data.frame import Frame
from tensorpotential.errors import StructureError
from tensorpotential.execution.native.bond_finder import BondFinder

_MATRIX = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
_ROWS, _COLUMNS = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]
_PAIR_FRAMES, _PAIR_ATOMS, _KNOTS = 80, 4000, 24


class Estimate(NamedTuple):
    factor: float
    margin: float  # right labels give a factor between this and its inverse
    evidence: str


def _grouped(frames: Iterable[Frame], in_order: bool = True) -> list[list[Frame]]:
    groups: dict[bytes, list[Frame]] = {}
    for frame in frames:
        numbers = frame.structure.numbers if in_order else np.sort(frame.structure.numbers)
        groups.setdefault(numbers.tobytes(), []).append(frame)
    return list(groups.values())


def _consensus(ratios: list[float], least: int, spread: float) -> float | None:
    """The median, if most ratios are near it."""
    if len(ratios) < least or not (median := float(np.median(ratios))):
        return None
    relative = np.array(ratios) / median
    return median if np.mean((relative > 1 / spread) & (relative < spread)) >= 0.75 else None


def from_work(frames: list[Frame]) -> Estimate | None:
    """Between two similar frames, ΔE = V σ:ε − F·u, with the means of both ends for σ and F."""
    factor = _consensus(_work_ratios(frames), 6, 1.5)
    return Estimate(factor, 2.5, "the energies of strained cells") if factor else None


def sign_of_stress(frames: list[Frame]) -> int | None:
    """1 if the stresses have the right sign, -1 if the wrong one, and None if the data do not tell.

    Their units must be right. That makes a few structures enough, since the size of an estimate
    then shows whether it can be trusted.
    """
    ratios = np.array(_work_ratios(frames))
    for sign in (1, -1):
        if len(ratios) and np.mean(np.abs(sign * ratios - 1) < 0.3) >= 0.75:
            return sign
    if (estimate := from_work(frames)) is None:
        rough = [x for x in (from_pair_forces(frames), from_volumes(frames)) if x]
        if not rough:
            return _sign_from_few_frames(frames)
        estimate = rough[0] if rough[0].factor * rough[-1].factor > 0 else None
    return int(np.sign(estimate.factor)) if estimate else None


def _sign_from_few_frames(frames: list[Frame]) -> int | None:
    """Two frames of an alloy have been seen to reach a cosine of 0.85 with the wrong sign."""
    frames = [x for x in frames if x.atom_count >= 16]
    if (found := _pair_stresses(frames, 2)) is None:
        return None
    model, given = found
    squares = model @ model, given @ given
    cosine = model @ given / (np.sqrt(np.prod(squares)) or 1)
    is_clear = abs(cosine) > 0.9 and 0.25 * squares[0] < squares[1] < 4 * squares[0]
    return int(np.sign(cosine)) if is_clear else None


def _work_ratios(frames: list[Frame]) -> list[float]:
    ratios = []
    for group in _grouped(x for x in frames if x.energy is not None and x.forces is not None):
        for at, a in enumerate(group):
            for b in group[at + 1 : at + 3]:
                if (ratio := _work_ratio(a, b)) is not None:
                    ratios.append(ratio)
    return ratios


def _work_ratio(a: Frame, b: Frame) -> float | None:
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
    of_stress = a.volume * np.sum(a.stress[_MATRIX] * strains[0]) / 2
    of_stress += b.volume * np.sum(b.stress[_MATRIX] * strains[1]) / 2
    rest = b.energy - a.energy - of_forces
    # The rule's error is a part of the terms of second order.
    error = 0.05 * abs(np.sum((b.forces - a.forces) * (steps @ first))) + 1e-3 * a.atom_count
    return float(of_stress / rest) if abs(rest) > error else None


def from_pair_forces(frames: list[Frame]) -> Estimate | None:
    """Fit a pair force to the forces alone. Its virial follows the changes of the true stress."""
    if (found := _pair_stresses(frames, 3)) is None:
        return None
    # In a tiny cell the pulls of a neighbour's images cancel, and the forces leave much open.
    is_tiny = np.median([x.atom_count for x in frames if is_disordered(x)]) < 8
    factor = _slope(*found, 0.92 if is_tiny else 0.75)
    return Estimate(factor, 6.0, "the forces") if factor else None


def _pair_stresses(frames: list[Frame], least: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The changes of the stress that the pair force gives, and those of the labels."""
    frames = [x for x in frames if x.atom_count <= 1000 and is_disordered(x)]
    if len(frames) < least:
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
    return model.ravel(), given.ravel()


def is_disordered(frame: Frame) -> bool:
    """Whether the forces vary enough to say something about the force between two atoms.

    The few distances in a strained crystal do not, and neither do the zeros of frozen atoms.
    """
    if frame.force_weight is not None and not frame.force_weight.all():
        return False
    if frame.forces is None or frame.atom_count < 3 or np.abs(frame.forces).max() < 0.02:
        return False
    sizes = np.unique(np.linalg.norm(frame.forces, axis=1).round(4))
    return len(sizes) > min(frame.atom_count / 4, 10)


def _fit(designs: list[np.ndarray], targets: list[np.ndarray]) -> np.ndarray | None:
    """Smooth functions, as alike for all pairs as best predicts the frames that are left out."""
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
    """Forces say little about the pressure, except how it changes at a fixed volume."""
    pressure = stress[:, :3].mean(axis=1)
    stress[:, :3] -= pressure[:, None]
    keys = np.array([f"{x.volume:.4f} {x.structure.numbers.sum()}" for x in frames])
    means = np.array([pressure[keys == key].mean() for key in keys])
    return np.column_stack([stress, pressure - means])


def _pair_terms(
    frame: Frame, kinds: np.ndarray, cutoff: float, finder: BondFinder
) -> tuple[np.ndarray, np.ndarray]:
    """The forces and the stress of each hat function of dE/dr, for each pair of kinds."""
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
        for row, (i, j) in enumerate(zip(_ROWS, _COLUMNS, strict=True)):
            stress[row] += np.bincount(column, share * lengths * units[:, i] * units[:, j], width)
    return forces.reshape(-1, width), stress / (2 * frame.volume)


def _slope(model: np.ndarray, given: np.ndarray, share: float) -> float | None:
    """Of `given` against `model`, if this share of the larger values agree on its sign."""
    large = np.abs(model) > max(3e-5, np.median(np.abs(model)))
    if (count := int(large.sum())) < 8:
        return None
    ratios = given[large] / model[large]
    median = float(np.median(ratios))
    agreeing = np.mean(ratios * median > 0)
    return median if agreeing > max(share, 0.5 + 1.5 / np.sqrt(count)) else None


def from_volumes(frames: list[Frame]) -> Estimate | None:
    """Tension grows with the volume, by a bulk modulus that is seldom far from 80 GPa."""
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
    factor = modulus / 0.5  # eV/Å³
    return Estimate(factor if factor < 0 else max(factor, 1), 15.0, "the volumes")  # or it is soft


def _tension(frame: Frame) -> float:
    assert frame.stress is not None
    return float(frame.stress[:3].mean())


def _modulus_of_alloys(frames: list[Frame]) -> float | None:
    """Where compositions seldom repeat: a fit that is linear in them, and in the volume."""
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
