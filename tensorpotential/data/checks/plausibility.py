"""Warns about labels that contradict physics, such as gradients in place of forces.

Some tests look at each structure. The others use a sample to estimate the factor by which the
labels are wrong; `forces.py` and `stress.py` have the physics. The most precise test that has
enough evidence decides.
"""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from tensorpotential._support.progress import tracked
from tensorpotential.data.checks import stress
from tensorpotential.data.checks.forces import imbalance, stiffness_agreement, work_ratio
from tensorpotential.data.frame import GPA, Frame, ReadOptions
from tensorpotential.data.labels.framing import MOST_NAMED, some_of

_log = logging.getLogger(__name__)
# The sample consists of short runs, because the tests of work need consecutive, similar frames.
_RUNS, _RUN_LENGTH = 60, 10
_WITH_SPRINGS = 150  # how many structures of the sample are tested with springs
_LARGEST_STRESS = 1.5  # eV/Å³, or 240 GPa, as the median of a data set
_LARGEST_FORCE = 8.0  # eV/Å, as the median of the structures' root mean squares
_MASK = "If it is a placeholder, give it the weight 0, as with {}=0."
_FAULTS = {
    "net force": "have a net force. Their calculations may be inexact, or an outside force acts on "
    "them. If atoms are frozen, mark them with the column move_mask or a force_weight of 0.",
    "torque": "are not periodic, and have a net torque. Their calculations may be inexact, or the "
    "forces may belong to another orientation.",
    "energy": "have an energy of exactly zero. " + _MASK.format("config_energy_weight"),
    "stress": "have a stress of exactly zero. " + _MASK.format("config_stress_weight"),
}


def warn_about_labels(
    frames: Sequence[Frame], options: ReadOptions | None = None, origin: str | None = None
) -> None:
    """Log a warning for each way in which these labels look wrong. Nothing is changed.

    `options` only decides whether a message names flags or keys of input.yaml. `origin` is a common
    name for frames that come from many files.
    """
    options = options or ReadOptions()
    with np.errstate(all="ignore"):
        _warn_about_each(frames, origin)
        by_source: dict[str, list[Frame]] = {}
        for frame in sample(frames):
            by_source.setdefault(frame.source, []).append(frame.without_placeholders())
        if len(by_source) > 4 or origin:  # each file has too few frames to be tested alone
            merged = [frame for group in by_source.values() for frame in group]
            by_source = {origin or f"{merged[0].source} and other files": merged}
        for source, group in by_source.items():
            complaint = (
                _about_sign_of_forces(group, source, options)
                or _about_size_of_forces(group, options)
                or _about_stress(group, options)
            )
            if complaint:
                _log.warning("%s: %s", source, complaint)


def _name(frame: Frame, source: str) -> object:
    """Return what a message about `source` calls this frame."""
    return frame.index if frame.source == source else frame.place


def _warn_about_each(frames: Sequence[Frame], origin: str | None) -> None:
    """Test every frame, and log one warning for each kind of fault."""
    counts, sources = Counter[str](), set[str]()
    examples: dict[str, list[Frame]] = defaultdict(list)
    for frame in tracked(frames, len(frames), "Checking the labels"):
        sources.add(frame.source)
        for fault in _faults(frame.without_placeholders()):
            counts[fault] += 1
            if counts[fault] <= MOST_NAMED:
                examples[fault].append(frame)
    for fault, count in counts.items():
        source = origin or min(sources) + " and other files" * (len(sources) > 1)
        names = [_name(frame, source) for frame in examples[fault]]
        _log.warning("%s: %s %s", source, some_of(names, count, len(frames)), _FAULTS[fault])


def _faults(frame: Frame) -> list[str]:
    """Return the keys of `_FAULTS` that apply to a frame."""
    faults = []
    has_net_force, has_torque = imbalance(frame)
    if has_net_force:
        faults.append("net force")
    elif has_torque:
        faults.append("torque")
    # If all forces are zero, the atoms may be too far apart to interact. Then zeros are correct.
    if frame.forces is not None and frame.forces.any():
        if frame.energy == 0:
            faults.append("energy")
        if frame.stress is not None and frame.structure.pbc.all() and not frame.stress.any():
            faults.append("stress")
    return faults


def sample(frames: Sequence[Frame]) -> list[Frame]:
    """Return up to 600 of the frames, in short runs that are spread over all of them."""
    if len(frames) <= _RUNS * _RUN_LENGTH:
        return list(frames)
    starts = np.linspace(0, len(frames) - _RUN_LENGTH, _RUNS).astype(int).tolist()
    return [frames[start + at] for start in starts for at in range(_RUN_LENGTH)]


