"""predict_structures gives what the calculator gives for one structure at a time."""

import logging

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, Hookean
from support import CASES, assert_close, calculator, model, mostly_slow, random_crystal, results

from tensorpotential import TPModel, save_runtime_file
from tensorpotential.calculator import TPCalculator, predict_structures
from tensorpotential.calculator import bulk as bulk_module
from tensorpotential.errors import MinimumDistanceError, OptionError, StructureError

ALL = dict(properties=("energy", "forces", "stress"), extra=("energies", "stresses", "free_energy"))


def mixed_cells(elements, count=30):
    """Of 1 to 18 atoms, with every periodicity; and a molecule, and nothing at all."""
    rng = np.random.default_rng(0)
    cells = [
        random_crystal(rng, elements, rng.integers(1, [4, 4, 3]), pbc=rng.random(3) < 0.7)
        for _ in range(count)
    ]
    return [*cells, Atoms(elements[:1] * 2, [[0, 0, 0], [0, 0, 2.1]]), Atoms()]


def assert_like_the_calculator(found, calc, cells, tolerance):
    for k, atoms in enumerate(cells):
        expected = results(calc, atoms)
        for key, column in found.items():
            if key in expected:
                assert_close(column[k], expected[key], tolerance, (k, key))
            else:
                assert column[k] is None, (k, key)


@pytest.fixture
def alone(monkeypatch):
    """The structures that have gone through the calculator itself."""
    seen, calculate = [], TPCalculator.calculate
    monkeypatch.setattr(
        TPCalculator, "calculate", lambda self, a, *x: (seen.append(a), calculate(self, a, *x))
    )
    return seen


@pytest.mark.parametrize("case", mostly_slow(["fs", "2layer_latest", "pair_cutoffs_zbl"], ["fs"]))
def test_a_batch_equals_the_calculator(case, alone):
    calc = calculator(case, threads=3, exact=True)
    cells = mixed_cells(model(case).elements)
    cells.insert(5, cells[0] * (5, 4, 3))  # too large for one thread
    assert len(cells[5]) > sum(map(len, cells)) / 3
    before = [atoms.copy() for atoms in cells]
    found = predict_structures(cells, calc, **ALL)
    energies = predict_structures(iter(cells), calc, properties=["energy"], sort_by_natoms=False)
    assert not alone and cells == before and not any(atoms.calc for atoms in cells)
    assert list(found) == [*ALL["properties"], *ALL["extra"]] and list(energies) == ["energy"]
    assert np.abs(found["forces"][0]).max() > 1e-3
    assert_close(energies["energy"], found["energy"], 1e-12)
    assert_like_the_calculator(found, calc, cells, 1e-12)


def test_many_elements_are_compiled_once_for_all_calls_of_the_runtime(monkeypatch, caplog):
    monkeypatch.setattr(bulk_module, "_ATOMS_PER_THREAD", 20)
    calc = TPCalculator(model("omat_2layer"), threads=1, exact=True, precision="float64")
    cells, done = mixed_cells(model("omat_2layer").elements, 10), []
    with caplog.at_level(logging.INFO, "tensorpotential"):
        found = predict_structures(cells, calc, progress=lambda *x: done.append(x))
    assert caplog.text.count("Running natively") == 1
    assert done == [(k + 1, 12) for k in range(12)]
    assert_like_the_calculator(found, calc, cells, 1e-12)


def test_bad_structures_are_reported_and_cost_no_other(alone, caplog):
    elements = model("fs").elements
    calc, cells = TPCalculator(model("fs"), precision="float32"), mixed_cells(elements, 12)
    pair = elements[:1] * 2
    bad = {
        1: (Atoms("Pu"), "atom 0 is Pu"),
        3: (Atoms(pair, [[0, 0, 0], [np.nan, 0, 0]]), "NaN"),
        4: (Atoms(pair), "coincide"),
        6: (Atoms(pair, [[0, 0, 0], [2, 0, 0]], pbc=True), "no usable cell vector"),
        8: (Atoms(pair[:1], cell=[0.05] * 3, pbc=True), "neighbours"),
        9: (Atoms(pair[:1], cell=[np.nan] * 3), "the cell holds NaN"),
    }
    for k, (atoms, _) in bad.items():
        cells[k] = atoms
    found = predict_structures(cells, calc, on_error="warn", **ALL)
    assert len(alone) == len(bad) and "6 of 14 structures" in caplog.text
    for k, (_, problem) in bad.items():
        assert any(f"structure {k}:" in line and problem in line for line in caplog.messages)
        assert all(column[k] is None for column in found.values())
    good = [k for k in range(len(cells)) if k not in bad]
    kept = {key: [column[k] for k in good] for key, column in found.items()}
    assert_like_the_calculator(kept, calc, [cells[k] for k in good], 1e-5)
    with pytest.raises(StructureError, match="structure 1: atom 0 is Pu"):
        predict_structures(cells, calc, sort_by_natoms=False)


