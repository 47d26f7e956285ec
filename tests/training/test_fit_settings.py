"""Requests of a fit that cannot be met, and jobs that get in each other's way."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from support import MO_FS
from support.fits import SEED, gracemaker, labelled_cells, quick, set_up_fit  # noqa: F401

from tensorpotential.training.input.reading import marked_in_use
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.sets.batching import Batching

pytestmark = pytest.mark.usefixtures("quick")


def files_here():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "loss",
    [
        {"stress": {"weight": 1}},
        {"stress": {"weight": 0}, "switch": {"stress": {"weight": 1}}},
    ],
)
def test_a_term_without_any_label_is_refused(loss, here, capsys):
    cells = labelled_cells(4)
    for atoms in cells:
        atoms.info["vir"] = atoms.calc.results.pop("stress")
    set_up_fit(here, cells, fit={"loss": {"energy": {"weight": 1}, **loss}})
    gracemaker(code=1)
    error = capsys.readouterr().err.splitlines()[-1]
    assert "data.stress_key or data.virial_key" in error and "'vir'" in error


def test_clusters_have_no_stress_to_fit(here, capsys):
    cells = labelled_cells(4)
    for atoms in cells:
        atoms.pbc = atoms.calc.atoms.pbc = False
    set_up_fit(here, cells)
    gracemaker(code=1)
    assert "none has a stress to fit. Remove fit.loss.stress" in capsys.readouterr().err


def test_arguments_of_a_preset_cannot_change_a_loaded_model(here, capsys):
    potential = {"filename": str(MO_FS), "preset": None, "kwargs": {"zbl_cutoff": 2.0}}
    set_up_fit(here, potential=potential)
    gracemaker(code=1)
    assert "they cannot change it" in capsys.readouterr().err


@pytest.mark.slow
def test_a_restart_warns_only_if_its_input_describes_another_model(here, capsys):
    set_up_fit(here, labelled_cells(4), fit={"maxiter": 0})
    gracemaker()
    capsys.readouterr()
    gracemaker("-rl")
    assert not [x for x in capsys.readouterr().err.splitlines() if " W - " in x and "effect" in x]
    gracemaker("-rl", "--set=potential.kwargs.n_rad_max=5", "--set=potential.scale=9")
    log = capsys.readouterr().err
    assert "W - potential.preset, potential.kwargs have no effect" in log
    assert "W - potential.scale has no effect" in log


@pytest.mark.parametrize("replicas", [1, 2, 3, 8])
def test_an_epoch_on_several_devices_has_room_for_every_batch(replicas):
    batching = Batching(np.ones(19, int), 4, 1, True, replicas)
    assert 0 <= batching.updates * replicas - len(batching.batches(0)) < replicas


def test_a_second_job_leaves_the_input_of_a_running_fit_alone(capsys):
    for seed, name in enumerate(["a.xyz", "b.xyz"]):
        ase.io.write(name, labelled_cells(6, seed))
    gracemaker("--data", "a.xyz", "--check")
    with Folder(SEED).claimed():
        before = files_here()
        gracemaker("--data", "b.xyz", code=1)
        assert "a fit is running" in capsys.readouterr().err
        with marked_in_use(Path("input.yaml")):
            gracemaker("--data", "b.xyz", "--check", "--seed", 2, code=1)
            assert "a running fit uses input.yaml" in capsys.readouterr().err
            gracemaker("--data", "a.xyz", "--check", "--seed", 2)
        assert files_here() == before