def _about_sign_of_forces(frames: list[Frame], source: str, options: ReadOptions) -> str | None:
    """Return a warning if the forces are not minus the slope of the energy, and otherwise None."""
    pairs = [(a, b, x) for a, b in itertools.pairwise(frames) if (x := work_ratio(a, b))]
    ratios = np.array([ratio for _, _, ratio in pairs])
    # Only a ratio near -1 is sure evidence: negated forces give it, but noisy energies do not.
    negated = [pair for pair in pairs if abs(pair[2] + 1) < 0.25]
    if len(negated) >= 3 or (negated and len(negated) == len(pairs)):
        suspects = {id(x): x for a, b, _ in negated for x in (a, b)}.values()
        evidence = "the energy rises where the atoms move along them"
    elif len(pairs) >= 4 and np.mean(np.abs(ratios / np.median(ratios) - 1) < 0.2) >= 0.75:
        if 0.7 < (factor := float(np.median(ratios))) < 1.4:
            return None
        return (
            f"the forces are about {factor:.3g} times the slope of the energy, as between "
            f"structures {_name(pairs[0][0], source)} and {_name(pairs[0][1], source)}, so their "
            f"units or signs do not match. {_cure_of_units(options)}"
        )
    elif len(pairs) and np.mean(np.abs(ratios - 1) < 0.25) > 0.5:
        return None
    else:
        suspects = _against_springs(frames[:: len(frames) // _WITH_SPRINGS + 1]).values()
        evidence = "they pull the closest atoms together"
    if not suspects:
        return None
    names = ", ".join(str(_name(frame, source)) for frame in list(suspects)[:MOST_NAMED])
    return (
        f"the forces look negated, like gradients, in the structures {names}"
        f"{', …' * (len(suspects) > MOST_NAMED)}: {evidence}. If the whole file has gradients, "
        f"{options.how_to_set({'forces_units': '-eV/A'})}."
    )


def _against_springs(frames: list[Frame]) -> dict[int, Frame]:
    """Return the frames whose forces oppose those of springs, if the evidence is strong.

    It is strong if most frames of the set do so, or for a large frame that does so clearly.
    """
    found = zip(frames, stiffness_agreement(frames), strict=True)
    cosines = [(frame, cosine) for frame, cosine in found if cosine is not None]
    against = {id(frame): frame for frame, cosine in cosines if cosine < -0.3}
    if len(against) >= max(4, 0.8 * len(cosines)):
        return against
    return {id(x): x for x, cosine in cosines if cosine < -0.7 and x.atom_count >= 24}


def _cure_of_units(options: ReadOptions) -> str:
    energy, forces = (options.setting(f"{kind}_units") for kind in ("energy", "forces"))
    return f"Name the units with {energy} and {forces}, such as kcal/mol and kcal/mol/A."


def _about_size_of_forces(frames: list[Frame], options: ReadOptions) -> str | None:
    """Return a warning if the forces are too large to be in eV/Å, and otherwise None."""
    if not (frames := [x for x in frames if x.forces is not None and x.forces.any()]):
        return None
    force = np.median([np.sqrt(np.mean(np.square(x.forces))) for x in frames])  # type: ignore[arg-type]
    # Large forces are right where atoms are squeezed together, as in scans of dimers.
    relaxed = np.mean([_closest_approach(x) > 0.8 for x in frames[:: len(frames) // 20 + 1]])
    if force < _LARGEST_FORCE or (relaxed < 0.75 and force < 30 * _LARGEST_FORCE):
        return None
    return (
        f"the forces are typically {force:.3g}, which is too large for eV/Å. They look like "
        f"kcal/mol/Å or other units, unless the calculation failed. {_cure_of_units(options)}"
    )


def _closest_approach(frame: Frame) -> float:
    """Return the shortest distance among the first 200 atoms, over the sum of covalent radii."""
    from ase.data import covalent_radii

    x = frame.structure
    vectors = x.positions[:200, None] - x.positions[:200]
    if x.pbc.all() and frame.volume > 0:
        vectors -= np.rint(vectors @ np.linalg.inv(x.cell)) @ x.cell
    radii = covalent_radii[x.numbers[:200]]
    ratios = np.linalg.norm(vectors, axis=2) / (radii[:, None] + radii)
    return float(np.min(ratios + 9 * np.eye(len(radii))))


def _about_stress(frames: list[Frame], options: ReadOptions) -> str | None:
    """Return a warning if the stress has a wrong sign or unit, and otherwise None."""
    if not (frames := stress.with_stress(frames)):
        return None
    size = float(np.median([np.abs(x.stress).max() for x in frames]))  # type: ignore[arg-type]
    estimate = stress.from_work(frames)
    if estimate is None:
        estimate = stress.rough_estimate(frames)
        if estimate and 1 / 30 < estimate.factor < 1:  # a poor pair force gives this too
            return None
    if estimate is None and size > _LARGEST_STRESS * (1 if len(frames) > 4 else 7):
        return (
            f"the stress is typically {size:.3g} eV/Å³, or {size * GPA:,.0f} GPa, which looks like "
            f"other units, or a virial. {_cure(options)}"
        )
    if estimate is None or 1 / estimate.margin < estimate.factor < estimate.margin:
        return None
    looks = "negated, or as if in other units" if estimate.factor < 0 else "as if in other units"
    return (
        f"the stress looks {looks}: it is about {estimate.factor:.3g} times what "
        f"{estimate.evidence} imply. {_cure(options)}"
    )


def _cure(options: ReadOptions) -> str:
    return (
        "It must be in eV/Å³, and positive under tension. Name its units with "
        f"{options.setting('stress_units')} (such as GPa; -kbar or -bar for a pressure, as VASP "
        "and LAMMPS print it; -eV/A3 to turn the sign), name a virial with "
        f"{options.setting('virial_key')} and its units with {options.setting('virial_units')}, "
        "or correct the file."
    )
