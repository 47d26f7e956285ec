"""New elements, core repulsion and LoRA leave a model's predictions alone where they do not act."""

import numpy as np
import pytest
from ase import Atoms
from support import assert_same_results, model, mostly_slow, random_crystal, results

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import OptionError
from tensorpotential.export import writing
from tensorpotential.instructions.weights import LoraConfig
from tensorpotential.model import editing

CASES = mostly_slow(["fs_shifted", "pair_cutoffs_zbl", "lora"])


def predictions(one, elements):
    atoms = random_crystal(np.random.default_rng(0), elements)
    return results(TPCalculator(one, precision="float64", exact=True), atoms)


def through_files(one, folder):
    writing.save_with_checkpoint(one, one, folder / "model.yaml", folder / "checkpoint")
    return load_model(folder)


@pytest.mark.parametrize("case", CASES)
def test_a_new_element_leaves_the_old_ones_alone(case, tmp_path):
    old = model(case)
    new = through_files(editing.with_new_elements(old, ["Re", "Ag"]), tmp_path)
    assert new.elements == (*old.elements, "Re", "Ag")
    assert_same_results(predictions(new, old.elements), predictions(old, old.elements), 1e-12)
    assert np.abs(TPCalculator(new).get_forces(Atoms("ReAg", [[0, 0, 0], [0, 0, 2.4]]))).max() > 0


def test_a_new_element_starts_from_a_similar_one():
    assert editing.most_similar("Ag", ["O", "W", "Au", "Cs"]) == "Au"
    assert editing.most_similar("N", ["O", "W", "Au", "Cs"]) == "O"


@pytest.mark.parametrize("case", CASES)
def test_core_repulsion_acts_only_on_short_bonds_of_its_pairs(case, tmp_path):
    old, (a, b) = model(case), model(case).elements[:2]
    new = through_files(editing.with_core_repulsion(old, {a + b: 3.5}), tmp_path)

    def added(symbols, length):
        pair = Atoms(symbols, [[0, 0, 0], [0, 0, length]])
        first, second = (TPCalculator(x, precision="float64", exact=True) for x in (new, old))
        return first.get_potential_energy(pair) - second.get_potential_energy(pair)

    assert added([a, b], 1.9) > 0.01
    assert [added([a, b], 3.51), added([a, a], 1.0)] == pytest.approx([0, 0], abs=1e-5)
    with pytest.raises(OptionError, match="within the cutoff"):
        editing.with_core_repulsion(old, 20.0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("config", [{"rank": 2}, {"rank": 2, "keep_dims": 1}, {"mode": "additive"}])
def test_lora_starts_as_the_model_and_merges_exactly(case, config, tmp_path):
    old, rng = model(case).cast("float64"), np.random.default_rng(0)
    new = editing.with_lora(old, {"all": LoraConfig(**config)}, seed=1)
    assert_same_results(predictions(new, old.elements), predictions(old, old.elements), 1e-10)
    updates = {k: rng.normal(0, 0.2, x.shape) for k, x in new.weights.items() if "lora_" in k}
    tuned = through_files(new.with_weights(updates), tmp_path)
    merged = through_files(editing.with_lora_merged(tuned), tmp_path)
    assert updates and not any("lora_" in name for name in merged.weights)
    assert_same_results(predictions(merged, old.elements), predictions(tuned, old.elements), 1e-10)


def test_lora_for_an_unknown_instruction_is_refused():
    with pytest.raises(OptionError, match=r"no instruction 'al'.*all"):
        editing.with_lora(model("linear"), {"al": LoraConfig(rank=2)}, 0)
