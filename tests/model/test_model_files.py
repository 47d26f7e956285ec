"""model.yaml and checkpoints: as they are found, as people save them, and as they go wrong."""

import json
import shutil

import numpy as np
import pytest
from support import (
    CASE_NAMES,
    CASES,
    assert_reproduces,
    borrowed,
    copy_case,
    edit_instructions,
    model,
    replace_text,
)

from tensorpotential import Model, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError
from tensorpotential.instructions.model_yaml import read_model_yaml
from tensorpotential.model.formats.tensor_bundle import TensorBundle, masked_crc

DATA = "checkpoint.data-00000-of-00001"


@pytest.fixture
def folder(tmp_path):
    return copy_case("1layer_latest", tmp_path / "a [mödel].index")


def same_weights(first, second):
    a, b = first.weights, second.weights
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


def copy_checkpoint(case, prefix):
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for ending in (".index", ".data-00000-of-00001"):
        shutil.copyfile(CASES / case / f"checkpoint{ending}", f"{prefix}{ending}")


def test_checksum():
    assert masked_crc(b"123456789") == 0xC78AB0E5


@pytest.mark.parametrize("case", CASE_NAMES)
def test_every_tensor_is_read(case):
    listing = json.loads((CASES / case / "checkpoint_keys.json").read_text())
    bundle = TensorBundle(CASES / case / "checkpoint")
    assert sorted(bundle.keys()) == sorted(listing)
    for key, entry in listing.items():
        array = bundle.read(key)
        assert list(array.shape) == entry["shape"]
        if entry["dtype"] != "string":
            assert array.dtype == entry["dtype"]
            assert array.sum(dtype=np.float64) == pytest.approx(entry["sum"])


@pytest.mark.framework
def test_a_checkpoint_that_tensorflow_writes_today(tmp_path):
    """Long keys make an index of several blocks."""
    import tensorflow as tf

    arrays = {f"{'x' * 3000}{k}"[::-1]: np.full((k % 3, 2), k, "float32") for k in range(150)}
    arrays |= {"words": np.array([b"Mo", b"", b"N" * 200], object), "flag": np.array(True)}
    tf.train.Checkpoint(**{k: tf.Variable(v) for k, v in arrays.items()}).write(str(tmp_path / "c"))
    bundle = TensorBundle(tmp_path / "c")
    for name, array in arrays.items():
        assert np.array_equal(bundle.read(f"{name}/.ATTRIBUTES/VARIABLE_VALUE"), array)


def test_every_way_to_name_a_model(folder):
    for path in (folder, str(folder), folder / "model.yaml"):
        for checkpoint in (
            None,
            folder,
            *(folder / n for n in ("checkpoint", "checkpoint.index", DATA)),
        ):
            assert same_weights(load_model(path, checkpoint), model("1layer_latest"))


@pytest.mark.parametrize(
    "chosen, others",
    [
        ("checkpoint.best_test_loss", ["checkpoint", "checkpoint.stage1.best_test_loss"]),
        ("checkpoint", ["checkpoint.epoch_5", "checkpoint.stage1.best_test_loss"]),
        ("checkpoint.epoch_10", ["checkpoint.epoch_9"]),
        ("anything", []),
    ],
)
def test_a_fits_folder_gives_its_best_checkpoint_or_else_its_latest(tmp_path, chosen, others):
    seed = tmp_path / "seed" / "1"
    copy_checkpoint("training_checkpoint", seed / "checkpoints" / chosen)
    for name in others:
        copy_checkpoint("fs", seed / "checkpoints" / name)
    shutil.copy(CASES / "training_checkpoint" / "model.yaml", seed)
    assert same_weights(load_model(seed), model("training_checkpoint"))
    with pytest.raises(FileNotFoundError, match=r"Did you mean .*seed/1"):
        load_model(tmp_path)


