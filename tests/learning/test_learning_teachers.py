"""Labels: from teachers that fail in every way, from several at once, and from files."""

import contextlib
import math
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from moody import Moody
from support import MO_FS, assert_close
from support.foundation import cached_by_upstream_grace

from tensorpotential.data.frame import ReadOptions
from tensorpotential.errors import TeacherError
from tensorpotential.learning.folder import WorkFolder
from tensorpotential.learning.teachers.external import ExternalLabeller, Waiting
from tensorpotential.learning.teachers.labelling import CalculatorLabeller
from tensorpotential.learning.teachers.processes import Teacher, TeacherProcesses


@pytest.fixture
def folder(here):
    return WorkFolder(here)


def requests(folder, sizes):
    structures = [bulk("Cu") * (size, 1, 1) for size in sizes]
    for k, atoms in enumerate(structures):
        atoms.symbols[0], atoms.info["config_type"] = "Au", "rattled"
        atoms.rattle(0.1, seed=k)
    folder.write_requests(1, "new", structures)
    return folder.requests(1, "new")


def in_processes(workers=1, timeout=None, name="moody:Moody", **arguments):
    teacher = TeacherProcesses(name, arguments, ["Cu"], workers, timeout, Path("log"))
    return contextlib.closing(teacher)


def assert_is_emts(frame):
    atoms = ase.Atoms(frame.structure.numbers, frame.structure.positions, pbc=True)
    atoms.cell, atoms.calc = frame.structure.cell, EMT()
    assert_close(frame.energy, atoms.get_potential_energy(), 1e-6)
    assert_close(frame.forces, atoms.get_forces(), 1e-6)
    assert_close(frame.stress, atoms.get_stress(), 1e-6)


@pytest.mark.slow
def test_each_way_to_fail_costs_one_structure(folder):
    moods = {3: "raise", 4: "nan", 5: "crash", 6: "hang", 7: "exit", 8: "smear"}
    with in_processes(timeout=3, moods=moods) as teacher:
        asked = requests(folder, [3, 2, 4, 5, 2, 6, 7, 8, 3])
        CalculatorLabeller(teacher, folder).label(asked, math.inf, 0)
    assert [x.atom_count for x in folder.labels()] == [2, 2, 8]
    for frame in folder.labels():  # the last has the free energy, which goes with the forces
        assert_is_emts(frame)
    reasons = [x.read_text() for x in sorted(folder.path.glob("labels/*.failed"))]
    expected = ["no convergence", "NaN", "exit code 7", "3 seconds", "SystemExit", "no convergence"]
    assert all(words in reason for words, reason in zip(expected, reasons, strict=True))


@pytest.mark.slow
def test_several_teachers_work_at_once_and_each_structure_has_its_own_folder(folder):
    with in_processes(2, diary="diary", pause=0.05) as teacher:
        CalculatorLabeller(teacher, folder).label(requests(folder, [2] * 6), math.inf, 0)
    processes, folders, _ = zip(
        *map(str.split, Path("diary").read_text().splitlines()), strict=True
    )
    assert (len(set(processes)), len(set(folders)), len(folder.labels())) == (2, 6, 6)
    for frame in folder.labels():
        assert_is_emts(frame)


def test_a_broken_teacher_uses_up_no_structure_but_many_bad_structures_stop_nothing(folder):
    labeller = CalculatorLabeller(Teacher(Moody(moods={3: "raise"}), {}, ["Cu"]), folder)
    asked = requests(folder, [2, *[3] * 10, 2])
    for labelled in (0, 1):
        labeller.label(asked[:labelled], math.inf, 0)
        Path("broken").touch()
        with pytest.raises(TeacherError, match="no licence server"):
            labeller.label(asked, math.inf, 0)
        Path("broken").unlink()
        assert folder.spent_labels == labelled
    labeller.label(asked, math.inf, 0)
    assert (folder.count("extxyz"), folder.count("failed")) == (2, 10)


def test_after_the_deadline_only_the_fewest_are_labelled(folder):
    CalculatorLabeller(Teacher(EMT, {}, ["Cu"]), folder).label(requests(folder, [2] * 5), 0, 3)
    assert len(folder.labels()) == 3


def test_a_teacher_is_known_by_its_arguments_or_its_weights_and_has_a_licence(here):
    def description(teacher, **arguments):
        return Teacher(teacher, arguments, ["Mo"]).description

    emt = description("ase.calculators.emt:EMT")
    assert emt.identity == description(EMT).identity != description(EMT, asap_cutoff=True).identity
    assert "GPL" in emt.licence and description(MO_FS).licence == "not known"
    cached_by_upstream_grace("GRACE-1L-OAM", "fs")
    published = description("GRACE-1L-OAM")
    assert "non-commercial" in published.licence
    assert published.identity != pytest.approx(description(MO_FS).identity)


def answer(job, source=None, turn=0, **info):
    """Do what a DFT code does: rotate and reorder the structure, and write its results."""
    atoms = ase.io.read((source or job) / "POSCAR")[::-1]
    atoms.rotate(turn, "z", rotate_cell=True)
    atoms.calc = EMT()
    labels = {x: atoms.calc.get_property(x, atoms) for x in ("energy", "forces", "stress")}
    atoms.calc, atoms.info = SinglePointCalculator(atoms, **labels), info
    ase.io.write(job / "result.extxyz", atoms)


def test_only_sound_outputs_for_the_right_structures_become_labels(folder, caplog):
    def missing(skip=False):
        labeller = ExternalLabeller(folder, "vasp", ReadOptions(), skip)
        try:
            return labeller.label(asked, 0, 0) or []
        except Waiting as waiting:
            return labeller.ask_for(waiting.requests)

    asked = requests(folder, [3] * 6)
    jobs = missing(skip=True)  # nothing has been asked for yet, so nothing is given up
    assert Path("to_label.txt").read_text().split() == list(map(str, jobs)) and len(jobs) == 6
    answer(jobs[0], turn=30)
    answer(jobs[1], source=jobs[0])
    answer(jobs[2], converged=False)
    answer(jobs[3])
    (jobs[3] / "result.extxyz").write_text((jobs[3] / "result.extxyz").read_text()[:-60])
    assert missing() == jobs[1:]
    assert "not about the structure" in caplog.text and "has not converged" in caplog.text
    answer(jobs[1])
    assert missing(skip=True) == [] and folder.count("failed") == 4
    assert [x.config_type for x in folder.labels()] == ["rattled"] * 2
    for frame in folder.labels():
        assert_is_emts(frame)
    assert not np.allclose(folder.labels()[0].structure.cell, asked[0].atoms.cell)
