"""grace_validate computes properties that are known for EMT, and tells good models from bad."""

import json
from pathlib import Path

import ase.io
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.optimize import BFGS
from support import CASES, MO_FS, ROOT

from tensorpotential.calculator import TPCalculator
from tensorpotential.cli.grace_validate import main
from tensorpotential.execution.structure import Structure
from tensorpotential.validation.physics import crystals, defects, molecules, subjects
from tensorpotential.validation.physics.study import Study

EXAMPLES = ROOT / "examples"


class Emt(EMT):
    cutoff = 6.0


def validate(*arguments, code=0):
    assert main([str(x) for x in arguments]) == code
    return code in (0, 3) and json.loads(Path("validation/results.json").read_text())


@pytest.mark.slow
def test_the_properties_of_emt_copper():
    study = Study("Cu", Emt())
    crystal = study.relaxed(bulk("Cu", a=3.7), cell=True, fmax=1e-4)
    for test in (crystals.lattice, crystals.equation_of_state, crystals.elastic_constants):
        test(study, crystal)
    for test in (crystals.phonons, crystals.competing_phases, defects.stacking_fault):
        test(study, crystal)
    defects.surfaces(study, crystal)
    found, bulk_energy = study.values, study.energy(crystal)
    assert found["a"] == pytest.approx(3.5898, abs=1e-3)
    assert found["cohesive_energy"] == pytest.approx(3.517, abs=1e-3)
    assert found["bulk_modulus"] == pytest.approx((found["C11"] + 2 * found["C12"]) / 3, rel=0.01)
    assert found["phonon_lowest"] == pytest.approx(0, abs=0.01)
    assert found["phonon_highest"] == pytest.approx(8.1, abs=0.2)
    slab = fcc111("Cu", (1, 1, 8), a=found["a"], vacuum=6)
    slab.calc = EMT()
    BFGS(slab, logfile=None).run(0.001)
    excess = (slab.get_potential_energy() - 8 * bulk_energy) / (2 * slab.cell.area(2))
    assert found["surface_111"] == pytest.approx(16.0218 * excess, rel=0.005)
    # An intrinsic fault is two layers of hcp.
    two_layers = 16.0218 * 2 * found["phase_hcp"] / slab.cell.area(2)
    assert found["stacking_fault_intrinsic"] == pytest.approx(two_layers, abs=0.003)
    assert 0.1 < found["stacking_fault_unstable"] < 0.3 and not study.findings


def test_the_properties_of_an_emt_molecule():
    study = Study("N2", Emt())
    relaxed = study.relaxed(molecule("N2"), fmax=1e-4)
    for test in (molecules.geometry, molecules.frequencies, molecules.bond_breaking):
        test(study, relaxed)
    # ASE's own example of vibrations gives this frequency.
    expected = {"atomization_energy": 9.937, "bond_N-N": 0.998, "frequency_lowest": 1231.2}
    assert {key: study.values[key] for key in expected} == pytest.approx(expected, rel=0.01)
    curve = study.curves["Breaking a N-N bond"]
    assert curve.y[-1] == pytest.approx(9.937, rel=0.01) and not study.findings


def test_crystals_and_molecules_are_found_in_any_cell():
    hot, boxed = bulk("Mo", cubic=True) * 3, molecule("H2O", cell=[15, 15, 15], pbc=True)
    hot.rattle(0.03, seed=0)
    boxed.wrap()
    given = (
        hot,
        boxed,
        fcc111("Cu", (1, 1, 3), vacuum=6, periodic=True),
        Atoms("H"),
        bulk("Mo", "fcc", 4),
    )
    found = subjects.named(map(Structure.of, given))
    assert {name: len(x) for name, x in found.items()} == {"Mo": 1, "H2O": 3, "Mo (2)": 1}
    assert found["H2O"].get_all_distances().max() < 1.6 and not found["H2O"].pbc.any()


@pytest.mark.slow
def test_a_model_that_boils_fails_beside_one_that_does_not(here, capsys):
    calc, cells = TPCalculator(MO_FS), [bulk("Mo", a=a, cubic=True) for a in (3.1, 3.17, 3.2)]
    for atoms, kind in zip(cells, ["<b>", "<b>", "hot"], strict=True):
        energy = calc.get_potential_energy(atoms) + 0.02 * (kind == "hot")
        atoms.calc, atoms.info["config_type"] = SinglePointCalculator(atoms, energy=energy), kind
    ase.io.write("data.xyz", cells)
    Path("known.yaml").write_text("Mo: {C11: 479.123, c12: 1}")
    flags = "--compare", EXAMPLES / "mo_fs", "--known", "known.yaml", "--picoseconds", 4
    found = validate("-m", MO_FS, "-d", "data.xyz", *flags, code=3)
    printed, log = capsys.readouterr()
    assert printed.startswith("The model fails") and "has no property 'c12'" in log
    for words in (
        "it is bound by",
        "hole under expansion",
        "particle falls into",
        "dimer has a hole",
    ):
        assert any(words in text for text in found["failures"])
    errors = {kind: x["energy"]["mae"] for kind, x in found["errors_by_type"].items()}
    assert errors == pytest.approx({"<b>": 0, "hot": 10}, abs=0.05)
    assert (found["outcome"], found["second_model"]["outcome"]) == ("failed", "passed")
    page = Path("validation/report.html").read_text()
    assert "<td>479</td>" in page and "&lt;b&gt;" in page and "Mo: Phonons" in page
    failing = ase.io.read("validation/failures.extxyz", ":")
    assert [x.info["finding"] for x in failing] == found["failures"] + found["doubts"]
    assert all(x.calc is None and x.cell.volume > 1 for x in failing)

    sample = json.loads((ROOT / "tests" / "formats" / "validation.v1.json").read_text())
    assert sample.keys() <= found.keys() and sample["units"].items() <= found["units"].items()


@pytest.mark.slow
def test_the_embedded_alloy_behaves_like_four_metals(here):
    found = validate("-m", EXAMPLES / "nbmotaw")
    assert found["outcome"] == "passed" and not Path("validation/failures.extxyz").read_text()
    readme = (EXAMPLES / "nbmotaw" / "README.md").read_text()
    for symbol, measured in {"Nb": 7.60, "Mo": 6.83, "Ta": 8.10, "W": 8.82}.items():
        values = found["properties"][symbol]
        assert values["cohesive_energy"] == pytest.approx(measured, rel=0.02)
        assert 2.3 < values["vacancy_energy"] < 3.7 and f"{values['a']:.3f}" in readme


@pytest.mark.slow
def test_a_model_with_random_weights_fails_and_breaks_nothing(here):
    ase.io.write("water.xyz", molecule("H2O"))
    flags = "-s", "water.xyz", "-e", "Fe", "--picoseconds", 0.05
    found = validate("-m", CASES / "pair_cutoffs_zbl", *flags, code=3)
    assert found["properties"].keys() == {"Fe", "H2O"}


@pytest.mark.parametrize(
    "flags, words",
    [
        (["-e", "Cu"], "the model has no element 'Cu'"),
        (["-d", "absent.xyz"], "absent.xyz"),
        (["-s", "slab.xyz"], "no crystal and no molecule"),
        (["--known", "slab.xyz"], "slab.xyz"),
        (["-o", "slab.xyz"], "is a file"),
    ],
)
def test_bad_input(flags, words, here, capsys):
    ase.io.write("slab.xyz", Atoms("Mo", cell=[3, 3, 20], pbc=True))
    validate("-m", MO_FS, *flags, code=1)
    assert words in capsys.readouterr().err