def test_a_converted_model_beside_its_source_gets_its_own_checkpoint(tmp_path):
    copy_case("2layer_latest", tmp_path)
    shutil.copy(CASES / "reduced" / "model.yaml", tmp_path / "model-small.yaml")
    copy_checkpoint("reduced", tmp_path / "checkpoint-small")
    assert same_weights(load_model(tmp_path / "model-small.yaml"), model("reduced"))
    assert same_weights(load_model(tmp_path), model("2layer_latest"))


def test_missing_and_ambiguous_files(folder):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        load_model(folder / "nothing")
    with pytest.raises(FileNotFoundError, match=r"other\.index does not exist"):
        load_model(folder, folder / "other")
    (folder / DATA).unlink()
    with pytest.raises(FileNotFoundError, match=f"{DATA} is missing"):
        load_model(folder)
    (folder / "checkpoint.index").unlink()
    with pytest.raises(FileNotFoundError, match="holds no checkpoint"):
        load_model(folder)
    copy_checkpoint("fs", folder / "one"), copy_checkpoint("fs", folder / "two")
    with pytest.raises(ModelError, match="several checkpoints: one, two"):
        load_model(folder)


def test_yes_is_a_flag_where_one_is_expected(folder):
    replace_text(folder / "model.yaml", "norm_out: true", "norm_out: yes")
    assert dict(load_model(folder).instructions) == dict(model("1layer_latest").instructions)


def test_nobelium_is_not_false(folder):
    replace_text(folder / "model.yaml", "Li: 1", "No: 1")
    embedding = next(
        i for i in read_model_yaml(folder / "model.yaml").instructions if i.name == "Z"
    )
    assert embedding.element_map == {"Al": 0, "No": 1, "O": 2}


def test_the_checkpoints_dtype_wins(tmp_path):
    replace_text(copy_case("float32", tmp_path) / "model.yaml", "float32", "float64")
    assert load_model(tmp_path).dtype == "float32"


def test_the_checkpoints_cutoff_wins_with_a_warning(tmp_path):
    edit_instructions(copy_case("fs", tmp_path), lambda i: i["RadialBasis"].update(rcut=3.0))
    with pytest.warns(UserWarning, match="rcut 3 Å in model.yaml"):
        calc = TPCalculator(tmp_path)
    assert_reproduces(calc, "fs", 1e-6)


