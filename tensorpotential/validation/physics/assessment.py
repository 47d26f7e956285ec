"""Runs all tests of a model's physics, and sums them up in a verdict."""

import itertools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from ase import Atoms

from tensorpotential._support.chemistry import covalent_distance
from tensorpotential._support.progress import tracked
from tensorpotential.calculator import TPCalculator
from tensorpotential.calculator.short_bonds import expecting_short_bonds
from tensorpotential.validation.dimers import Dimer, Pair, find_hole, scan_dimers
from tensorpotential.validation.physics import crystals, defects, dynamics, molecules
from tensorpotential.validation.physics.study import Finding, Study
from tensorpotential.validation.physics.subjects import Subjects

_MOST_SUBJECTS = 12
_SMALL_CELL = 12  # atoms; a larger primitive cell gets no phonons and no defects
_LARGEST = 300  # atoms
_QUICK_SECONDS = 3.0  # after which the quick tests begin no further subject
_MOST_TRIMERS, _ANGLES = 40, (60, 90, 120, 180)

Test = Callable[[Study, Atoms], None]


@dataclass(frozen=True)
class Assessment:
    """All that the tests have found about one model."""

    studies: Sequence[Study]
    dimers: Sequence[Dimer]
    pair_count: int  # including the pairs for which there was no time
    skipped: Sequence[str]  # the subjects that were not tested
    is_quick: bool

    @property
    def findings(self) -> list[Finding]:
        """The failures, and then the doubts."""
        found = [x for study in self.studies for x in study.findings]
        for dimer in self.dimers:
            if dimer.hole and dimer.is_dangerous:
                pair = Atoms(dimer.pair, [[0, 0, 0], [0, 0, dimer.hole.distance]])
                found.append(Finding(True, dimer.warning, pair))
        return sorted(found, key=lambda finding: not finding.is_failure)

    @property
    def outcome(self) -> str:
        """One word: failed, doubtful or passed."""
        findings = self.findings
        return "passed" if not findings else "failed" if findings[0].is_failure else "doubtful"

    @property
    def verdict(self) -> str:
        """A few sentences that say whether to trust the model."""
        tests = "the quick tests" if self.is_quick else "the tests"
        failures = sum(finding.is_failure for finding in self.findings)
        count = len(self.findings)
        text = {
            "failed": f"The model fails {failures} of {tests} of its physics. Do not trust it "
            "outside its training data.",
            "doubtful": f"The model fails none of {tests} of its physics, but "
            f"{'one result is' if count == 1 else f'{count} results are'} doubtful.",
            "passed": f"The model passes {tests} of its physics.",
        }[self.outcome]
        if not any(study.values for study in self.studies):
            text += " No crystal or molecule was tested."
        elif self.skipped:
            text += f" {len(self.skipped)} further crystals or molecules were not tested."
        return text + " `grace_validate` tests more." * self.is_quick


def assess(
    calc: TPCalculator,
    subjects: Subjects,
    shortest: Mapping[Pair, float],
    length: dynamics.Length | None,
) -> Assessment:
    """Test a model. Without a `length` for the MD runs, only the quick tests are made.

    `shortest` has the pairs of elements to test, each with the distance down to which it is known.
    """
    studies: list[Study] = []
    start = time.monotonic()
    chosen = [name for name, atoms in subjects.items() if len(atoms) <= _LARGEST][:_MOST_SUBJECTS]
    with expecting_short_bonds(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "logm result may be inaccurate")  # by 1e-13, in ASE
        for name in tracked(chosen, len(chosen), "Testing the physics"):
            if length is None and studies and time.monotonic() > start + _QUICK_SECONDS:
                break
            studies.append(_study(Study(name, calc), subjects[name], length))
        skipped = [name for name in subjects if name not in chosen[: len(studies)]]
        if length:
            studies.append(_trimers(Study("Three atoms", calc), shortest))
        dimers = scan_dimers(calc.ensemble.predictors[0], shortest)
    return Assessment(studies, dimers, len(shortest), skipped, length is None)


def _study(study: Study, start: Atoms, length: dynamics.Length | None) -> Study:
    atoms = start
    with study.attempt("the relaxation"):
        atoms = study.relaxed(start, start.pbc.all(), fmax=5e-4, steps=300 if length else 60)
    for what, test in tests_of(atoms, length):
        with study.attempt(what):
            test(study, atoms)
    return study


def tests_of(relaxed: Atoms, length: dynamics.Length | None) -> Iterator[tuple[str, Test]]:
    """The tests for a relaxed crystal or molecule, each with its name. The cheap ones are first."""
    return (_crystal_tests if relaxed.pbc.all() else _molecule_tests)(relaxed, length)


def _crystal_tests(crystal: Atoms, length: dynamics.Length | None) -> Iterator[tuple[str, Test]]:
    yield "the lattice", crystals.lattice
    yield "the equation of state", crystals.equation_of_state
    if length is None:
        return
    yield "the elastic constants", crystals.elastic_constants
    if len(crystal) <= _SMALL_CELL:
        yield "the phonons", crystals.phonons
        yield "a vacancy", defects.vacancies
        yield "a surface", defects.surfaces
        yield "a stacking fault", defects.stacking_fault
    yield "MD of the crystal", partial(dynamics.hot_crystal, length=length)
    if len(set(crystal.numbers)) == 1:
        yield "another phase", crystals.competing_phases
        yield "MD of a particle", partial(dynamics.hot_particle, length=length)


def _molecule_tests(molecule: Atoms, length: dynamics.Length | None) -> Iterator[tuple[str, Test]]:
    yield "the geometry", molecules.geometry
    yield "breaking a bond", molecules.bond_breaking
    if length:
        yield "the frequencies", molecules.frequencies
        yield "MD", partial(dynamics.hot_molecule, length=length)


def _trimers(study: Study, shortest: Mapping[Pair, float]) -> Study:
    """Search for holes among three atoms: two approach a third, at several angles."""
    elements = sorted({symbol for pair in shortest for symbol in pair})
    trios = (
        (middle, *ends)
        for ends in itertools.combinations_with_replacement(elements, 2)
        for middle in elements
        if all((min(middle, x), max(middle, x)) in shortest for x in ends)
    )
    for trio in itertools.islice(trios, _MOST_TRIMERS):
        bonds = np.array([covalent_distance(trio[0], end) for end in trio[1:]])
        stretches = np.geomspace(1.6, 0.3, 30)
        for angle in np.radians(_ANGLES):
            arms = np.array([[0, 0, 0], [1, 0, 0], [np.cos(angle), np.sin(angle), 0]])
            path = [Atoms(trio, arms * np.append(0, x * bonds)[:, None]) for x in stretches]
            per_bond = np.array([study.energy(atoms) for atoms in path]) / 2
            hole = find_hole(stretches, per_bond, 1.0, 1.0)
            if hole and hole.is_dangerous:
                study.fail(
                    f"{trio[1]}–{trio[0]}–{trio[2]} at {np.degrees(angle):.0f}° has a hole, behind "
                    f"a barrier of {hole.barrier:.3g} eV for each bond.",
                    path[int(np.argmin(abs(stretches - hole.distance)))],
                    is_failure=hole.barrier < 5,
                )
                break
    return study
