"""presets/*.yaml are what upstream GRACE writes for the calls in presets/calls.yaml."""

import numpy as np
import pytest
import yaml
from support import ROOT, assert_close, model, results, structures

from tensorpotential import Model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.instructions.builtin.cutoffs import cutoff_matrix
from tensorpotential.instructions.catalog import CLASSES
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.potentials import get_preset, get_preset_settings

FOLDER = ROOT / "tests" / "potentials" / "presets"
CALLS = yaml.safe_load((FOLDER / "calls.yaml").read_text())
ELEMENTS = {"Mo": 0, "Nb": 1}


@pytest.mark.parametrize("name", CALLS)
def test_presets_build_the_models_of_upstream_grace(name):
    ours = Model(
        get_preset(CALLS[name]["preset"])(element_map=ELEMENTS, **CALLS[name]["arguments"])
    )
    theirs = Model(read_model_yaml(FOLDER / f"{name}.yaml").instructions)
    assert list(ours.instructions) == list(theirs.instructions)
    assert ours.lowered.program == theirs.lowered.program
    np.testing.assert_equal(dict(ours.weights), dict(theirs.weights))  # so they start alike, too


@pytest.mark.parametrize(
    "old, new",
    [
        ("GRACE_1LAYER", "GRACE_1LAYER_v1_24"),
        ("GRACE_1LAYER_v2", "GRACE_1LAYER_v1_24"),
        ("GRACE_2LAYER", "GRACE_2LAYER_v1_24"),
        ("GRACE_1LAYER_v2_25", "GRACE_1LAYER_latest"),
        ("GRACE_2LAYER_v2_25", "GRACE_2LAYER_latest"),
    ],
)
def test_old_names(old, new):
    assert get_preset(old) is get_preset(new)
    assert get_preset_settings(old) == get_preset_settings(new)


def test_sizes_are_those_of_upstream_grace():
    for preset, sizes in yaml.safe_load((FOLDER / "sizes.yaml").read_text()).items():
        assert get_preset_settings(preset) == sizes
        for arguments in (sizes or {}).values():
            assert "atomic_energy" in Model(get_preset(preset)(ELEMENTS, **arguments)).instructions


def test_mistakes():
    with pytest.raises(OptionError, match="Did you mean 'GRACE_2LAYER_latest'"):
        get_preset("grace_2layer_lates")
    with pytest.raises(OptionError, match="Did you mean 'max_order'"):
        get_preset("GRACE_2LAYER")(ELEMENTS, maxorder=3)
    with pytest.raises(OptionError, match="no argument 'cutoff_dict'"):
        get_preset("FS")(ELEMENTS, cutoff_dict={"Mo": 4.0})
    with pytest.raises(OptionError, match="max_order cannot be 5"):
        get_preset("LINEAR")(ELEMENTS, max_order=5)
    with pytest.raises(ModelError, match="Did you mean 'CUTOFF_2L'"):
        Model(get_preset("GRACE_1LAYER")(ELEMENTS, cutoff_dict="CUTOF_2L"))


def test_the_classes_with_a_term_in_the_l2_regularization():
    found = {name for name, cls in CLASSES.items() if cls.has_l2_term}
    assert found == {"FunctionReduceN", "FCRight2Left", "CollectInvarBasis"}


def test_explicit_pairs_win_over_wildcards_in_any_order():
    matrix = cutoff_matrix({"HO": 2.0, "H*": 3.0, "*": 4.0, "FeH": 9.0}, ["H", "O", "C"], 5.0)
    assert matrix.tolist() == [[4, 2, 3], [2, 4, 5], [3, 5, 4]]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_classes_that_upstream_grace_no_longer_loads_follow_their_formulas(backend):
    base = model("linear")
    kept = list(base.instructions.values())[: list(base.instructions).index("AA") + 1]
    added = [
        CLASSES["CollectInvarBasis"](name="all", instructions=["A", "AA"]),
        CLASSES["FCRight2Left"](name="mixed", left="all", right="all"),
        CLASSES["InvariantPade"](name="ratio", num="all", denum="mixed"),
        CLASSES["CreateOutputTarget"](name="atomic_energy"),
        CLASSES["LinMLPOut2ScalarTarget_v2"](name="out", origin=["ratio"], target="atomic_energy"),
    ]
    fresh = Model(kept + added).weights
    w = {name: base.weights.get(name, array) for name, array in fresh.items()}

    trace = np.load(ROOT / "tests/cases/linear/trace.npz")
    scalars = sum(block.l == 0 for block in base.lowered.trace["AA"].blocks)
    x = np.hstack([trace["output/A"][:, :, 0], trace["output/AA"][:, :, :scalars].reshape(6, -1)])
    ratio = x / (x @ (w["mixed/w_left"] + w["mixed/w_right"])[:, :, 0].T / np.sqrt(x.shape[1]))
    hidden = np.tanh(ratio[:, 1:] @ w["out/layers/0/w"] / np.sqrt(x.shape[1] - 1))
    expected = ratio[:, 0] + hidden @ w["out/layers/1/w"][:, 0] / np.sqrt(32)

    calc = TPCalculator(Model(kept + added, w), backend=backend, exact=True)
    assert_close(results(calc, structures("linear")["cluster"])["energies"], expected, 1e-9)
