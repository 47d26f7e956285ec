"""Warnings about labels that contradict physics.

Each test estimates the factor by which the labels are too large, from something else in the data.
The sharpest test that has enough evidence decides.
"""

import logging
from collections.abc import Sequence

import numpy as np

from tensorpotential.data.frame import GPA, Frame, ReadOptions
from tensorpotential.data.stress_evidence import (
    Estimate,
    from_pair_forces,
    from_volumes,
    from_work,
)

_log = logging.getLogger(__name__)
_RUNS, _RUN_LENGTH = 60, 10  # neighbours in a file are often alike, which the test of work needs
_KCAL = 23.060548  # per mole, in one eV
_UNITS = {"GPa": GPA, "kbar": 10 * GPA, "-kbar": -10 * GPA}
_LARGEST_STRESS = 1.5  # eV/Å³, or 240 GPa, as the median of a data set
_LARGEST_FORCE = 8.0  # eV/Å, as the median of the structures' root mean squares


def warn_about_labels(frames: Sequence[Frame], options: ReadOptions | None = None) -> None:
    """`options` only says how the cure is worded."""
    by_source: dict[str, list[Frame]] = {}
    for frame in sample(frames):
        by_source.setdefault(frame.source, []).append(frame)
    if len(by_source) > 4:  # few frames of each
        merged = [frame for group in by_source.values() for frame in group]
        by_source = {f"{merged[0].source} and other files": merged}
    for source, group in by_source.items():
        with np.errstate(all="ignore"):
            complaint = _about_forces(group) or _about_stress(group, options or ReadOptions())
        if complaint:
            _log.warning("%s: %s", source, complaint)


def sample(frames: Sequence[Frame]) -> list[Frame]:
    if len(frames) <= _RUNS * _RUN_LENGTH:
        return list(frames)
    starts = np.linspace(0, len(frames) - _RUN_LENGTH, _RUNS).astype(int).tolist()
    return [frames[start + at] for start in starts for at in range(_RUN_LENGTH)]


def _about_forces(frames: list[Frame]) -> str | None:
    frames = [x for x in frames if x.forces is not None and x.forces.any()]
    if not frames:
        return None
    force = np.median([np.sqrt(np.mean(np.square(x.forces))) for x in frames])  # type: ignore[arg-type]
    # Large forces are right where atoms are squeezed together, as in scans of dimers.
    relaxed = np.mean([_closest_approach(x) > 0.8 for x in frames[:: len(frames) // 20 + 1]])
    if force < _LARGEST_FORCE or (relaxed < 0.75 and force < 30 * _LARGEST_FORCE):
        return None
    return (
        f"the forces are typically {force:.3g}, which is too large for eV/Å. They look like "
        f"kcal/mol/Å or other units. Convert energies and forces to eV and eV/Å (from kcal/mol: "
        f"divide by {_KCAL})."
    )


def _closest_approach(frame: Frame) -> float:
    """Relative to the sum of the covalent radii, among some of the atoms."""
    from ase.data import covalent_radii

    x = frame.structure
    vectors = x.positions[:200, None] - x.positions[:200]
    if x.pbc.all() and frame.volume > 0:
        vectors -= np.rint(vectors @ np.linalg.inv(x.cell)) @ x.cell
    radii = covalent_radii[x.numbers[:200]]
    ratios = np.linalg.norm(vectors, axis=2) / (radii[:, None] + radii)
    return float(np.min(ratios + 9 * np.eye(len(radii))))


def _about_stress(frames: list[Frame], options: ReadOptions) -> str | None:
    frames = [
        x
        for x in frames
        if x.stress is not None and x.stress.any() and x.structure.pbc.all() and x.volume > 0
    ]
    if not frames:
        return None
    size = float(np.median([np.abs(x.stress).max() for x in frames]))  # type: ignore[arg-type]
    estimate = from_work(frames)
    if estimate is None:
        rough = [x for x in (from_pair_forces(frames), from_volumes(frames)) if x]
        estimate = rough[0] if rough and rough[0].factor * rough[-1].factor > 0 else None
        if estimate and 1 / 30 < estimate.factor < 1:  # a poor pair force errs to this side
            return None
    if estimate is None and size > _LARGEST_STRESS * (1 if len(frames) > 4 else 7):
        return (
            f"the stress is typically {size:.3g} eV/Å³, or {size * GPA:,.0f} GPa, which looks like "
            f"other units, or a virial. {_cure(options)}"
        )
    if estimate is None or 1 / estimate.margin < estimate.factor < estimate.margin:
        return None
    volume = float(np.median([x.volume for x in frames]))
    return (
        f"the stress looks {_diagnosis(estimate, volume)}: it is about {estimate.factor:.3g} times "
        f"what {estimate.evidence} imply. {_cure(options)}"
    )


def _diagnosis(estimate: Estimate, volume: float) -> str:
    suspects = {f"as if its units were {name}": x for name, x in _UNITS.items()}
    suspects["negated"] = -1.0
    suspects["negated and as if its units were GPa"] = -GPA
    suspects["like a virial, or as if in other units"] = -volume
    gaps = {
        text: abs(np.log(estimate.factor / x))
        for text, x in suspects.items()
        if estimate.factor * x > 0
    }
    best = min(gaps, key=gaps.__getitem__)
    if gaps[best] < np.log(estimate.margin):
        return best
    return f"{'negated and ' * (estimate.factor < 0)}as if in other units"


def _cure(options: ReadOptions) -> str:
    return (
        "It must be in eV/Å³, and positive under tension. Name its units with "
        f"{options.setting('stress_units')} (GPa, kbar, or VASP's -kbar), name a virial with "
        f"{options.setting('virial_key')}, or correct the file."
    )
