"""The warnings about labels fire on wrong ones, and only on those."""

from dataclasses import replace

import pytest
from data_support import emt_frames
from support import borrowed

from tensorpotential.data.frame import GPA, ReadOptions
from tensorpotential.data.plausibility import sample, warn_about_labels
from tensorpotential.data.reading import read_frames


def assert_tells_right_from_wrong(frames, caplog):
    warn_about_labels(frames)
    assert "stress" not in caplog.text and "forces" not in caplog.text
    for factor, word in [(-1, "negated"), (GPA, "units"), (-10 * GPA, "units"), (None, "")]:
        caplog.clear()
        warn_about_labels([replace(x, stress=x.stress * (factor or -x.volume)) for x in frames])
        assert word in caplog.text and "data.stress_units" in caplog.text, factor


@pytest.mark.parametrize(
    "settings", [dict(), dict(rattle=0), dict(strain=0, repeat=2), dict(elements=("Cu",))]
)
def test_stress_of_small_sets(settings, caplog):
    assert_tells_right_from_wrong(emt_frames(14, **settings), caplog)


@pytest.mark.parametrize(
    "name",
    [
        *(f"data/mlearn/{x}_test.extxyz.gz" for x in ("Mo", "Cu", "Ni", "Li", "Si")),
        "data/nbmotaw/test.extxyz.gz",
        "data/dataframes/MoNbTaW_train50.pkl.gz",
        "data/dataframes/MoNbTaW_test50.pkl.gz",
        "public-files/tutorial/collected.pkl.gz",
    ],
)
def test_stress_of_real_sets(name, caplog):
    assert_tells_right_from_wrong(sample(read_frames(borrowed(name), ReadOptions())), caplog)


def test_of_the_public_files_only_ethanol_is_doubted(caplog):
    folder = borrowed("public-files")
    for path in sorted([*folder.glob("*xyz"), *folder.glob("*.xml"), *folder.glob("*.traj")]):
        if "missing_counts" not in path.name and "two_energies" not in path.name:
            warn_about_labels(read_frames(path, ReadOptions()))
    (warning,) = [x.getMessage() for x in caplog.records if x.levelname == "WARNING"]
    assert "ethanol" in warning and "kcal/mol" in warning


def test_forces_in_kcal(caplog):
    warn_about_labels([replace(x, forces=x.forces * 23.06) for x in emt_frames()])
    assert "kcal/mol/Å" in caplog.text