def test_a_published_model_yaml_is_understood():
    path = borrowed("public-files/tutorial/finetuned_foundation_model.yaml")
    assert Model(read_model_yaml(path).instructions).cutoff > 4


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(60)
)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("n_rad_max:", "n_rad_mx:", r"line \d+: instruction 'R' .*Did you mean 'n_rad_max'"),
        ("norm_out:", "normout:", "unknown key 'normout'. Did you mean 'norm_out'"),
        ("initial_value:", "init_value:", "Did you mean 'initial_value'"),
        ("compute.FCRight2Left", "compute.FCRightToLeft", "Did you mean 'FCRight2Left'"),
        (
            "tensorpotential.instructions.compute.BondLength",
            "os.system",
            "unknown class 'os.system'",
        ),
        ("compute.BondLength", "compute.RandomProjectedBasisFeatures", "Features .* not supported"),
        ("__cls__:", "__class__:", "has no key '__cls__'"),
        ("\ninstructions:", "\ninstrutions:", "'metadata' has no key '__cls__'"),
        ("    nfunc: 8\n", "", "the key 'nfunc' is missing"),
        ("nfunc: 8", "nfunc: eight", "'nfunc' cannot be 'eight'"),
        ("nfunc: 8", "nfunc: true", "'nfunc' cannot be True"),
        ("nfunc: 8", "nfunc: 8\n    nfunc: 9", "'nfunc' is given twice"),
        ("nfunc: 8", "nfunc: 1000000000", "less than or equal to 4096"),
        ("nfunc: 8", "nfunc: 9", "'R/layers/0/w' has the shape"),
        ("rcut: 6.0", "rcut: .nan", "'rcut' cannot be nan"),
        ("basis_type: Cheb", "basis_type: cheb", "'Cheb', 'SBessel'"),
        ("sum_neighbors: true", "sum_neighbors: false", "'sum_neighbors' cannot be False"),
        ("Li: 1", "Li: 5", "the indices must be 0, 1, 2"),
        ("Li: 1", "Lx: 1", "'Lx' is not a chemical element"),
        ("Li: 1", "Na: 1", "its elements are"),
        ("      name: RadialBasis", "      name: RadialBase", "Did you mean 'RadialBasis'"),
        ("      name: RadialBasis", "      name: Z", "'Z' is of the kind 'chemical embedding'"),
        ("    nfunc: 8", "\tnfunc: 8", r"line \d+: .*indent with spaces"),
        (
            "nfunc: 8",
            "nfunc: !!python/object/apply:os.getpid []",
            "could not determine a constructor",
        ),
        pytest.param(
            "metadata:", ALIAS_BOMB + "metadata:", "far more than any model", id="aliases"
        ),
        pytest.param("nfunc: 8", "nfunc: " + "[" * 900 + "]" * 900, "too deeply", id="nesting"),
        pytest.param("nfunc: 8", "nfunc: " + "[" * 500_000, "too deeply|nesting depth", id="abyss"),
        pytest.param("nfunc: 8", "#" * 3_000_000, "larger than 2 MiB", id="size"),
    ],
)
def test_mistakes_in_model_yaml(folder, old, new, message):
    replace_text(folder / "model.yaml", old, new)
    with pytest.raises(ModelError, match=message) as error:
        load_model(folder)
    assert str(folder / "model.yaml") in str(error.value)


@pytest.mark.parametrize(
    "content", [b"", b"words", b"[]", b"\x00\xff\xfe", b"a: 1", b"metadata: 1"]
)
def test_other_files_in_place_of_model_yaml(folder, content):
    (folder / "model.yaml").write_bytes(content)
    with pytest.raises(ModelError, match=r"model\.yaml: "):
        load_model(folder)


def test_an_option_whose_weights_would_be_ignored_is_refused(folder):
    edit_instructions(folder, lambda i: i["AA"].update(n_out=4))
    with pytest.raises(ModelError, match="'n_out' had weights of its own"):
        load_model(folder)


@pytest.mark.parametrize(
    "description, checkpoint, message",
    [
        ("converted", "legacy_list", "old list form"),
        ("legacy_list", "converted", "old list form"),
        ("reduced", "2layer_latest", "its elements are"),
        ("2layer_latest", "1layer_latest", "is missing"),
    ],
)
def test_a_checkpoint_of_another_model(description, checkpoint, message):
    with pytest.raises(ModelError, match=f"does not fit .*{message}"):
        load_model(CASES / description, CASES / checkpoint)


def test_weights_that_no_instruction_uses(folder):
    edit_instructions(folder, lambda i: i.pop("TrainableShiftTarget"))
    with pytest.raises(ModelError, match="no instruction uses its weight 'TrainableShiftTarget/"):
        load_model(folder)


@pytest.mark.parametrize("name", ["checkpoint.index", DATA])
def test_a_damaged_checkpoint_is_called_so(tmp_path, name):
    path = copy_case("linear", tmp_path) / name
    sound = path.read_bytes()
    for content in (b"", sound[:-1], sound[:99] + bytes([sound[99] ^ 1]) + sound[100:]):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"{name}: the checkpoint is truncated or corrupt"):
            load_model(tmp_path)


def test_weights_of_a_diverged_fit():
    weights = dict(model("fs").weights)
    weights["R/crad"] = weights["R/crad"] * np.nan
    with pytest.raises(ModelError, match="'R/crad' holds NaN"):
        Model(model("fs").instructions, weights)
