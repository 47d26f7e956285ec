"""Runs MD with the student, and chooses among the frames.

Each round has two sets of runs. The frames to train on are picked from the one. The other chooses
nothing: random frames of it show how good the student is.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from ase.md.langevin import Langevin

from tensorpotential._support.progress import tracked
from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.short_bonds import expecting_short_bonds
from tensorpotential.errors import StructureError
from tensorpotential.learning.cells import (
    Material,
    Rng,
    is_bulk,
    put_in_box,
    shortest_bond,
    strained,
    with_vacancy,
)
from tensorpotential.learning.job import Options
from tensorpotential.learning.student import Student
from tensorpotential.uq.pool.graded_atoms import GradedAtoms
from tensorpotential.uq.pool.strategies import SelectionOptions, Selector
from tensorpotential.validation.physics.dynamics import give_velocities

STRIDE = 10  # the MD steps between two frames, and between two changes of the volume
_FEWEST_RUNS, _MOST_RUNS = 8, 32  # in each of the two sets
_KEPT_FRAMES = 40  # of one run
_FRICTION = 0.004 / units.fs
_VOLUMES = 0.2, 2.0  # the limits, relative to the start; a gas would expand for ever
# A perfect crystal survives for long at up to 1.3 times its melting point. So the hottest runs
# begin further above the highest temperature: if the material can be liquid there, they melt.
_OVERHEATING = 1.4
_OVERHEATED, _SETTLING = 0.33, 0.4  # the shares of a run that are that hot, and that are no test
_LOST = 25.0  # a run ends at this grade: what follows is fiction, and its labels would harm a fit
_COLLAPSED = 0.5  # of the shortest bond at the start


class Conditions(NamedTuple):
    """Where a run starts, and what it keeps constant."""

    start: Atoms
    kelvin: float
    pressure: float | None  # in GPa; None keeps the volume
    first_kelvin: float | None = None  # a higher temperature for the first part of the run


def time_step(atoms: Atoms) -> float:
    """The time step in fs, from the lightest atom: 0.6 for hydrogen, and 4.8 for copper."""
    return float(np.clip(0.6 * np.sqrt(atoms.get_masses().min()), 0.5, 5))


def trajectory(calc: BaseCalculator, conditions: Conditions, rng: Rng) -> Iterator[Atoms]:
    """Run Langevin MD without end, and yield the moving atoms after each STRIDE steps.

    A start without velocities is taken to be cold. It gets twice the kinetic energy, since half of
    that turns into potential energy.
    """
    atoms, kelvin = conditions.start.copy(), conditions.kelvin
    atoms.calc = calc
    if not atoms.has("momenta"):
        give_velocities(atoms, 2 * kelvin, rng)
    step = time_step(atoms) * units.fs
    dynamics = Langevin(atoms, step, temperature_K=kelvin, friction=_FRICTION, fixcm=False, rng=rng)
    while True:
        if conditions.pressure is not None:
            _try_another_volume(atoms, conditions, rng)
        forces = None
        for _ in range(STRIDE):
            forces = dynamics.step(forces)
        yield atoms


def _try_another_volume(atoms: Atoms, conditions: Conditions, rng: Rng) -> None:
    """A Monte Carlo step in ln V, which keeps the pressure.

    Unlike a piston it has no mass to tune, and it cannot run away with a poor model.
    """
    assert conditions.pressure is not None
    thermal, volume = units.kB * conditions.kelvin, atoms.cell.volume
    # About twice the thermal fluctuation of a solid, whose bulk modulus is some 0.6 eV/Å³.
    change = rng.normal(0, 2 * np.sqrt(thermal / (0.6 * volume)))
    if not _VOLUMES[0] < volume * np.exp(change) / conditions.start.cell.volume < _VOLUMES[1]:
        return
    cell, positions, energy = atoms.cell.copy(), atoms.get_positions(), atoms.get_potential_energy()
    atoms.set_cell(cell[:] * np.exp(change / 3), scale_atoms=True)
    work = conditions.pressure * units.GPa * volume * np.expm1(change)
    cost = atoms.get_potential_energy() - energy + work - (len(atoms) + 1) * thermal * change
    if not cost < thermal * rng.exponential():
        atoms.cell, atoms.positions = cell, positions


@dataclass
class Run:
    """The frames that are kept of one run, each with the grades and features of its atoms."""

    frames: list[Atoms] = field(default_factory=list)
    grades: list[np.ndarray] = field(default_factory=list)
    features: list[np.ndarray] = field(default_factory=list)
    settled: int = 0  # the first frame after the start has been forgotten, if it came that far
    picoseconds: float = 0.0
    has_failed: bool = False  # the student collapsed, exploded, or went far outside its data


def run_student(calc: TPCalculator, conditions: Conditions, steps: int, rng: Rng) -> Run:
    """Run MD for this many steps, or until the student fails. `calc` must give grades."""
    run, strides = Run(), max(steps // STRIDE, 1)
    closest, every = _COLLAPSED * shortest_bond(conditions.start), -(-strides // _KEPT_FRAMES)
    with expecting_short_bonds(), np.errstate(all="ignore"):
        try:
            for k, (atoms, kelvin) in enumerate(_both_parts(calc, conditions, strides, rng)):
                is_hot = not atoms.get_temperature() < 10 * kelvin + 3000
                if is_hot or (calc.current_min_dist or np.inf) < closest:
                    break
                if k % every == 0:
                    if not (gamma := calc.results["gamma"]).max() < _LOST:
                        break
                    run.frames.append(_frame(atoms, kelvin))
                    run.grades.append(gamma)
                    run.features.append(calc.results["features"])
                if k == int(_SETTLING * strides):
                    run.settled = len(run.frames)
                run.picoseconds = (k + 1) * STRIDE * time_step(atoms) / 1000
            else:
                return run
        except StructureError:
            pass
    run.has_failed = True
    return run


def _both_parts(
    calc: TPCalculator, conditions: Conditions, strides: int, rng: Rng
) -> Iterator[tuple[Atoms, float]]:
    """The frames of a run with its overheated part, if any, each with the thermostat's setting."""
    first = round(_OVERHEATED * strides) if conditions.first_kelvin else 0
    atoms = conditions.start
    for kelvin, count in (
        (conditions.first_kelvin or 0, first),
        (conditions.kelvin, strides - first),
    ):
        part = trajectory(calc, conditions._replace(start=atoms, kelvin=kelvin), rng)
        for atoms in itertools.islice(part, count):
            yield atoms, kelvin


