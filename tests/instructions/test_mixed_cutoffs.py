"""A model that has cutoffs by pair of elements, and also a radial basis with a longer cutoff."""

import pytest
from ase import Atoms
from support import (
    CASES,
    assert_same_results,
    converted_here,
    edit_instructions,
    results,
    structures,
)

from tensorpotential import Model, load_model, save_runtime_file
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError
from tensorpotential.export.writing import save_with_checkpoint
from tensorpotential.instructions import (
    BondSpecificRadialBasisFunction,
    RadialBasis,
    load_instructions,
)
from tensorpotential.potentials import get_preset

LONG = dict(name="g2", bonds="BondLength", basis_type="Cheb", nfunc=4)
WITH_FRAMEWORKS = [pytest.param(x, marks=pytest.mark.framework) for x in ("torch", "onnx")]


def with_basis(basis):
    """The other bases of this case end between 3.1 Å, for H-H, and 4.9 Å."""
    instructions = load_instructions(CASES / "rare_pair_bases" / "model.yaml")
    del instructions["ZBL"], instructions["zbl"]
    return Model(instructions | {"g2": basis})


def mixed():
    return with_basis(RadialBasis(rcut=5.5, **LONG))


def hydrogen_energy(model, distance):
    return TPCalculator(model).get_potential_energy(Atoms("H2", [[0, 0, 0], [0, 0, distance]]))


@pytest.mark.parametrize("route", ["native", "numpy", "grace", *WITH_FRAMEWORKS])
def test_the_longer_basis_has_its_whole_range(tmp_path, route):
    model, atoms = mixed(), structures("rare_pair_bases")["bulk"]
    elements = model.instructions["Z"].element_map
    same_by_pair = with_basis(
        BondSpecificRadialBasisFunction(element_map=elements, cutoff=5.5, cutoff_dict={}, **LONG)
    )
    if route == "grace":
        save_runtime_file(model, tmp_path / "m.grace")
        calc = TPCalculator(tmp_path / "m.grace")
    elif route == "onnx":
        calc = TPCalculator(converted_here(model, tmp_path / "m.onnx"))
    else:
        calc = TPCalculator(model, backend=route)
    assert calc.cutoff == 5.5
    expected = results(TPCalculator(same_by_pair, backend="numpy"), atoms)
    assert_same_results(results(calc, atoms), expected, 1e-6)


@pytest.mark.slow
def test_stored_weights_must_say_how_they_were_fitted(tmp_path):
    model = mixed()
    save_with_checkpoint(model, model, tmp_path / "model.yaml", tmp_path / "checkpoint")
    inside, outside = (hydrogen_energy(load_model(tmp_path), r) for r in (3.0999, 3.1001))
    assert abs(inside) > 1e-3 and outside == pytest.approx(inside, rel=1e-2)

    def set_key(value):
        edit_instructions(
            tmp_path, lambda i: [i[name].update(cuts_longer_bases=value) for name in ("g1", "g3")]
        )

    set_key(None)
    with pytest.raises(ModelError, match="give 'g1' the key `cuts_longer_bases: true`"):
        load_model(tmp_path)
    set_key(True)
    assert hydrogen_energy(load_model(tmp_path), 3.0999) == pytest.approx(inside, rel=1e-5)
    assert hydrogen_energy(load_model(tmp_path), 3.1001) == 0


def test_a_shorter_basis_changes_no_cutoff():
    model = with_basis(RadialBasis(rcut=3.1, **LONG))
    assert model.cutoff == 4.9 and model.instructions["g1"].cuts_longer_bases is None


def test_a_new_model_reports_core_repulsion_that_is_cut_off(caplog):
    preset, small = get_preset("GRACE_1LAYER_latest"), dict(max_order=1, cutoff_dict={"H": 3.0})
    Model(preset({"H": 0}, zbl_cutoff=3.0, **small))
    assert not caplog.text
    Model(preset({"H": 0}, zbl_cutoff=3.5, **small))
    assert "The cutoff of 'ZBL' is longer" in caplog.text
