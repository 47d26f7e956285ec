"""A model's record of shortest distances survives whatever a script does with the model."""

import copy
import pickle

import pytest
from support import converted_here, model

from tensorpotential import Model, TensorPotential, TPModel, load_model, save_runtime_file
from tensorpotential.export.writing import save_with_checkpoint
from tensorpotential.instructions import load_instructions, save_instructions_dict
from tensorpotential.instructions.fit_record import FitRecord, InstructionDict, recorded
from tensorpotential.model.formats.onnx_file import read_onnx_file
from tensorpotential.model.formats.runtime_file import read_runtime_file
from tensorpotential.utils import convert_model_reduce_elements

SEEN = {("Mo", "Mo"): 2.1, ("Mo", "Nb"): 2.3}


@pytest.fixture
def fitted():
    return Model(
        InstructionDict(model("linear").instructions, FitRecord(SEEN)), model("linear").weights
    )


@pytest.fixture
def instructions(here, fitted):
    save_with_checkpoint(fitted, fitted, here / "model.yaml", here / "checkpoint")
    return load_instructions("model.yaml")


@pytest.fixture
def potential(instructions):
    potential = TensorPotential(instructions)
    potential.load_checkpoint("checkpoint")
    return potential


def copies(original):
    return [copy.copy(original), copy.deepcopy(original), pickle.loads(pickle.dumps(original))]


def test_in_a_model(fitted):
    for other in [*copies(fitted), fitted.cast("float32"), fitted.with_weights({})]:
        assert other.shortest_distances == SEEN
    assert fitted.reduce_elements(["Nb", "Mo"]).shortest_distances == SEEN
    assert fitted.reduce_elements(["Mo"]).shortest_distances == {("Mo", "Mo"): 2.1}
    assert fitted.reduce_elements(["Nb"]).shortest_distances == {}  # known: no pair was seen


def test_in_the_instructions(instructions):
    for other in [instructions, *copies(instructions), instructions.copy(), instructions | {}]:
        save_instructions_dict("again.yaml", other, "float32")
        assert recorded(load_instructions("again.yaml")) == FitRecord(SEEN)


def test_in_a_tpmodel(potential):
    for holder in [*copies(potential.model), potential.model]:
        holder.build("float32")
        assert holder.snapshot().shortest_distances == SEEN


def test_with_the_weights_that_were_loaded_for_plain_instructions(potential, instructions):
    for plain in (dict(instructions), list(instructions.values())):
        assert TPModel(plain).snapshot().shortest_distances == SEEN


def test_when_instructions_are_assigned(potential, instructions):
    holder = potential.model
    holder.instructions = dict(instructions)
    assert holder.snapshot().shortest_distances == SEEN
    for record in ({("Nb", "Nb"): 2.5}, {}):
        holder.instructions = InstructionDict(instructions, FitRecord(record))
        assert holder.snapshot().shortest_distances == record


def test_in_the_files_that_a_script_writes(potential, instructions):
    save_instructions_dict("new/model.yaml", instructions)
    potential.save_checkpoint(checkpoint_name="new/checkpoint")
    convert_model_reduce_elements(
        ["Nb", "Mo"], "new", "new/checkpoint", "a/model.yaml", "a/weights"
    )
    assert load_model("new").shortest_distances == load_model("a").shortest_distances == SEEN


def test_in_a_runtime_file(potential, here):
    save_runtime_file(potential.model.snapshot(), here / "a.grace")
    assert read_runtime_file(here / "a.grace").shortest_distances == SEEN


@pytest.mark.framework
def test_in_the_views_of_tensorflow_and_its_exports(potential, here):
    views = potential.model.instructions
    assert TPModel(views).snapshot().shortest_distances == SEEN
    save_instructions_dict("views.yaml", views)
    assert recorded(load_instructions("views.yaml")) == FitRecord(SEEN)
    potential.save_model(exact_path="export", jit_compile=False)
    assert load_model("export").shortest_distances == SEEN
    onnx = converted_here(potential.model.snapshot(), here / "a.onnx")
    assert read_onnx_file(onnx).shortest_distances == SEEN