def test_an_overflow_does_not_spread_to_the_atoms_that_share_its_blocks(caplog):
    plain = model("linear")
    scaled = {
        k: x * 300 if plain.lowered.weights[k].trainable else x for k, x in plain.weights.items()
    }
    calc = TPCalculator(type(plain)(plain.instructions, scaled), precision="float32", exact=True)
    cells = mixed_cells(plain.elements, 3)
    cells[1] = Atoms(plain.elements[:1], cell=[0.3] * 3, pbc=True)
    found = predict_structures(cells, calc, on_error="warn")
    assert "structure 1: atom 0 gets an energy or a force that overflows" in caplog.text
    assert [column.pop(1) for column in found.values()] == [None, None]
    assert_like_the_calculator(found, calc, cells[:1] + cells[2:], 1e-5)


def test_constraints_and_min_dist_hold_in_a_batch(alone):
    calc = TPCalculator(model("fs"), min_dist=1.0)
    cells = mixed_cells(model("fs").elements, 2)
    cells[0].constraints = [FixAtoms([0]), Hookean(1, 2, k=5, rt=0.1)]
    found = predict_structures(cells, calc, extra=["free_energy"])
    with pytest.raises(PropertyNotImplementedError, match="no stress"):
        predict_structures(cells, calc, properties=["stress"], optional=())
    cells[2].positions[1, 2] = 0.9
    with pytest.raises(MinimumDistanceError, match=r"structure 2: two atoms are 0\.9 Å apart"):
        predict_structures(cells, calc)
    assert not alone
    cells[0].calc = calc
    assert found["energy"][0] - found["free_energy"][0] > 1 and not found["forces"][0][0].any()
    assert_close(found["energy"][0], cells[0].get_potential_energy(), 1e-12)
    assert_close(found["forces"][0], cells[0].get_forces(), 1e-12)


def test_a_batch_takes_a_runtime_file_and_follows_a_model_that_changes(tmp_path):
    cells = mixed_cells(model("fs").elements, 2)
    save_runtime_file(model("fs"), tmp_path / "m.grace", exact=True)
    holder = TPModel(model("fs").instructions)
    calc = TPCalculator(holder, exact=True)
    holder.load_weights(CASES / "fs" / "checkpoint")
    for own in (calc, TPCalculator(tmp_path / "m.grace")):
        found = predict_structures(cells, own)
        assert_like_the_calculator(found, calculator("fs", threads=3, exact=True), cells, 1e-12)


class Doubling(TPCalculator):
    def calculate(self, *arguments):
        super().calculate(*arguments)
        self.results["energy"] *= 2


@pytest.mark.parametrize(
    "make, extra",
    [
        (lambda m: Doubling(m, exact=True), ()),
        (lambda m: TPCalculator(m, backend="numpy"), ()),
        (lambda m: TPCalculator([m, type(m)(m.instructions)], exact=True), ()),
        (lambda m: TPCalculator(m, exact=True, extra_properties=["virial"]), ("virial",)),
    ],
)
def test_other_calculators_go_one_by_one(make, extra):
    calc, cells = make(model("linear")), mixed_cells(model("linear").elements, 2)[:3]
    found = predict_structures(cells, calc, extra=extra)
    assert_like_the_calculator(found, calc, cells, 1e-12)


def test_any_ase_calculator_gives_what_upstream_gives(caplog):
    cells = [bulk("Al"), bulk("Cu") * (3, 1, 1), bulk("W"), molecule("H2")]
    sizes = []

    def postprocess(extras):
        sizes.append(len(extras["energies"]))
        return {"mean": extras["energies"].mean(), "absent": extras["absent"]}

    options = dict(properties=["energy", "stress"], extra=["energies", "absent"])
    found = predict_structures(cells, EMT(), on_error="warn", postprocess=postprocess, **options)
    assert list(found) == ["energy", "stress", "energies", "absent", "mean"] and sizes == [3, 2, 1]
    assert found["energies"] == found["absent"] == [None] * 4
    assert [x is None for x in found["stress"]] == [False, False, True, True]
    assert found["energy"][1] == pytest.approx(3 * found["mean"][1]) == pytest.approx(-0.0170445341)
    assert found["mean"][2] is None and "structure 2: No EMT-potential for W" in caplog.text
    assert predict_structures([], EMT()) == {"energy": [], "forces": []}
    with pytest.raises(NotImplementedError, match="EMT-potential"):
        predict_structures(cells, EMT())


def test_mistakes_in_the_arguments_are_no_structures_fault():
    for options, message in [(dict(on_error="skip"), "'warn'"), (dict(properties="e"), "extra=")]:
        with pytest.raises(OptionError, match=message):
            predict_structures([bulk("Al")], EMT(), **options)
    with pytest.raises(OptionError, match="structure 1 is a NoneType"):
        predict_structures([bulk("Al"), None], EMT(), on_error="warn")
    calc = TPCalculator(model("linear"), exact=True)
    calc.extra_properties = []
    calc.extra_properties.append("nothing")  # in place, so that it is not noticed at once
    with pytest.raises(OptionError, match="no extra property"):
        predict_structures([Atoms()], calc, extra=["nothing"], on_error="warn")
