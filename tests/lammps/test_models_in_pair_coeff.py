"""pair_coeff with any form of a model, which grace_utils converts once."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import CASES, ROOT, borrowed, calculator, copy_case
from support.lammps import ENVIRONMENT, Lammps, crystal, needs_lammps, thermo

from tensorpotential.cli import grace_utils

pytestmark = [needs_lammps, pytest.mark.slow]


def start(lammps, case, name, ranks=1):
    """Run a case's crystal with the model of this name."""
    atoms = crystal(case, (3, 2, 2))
    types = sorted(set(atoms.symbols), reverse=True)
    script = f'pair_style grace\npair_coeff * * "{name}" {" ".join(types)}\n'
    script += "thermo_style custom step pe\nthermo_modify format float %.15g\nrun 0"
    return lammps.start(lammps.box(atoms, types) + script, ranks), atoms


def is_converted(lammps, case, name, ranks=1):
    """Check the energy, and return whether this run had to convert the model."""
    done, atoms = start(lammps, case, name, ranks)
    assert done.returncode == 0, done.stdout[-2000:]
    expected = calculator(case).get_potential_energy(atoms)
    assert thermo(done.stdout)[0, 1] == pytest.approx(expected, rel=1e-7)
    assert done.stdout.count("Converting") <= 1
    return "Converting" in done.stdout


@pytest.mark.parametrize(
    "folder, file",
    [("my fit", ""), ("-Jo's fit {}", "/model.yaml"), ("a;b `d` *", "/FS_model.yaml")],
)
def test_folders_and_files_of_any_name(lammps, folder, file):
    shutil.copytree(CASES / "fs", lammps.folder / folder)
    before = sorted((lammps.folder / folder).iterdir())
    assert is_converted(lammps, "fs", folder + file, ranks=3)
    assert sorted((lammps.folder / folder).iterdir()) == before


def test_the_cache_goes_by_content(lammps):
    copy_case("fs", lammps.folder / "fit")
    assert is_converted(lammps, "fs", "fit")
    (lammps.folder / "fit").rename(lammps.folder / "moved")
    assert not is_converted(lammps, "fs", "moved")

    (kept,) = Path(os.environ["GRACE_CACHE"], ".converted").glob("*.grace")
    kept.write_bytes(kept.read_bytes()[:-1] + b"?")
    assert is_converted(lammps, "fs", "moved")
    copy_case("fs_shifted", lammps.folder / "moved")
    assert is_converted(lammps, "fs_shifted", "moved")


def test_the_cache_does_not_hide_a_missing_active_set(here):
    export = ["-p", str(CASES / "fs"), "export", "--cached", "-n", "model.grace"]
    assert grace_utils.main(export) == 0
    assert grace_utils.main([*export, "--active-set", "absent.asi"]) == 1


def test_jobs_that_start_together_convert_once(plugin, tmp_path):
    def job(name):
        (tmp_path / name).mkdir()
        return is_converted(Lammps(plugin, tmp_path / name), "3layer", CASES / "3layer")

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(job, "abc")) == 1


def test_a_cache_that_cannot_be_written(lammps, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "GRACE_CACHE", str(lammps.folder / "atoms.data"))
    assert is_converted(lammps, "fs", CASES / "fs")


def test_a_saved_model(lammps):
    name = ROOT / "tests/formats/saved_model.v1"
    assert is_converted(lammps, "fs_shifted", name)


def test_a_foundation_model_by_its_name(lammps):
    folder = copy_case("fs", lammps.folder / "elsewhere")
    registry = Path(os.environ["GRACE_CACHE"], "models_registry.yaml")
    registry.write_text(f"Our-FS:\n  checkpoint_path: {folder}\n")
    assert is_converted(lammps, "fs", "Our-FS")


@pytest.mark.parametrize(
    "name, message",
    [("GRACE-1L-OMTA", "Did you mean"), (CASES / "linear", "Ta"), ("kokkos.npz", "Name the model")],
)
def test_what_cannot_be_converted_stops_all_ranks(lammps, name, message):
    done, _ = start(lammps, "fs", name, ranks=2)
    assert done.returncode and re.search(f"ERROR: Pair style grace.*{message}", done.stdout)
    assert "Traceback" not in done.stdout


def test_a_runtime_file_of_any_name_needs_no_python(lammps, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "PYTHONHOME", "/absent")  # so that none can start
    lammps.system("fs", crystal("fs"))
    (lammps.folder / "model.grace").rename(lammps.folder / "potential")
    assert not is_converted(lammps, "fs", "potential")
    assert start(lammps, "fs", CASES / "fs")[0].returncode


def test_the_input_of_upstream_graces_tutorial(lammps):
    tutorial = borrowed("public-files/tutorial")
    files = f"{tutorial}/alli_fs/saved_model.yaml {tutorial}/alli_fs/saved_model.asi"
    log = lammps.run(
        f"units metal\nread_data {tutorial}/alli_500.lammps-data\nmass 1 26.98\nmass 2 6.94\n"
        f"pair_style grace/fs extrapolation\npair_coeff * * {files} Al Li\n"
        "thermo_style custom step pe\nrun 0"
    )
    assert thermo(log)[0, 1] == -1836.9153
