"""The graphs of the published foundation models, and the keys that upstream GRACE ignores in them.

benchmarks/published_graphs.py does at full size what is done here with narrow graphs.
"""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import (
    ROOT,
    assert_reproduces,
    assert_same_results,
    borrowed,
    bound,
    copy_case,
    edit_instructions,
    random_crystal,
    results,
)
from support.fits import SEED, gracemaker, quick  # noqa: F401

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli import grace_utils
from tensorpotential.errors import ModelError
from tensorpotential.foundation.cache import cache_folder
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.training.input.template import recommended_variables

PUBLISHED = runpy.run_path(str(ROOT / "benchmarks" / "published_graphs.py"))
GRAPHS = PUBLISHED["GRAPHS"]


def millions_of_weights(path):
    specs = lower(read_model_yaml(path).instructions, "float32").weights
    return round(sum(math.prod(spec.shape) for spec in specs.values()) / 1e6, 2)


def cached_narrow(name):
    folder = cache_folder() / "checkpoints" / name
    return PUBLISHED["write"](name, folder, ["Al", "Cu", "Rb"], narrow=True)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_rebuilt_graph_has_the_published_size(tmp_path, name):
    (tmp_path / "model.yaml").write_text(PUBLISHED["model_yaml"](name))
    assert millions_of_weights(tmp_path / "model.yaml") == GRAPHS[name][1]


@pytest.mark.parametrize("name", ["GRACE-3L-OMAT-large", "GRACE-2L-SMAX-large", "GRACE-FS-OMAT"])
def test_the_published_file_is_understood(caplog, name):
    path = borrowed(f"public-files/published-graphs/{name}.yaml")
    assert millions_of_weights(path) == GRAPHS[name][1] and not caplog.text


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.slow
def test_it_loads_by_name_and_exports(here, name):
    made = cached_narrow(name)
    atoms = random_crystal(np.random.default_rng(0), made.elements)
    expected = results(TPCalculator(made, backend="numpy"), atoms)
    assert np.abs(expected["forces"]).max() > 1e-5
    assert grace_utils.main(["-p", name, "export", "-n", "m.grace"]) == 0
    assert_same_results(results(TPCalculator("m.grace"), atoms), expected, 2e-4)
    if "FS" in name:
        assert grace_utils.main(["-p", name, "export", "-sf", "-n", "fs"]) == 0
        assert_same_results(results(TPCalculator("fs.yaml"), atoms), expected, 1e-6)
    for part in recommended_variables(name):
        assert any(part in weight for weight in made.weights)


@pytest.mark.slow
@pytest.mark.parametrize("name", GRAPHS)
def test_it_is_fine_tuned(quick, name):  # noqa: F811
    before = cached_narrow(name).reduce_elements(["Al", "Cu"])
    PUBLISHED["write_fit"](name, Path())
    gracemaker("--eager", "--set", "fit.maxiter=1", "--set", "fit.batch_size=4")
    after = load_model(SEED / "model.yaml", SEED / "checkpoints" / "checkpoint")
    changed = {k for k, x in before.weights.items() if not np.array_equal(x, after.weights[k])}
    trainable = {k for k, spec in before.lowered.weights.items() if spec.trainable}
    parts = tuple(recommended_variables(name) or [""])  # FS has nothing frozen
    tuned = {k for k in trainable if k.startswith(parts)}
    assert tuned and changed == tuned


@pytest.mark.parametrize(
    "case, instruction, keys, is_reported",
    [
        ("published_3l", "A1_2", dict(is_central_atom_type_dependent=True), True),
        ("published_3l", "A1_2", dict(number_of_atom_types=3), True),
        ("published_3l", "A2", dict(lora_config=None, of_another_release=None), False),
        ("2layer_latest", "AA", dict(is_central_atom_type_dependent=False, rank=None), False),
        ("2layer_latest", "A1", dict(chemical_embedding=None, allowed_l_p=[[0, 1]]), True),
        ("pair_cutoffs_zbl", "BondSpecificRadialBasisFunction", dict(kind=2, rcut=3.0), True),
    ],
)
@pytest.mark.slow
def test_a_key_that_upstream_grace_ignores(tmp_path, caplog, case, instruction, keys, is_reported):
    edit_instructions(copy_case(case, tmp_path), lambda i: i[instruction].update(keys))
    assert_reproduces(TPCalculator(tmp_path), case, bound(case, tables=True))
    assert ("has no effect on this class" in caplog.text) == is_reported


@pytest.mark.parametrize(
    "instruction, removed, keys, message",
    [
        ("A1_2", "use_S", dict(use_s=False), "Did you mean 'use_S'"),
        ("A2", "normalize_cg", dict(normalize=True), "Did you mean 'normalize_cg'"),
        ("A1_2", None, dict(of_a_later_release=True), "unknown key 'of_a_later_release'"),
        ("A1_2", None, dict(of_a_later_release=False), "unknown key 'of_a_later_release'"),
        ("Y", None, dict(n_out=3), "unknown key 'n_out'"),  # upstream GRACE refuses this too
    ],
)
def test_a_key_that_may_be_meant_to_change_the_numbers(
    tmp_path, instruction, removed, keys, message
):
    def edit(instructions):
        instructions[instruction].pop(removed, None)
        instructions[instruction].update(keys)

    edit_instructions(copy_case("published_3l", tmp_path), edit)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path)