def _frame(atoms: Atoms, kelvin: float) -> Atoms:
    """A copy that is fit to be labelled: at rest, and inside its box."""
    frame: Atoms = atoms.copy()
    del frame.arrays["momenta"]
    frame.wrap()
    put_in_box(frame)
    frame.info = {"config_type": "md", "temperature_K": round(kelvin)}
    return frame


class Exploration(NamedTuple):
    """The runs of one round."""

    picking: list[Run]
    checking: list[Run]


def explore(
    student: Student, material: Material, options: Options, steps: int, seconds: float, rng: Rng
) -> Exploration:
    """Run both sets, each run for `steps`, or for fewer if they would take more than `seconds`."""
    count = int(np.clip(len(material.supercells), _FEWEST_RUNS, _MOST_RUNS))
    picking = [_harder(x, k, rng) for k, x in enumerate(_asked(material, options, count, rng))]
    plan, calc = [*picking, *_asked(material, options, count, rng)], student.calculator()
    steps = min(steps, max(round(seconds / _seconds_per_step(calc, plan)), 10 * STRIDE))
    runs = [run_student(calc, x, steps, rng) for x in tracked(plan, len(plan), "Exploring")]
    return Exploration(runs[:count], runs[count:])


def _seconds_per_step(calc: TPCalculator, plan: Sequence[Conditions]) -> float:
    """The time of one step of all these runs."""
    run_student(calc, plan[0], STRIDE, np.random.default_rng(0))  # this one compiles
    began = time.perf_counter()
    run_student(calc, plan[0], 2 * STRIDE, np.random.default_rng(0))
    per_atom = (time.perf_counter() - began) / (2 * STRIDE * len(plan[0].start))
    return per_atom * sum(len(x.start) for x in plan)


def _asked(material: Material, options: Options, count: int, rng: Rng) -> list[Conditions]:
    """Conditions that cover what the user has asked for, from the coldest to the hottest."""
    temperatures = np.linspace(*options.temperatures, count)
    pressures = rng.permutation(np.linspace(*options.pressures, count))
    turns = rng.permutation(count) + rng.integers(3 * len(material.supercells))
    starts = [material.draw(rng, turn) for turn in turns.tolist()]
    return [
        conditions_of(start, float(kelvin), float(pressure), options, k >= 0.75 * count)
        for k, (start, kelvin, pressure) in enumerate(
            zip(starts, temperatures, pressures, strict=True)
        )
    ]


def conditions_of(
    start: Atoms, kelvin: float, pressure: float, options: Options, overheats: bool
) -> Conditions:
    """The conditions of one run. Only a bulk has a pressure, and needs help to melt."""
    if not is_bulk(start):
        return Conditions(start, kelvin, None)
    first = _OVERHEATING * options.temperatures[1] if overheats else None
    return Conditions(start, kelvin, pressure, first)


def _harder(asked: Conditions, turn: int, rng: Rng) -> Conditions:
    """Add what a long run in a large cell will meet: strain, and now and then a vacancy."""
    if asked.pressure is None:
        return asked
    start = with_vacancy(asked.start, rng) if turn % 4 == 2 else asked.start
    return asked._replace(start=strained(start, rng, 1, 0.03))


def frames_to_check(runs: Sequence[Run], count: int, rng: Rng) -> list[Atoms]:
    """Random frames of these runs, once they have settled.

    The runs take turns, hot and cold ones in alternation, so that any first part is a fair sample.
    """
    ends = zip(reversed(runs), runs, strict=True)
    order = [run for pair in ends for run in pair][: len(runs)]
    return _in_turns([run.frames[run.settled :] for run in order], count, rng)


def _in_turns(groups: Sequence[Sequence[Atoms]], count: int, rng: Rng) -> list[Atoms]:
    shuffled = [[frames[k] for k in rng.permutation(len(frames))] for frames in groups]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*shuffled))
    return [frame for frame in turns if frame is not None][:count]


def frames_to_learn(
    student: Student, runs: Sequence[Run], count: int, selection: str, rng: Rng
) -> list[Atoms]:
    """The frames of these runs that are most worth a label, the best first.

    The largest grade comes first, and each pick lowers the grades of frames like it. Once all
    grades are below 1, the frame that differs most from the picks is next.
    """
    frames = [frame for run in runs for frame in run.frames]
    if selection == "random" or not frames:
        return [frames[k] for k in rng.permutation(len(frames))[:count]]
    atoms = GradedAtoms(
        np.repeat(np.arange(len(frames)), [len(frame) for frame in frames]),
        np.concatenate([frame.numbers for frame in frames]),
        np.concatenate([x for run in runs for x in run.grades]),
        np.concatenate([x for run in runs for x in run.features]),
    )
    options = SelectionOptions(seed=int(rng.integers(1 << 31)))
    selector = Selector(atoms, range(len(frames)), options, cache(student.clusters.clusters_of))
    picks = selector.pick([("calm-greedy", count), ("fps-all", count)])
    return [frames[k] for k in list(picks)[:count]]
