"""Of a model of many elements, only what a system needs is in memory."""

import gc
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import support
import yaml
from ase import Atoms
from support import CASE_NAMES, CASES, assert_close, assert_same_results, random_crystal, results

from tensorpotential import Model, load_model
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.model.formats.checkpoint import checkpoint_tensors, encode_checkpoint
from tensorpotential.model.formats.tensor_bundle import write_bundle
from tensorpotential.program.inference import for_inference
from tensorpotential.program.passes.elements import select_elements
from tensorpotential.program.passes.fold import fold_weights, value_of

ELEMENTS = sorted(SYMBOLS[1:90])
LARGE, DATA = "I1/reducing_AAAA", "checkpoint.data-00000-of-00001"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    document = yaml.safe_load((CASES / "omat_2layer_large" / "model.yaml").read_text())
    for item in document.values():
        if item.get("number_of_atom_types"):
            item["number_of_atom_types"] = len(ELEMENTS)
    document["Z"]["element_map"] = {symbol: k for k, symbol in enumerate(ELEMENTS)}
    document["I1"]["n_out"] = 24
    (folder / "model.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
    model = Model(read_model_yaml(folder / "model.yaml").instructions)
    write_atomically(encode_checkpoint(model, folder / "checkpoint"))
    return folder, model


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "model")


@pytest.fixture
def whole(written):
    return written[1]


def flip_a_bit_of(element, folder, whole):
    place = (folder / DATA).read_bytes().index(whole.weights[LARGE][ELEMENTS.index(element)].data)
    with (folder / DATA).open("r+b") as file:
        file.seek(place)
        byte = file.read(1)[0]
        file.seek(place)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("case", CASE_NAMES)
def test_selecting_before_folding_gives_the_same_tables(case):
    program, weights = support.model(case).lowered.program, support.model(case).weights
    chosen = program.elements[::-1][:2]
    early = fold_weights(select_elements(program, chosen, weights), weights)
    late = select_elements(fold_weights(program, weights), chosen)
    for first, second in zip(early.nodes, late.nodes, strict=True):
        if first.domain == "weight":
            assert_close(value_of(first), value_of(second), 1e-14)


def test_a_few_elements_take_a_small_part_of_the_memory(folder):
    tracemalloc.start()
    try:
        model = load_model(folder)
        for_inference(model.lowered.program, model.weights, ["W", "Mo"])
        repr(model.reduce_elements(["W", "Mo"])), repr(model)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (folder / DATA).stat().st_size / 3


def test_a_compiled_model_leaves_no_copy_of_its_weights_behind(folder):
    calc = TPCalculator(folder, exact=True, backend="native")
    atoms = Atoms(ELEMENTS, np.arange(len(ELEMENTS))[:, None] * [2.5, 0, 0])
    gc.disable()  # a simulation makes too few objects to start a full collection
    tracemalloc.start()
    try:
        calc.get_forces(atoms)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < (folder / DATA).stat().st_size / 3


def test_the_results_are_those_of_the_whole_model(folder, whole):
    calc, rng = TPCalculator(folder, exact=True), np.random.default_rng(0)
    shutil.rmtree(folder)  # it is held open
    for elements in (["Zr", "Ac"], ["O", "Li"]):
        atoms = random_crystal(rng, elements)
        kept = [ELEMENTS.index(symbol) for symbol in elements]
        reduced = calc.models[0].reduce_elements(elements)
        assert np.array_equal(reduced.weights[LARGE], whole.weights[LARGE][kept])
        expected = results(TPCalculator(whole.reduce_elements(elements), exact=True), atoms)
        assert np.abs(expected["forces"]).max() > 1e-3
        assert_same_results(results(calc, atoms), expected, 1e-12)


def test_all_weights_can_still_be_had(folder, whole):
    model = load_model(folder)
    pickled, cast = pickle.dumps(model), model.cast("float32")
    for copy in (model, pickle.loads(pickled)):
        assert all(np.array_equal(copy.weights[name], x) for name, x in whole.weights.items())
        assert not copy.weights[LARGE].flags.writeable
    assert np.array_equal(cast.weights[LARGE], whole.weights[LARGE].astype("float32"))
    assert (
        (model.weights | {LARGE: 0}).keys() == model.weights.copy().keys() == whole.weights.keys()
    )


def test_damage_in_any_element_is_found_on_loading(folder, whole):
    flip_a_bit_of("Xe", folder, whole)
    with pytest.raises(ModelError, match=r"reducing_AAAA.*checksum fails"):
        load_model(folder)


def test_nan_in_any_element_is_found_on_loading(folder, whole):
    tensors = checkpoint_tensors(whole)
    (key,) = (key for key in tensors if f"{LARGE}/" in key)
    tensors[key] = tensors[key].copy()
    tensors[key][70, 1, 2, 3] = np.nan
    write_bundle(folder / "checkpoint", tensors)
    with pytest.raises(ModelError, match="holds NaN"):
        load_model(folder)


def test_a_file_that_is_overwritten_in_place_gives_no_other_numbers(folder, whole):
    model = load_model(folder)
    flip_a_bit_of("Xe", folder, whole)
    model.reduce_elements(["W"])
    with pytest.raises(ModelError, match="has changed since the model was loaded"):
        model.reduce_elements(["Xe"])
    (folder / DATA).write_bytes(b"")
    with pytest.raises(ModelError, match="has changed since the model was loaded"):
        model.reduce_elements(["W"])
