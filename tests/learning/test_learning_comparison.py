"""The time that the teacher gets for its side of the report, on a clock that the test moves."""

from types import SimpleNamespace

import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from tensorpotential.learning import comparison
from tensorpotential.learning.budget import Budget
from tensorpotential.learning.job import Options
from tensorpotential.learning.teachers.labelling import SECONDS
from tensorpotential.learning.teachers.processes import Teacher
from tensorpotential.validation.physics import crystals, defects

OPTIMIZER_STEP = 0.015  # seconds, which ASE takes between two calls when it relaxes a cell


def allowed_seconds(seconds_per_label, **options):
    folder = SimpleNamespace(labels=lambda: [SimpleNamespace(info={SECONDS: seconds_per_label})])
    return Budget(Options(temperature=600, **options), None, folder, 0).comparison_seconds


@pytest.fixture
def values_within(monkeypatch, tmp_path):
    """Computes the properties of copper with a teacher that itself takes no time."""
    clock, answers = [0.0], Teacher.answers

    def answers_after_a_step(self, questions):
        clock[0] += OPTIMIZER_STEP
        return answers(self, questions)

    monkeypatch.setattr(Teacher, "answers", answers_after_a_step)
    for module, test in ((crystals, "phonons"), (defects, "vacancies"), (defects, "surfaces")):
        monkeypatch.setattr(module, test, lambda study, crystal: None)  # slow on the real clock
    monkeypatch.setattr(comparison, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def values(seconds):
        speeds, end = comparison.Speeds(0, 0, 1, 1), clock[0] + seconds
        teacher = comparison.TeacherCalculator(Teacher(EMT, {}, ["Cu"]), speeds, 6, tmp_path)
        (study,) = comparison.properties(teacher, {"Cu": bulk("Cu")}, seconds)
        assert clock[0] <= end + OPTIMIZER_STEP
        return study.values

    return values


@pytest.mark.slow
def test_a_fast_teacher_gets_all_its_properties_and_a_lack_of_time_only_leaves_gaps(values_within):
    values = values_within(allowed_seconds(1e-4) / 2)  # the other half is for its MD
    assert {"a", "C44", "bulk_modulus", "phase_bcc"} <= values.keys()
    assert values["a"] == pytest.approx(3.59, abs=0.005)
    few = values_within(0.5)
    assert "a" in few and few.items() < values.items()


def test_the_comparison_keeps_to_its_share_of_the_time_and_spares_a_slow_teacher():
    assert allowed_seconds(1e-4, minutes=1) == pytest.approx(0.12 * 60)
    assert allowed_seconds(1) == pytest.approx(0.12 * 30 * 60)
    assert allowed_seconds(1e-4) < allowed_seconds(1) / 2, "the fits get the rest"
    assert allowed_seconds(11) == allowed_seconds(1, comparison=False) == 0
