"""The classes and functions that users' scripts import."""

import copy
import gc
import json
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from support import (
    CASES,
    assert_close,
    assert_honours_the_signature,
    assert_reproduces,
    calculator,
    copy_case,
    model,
    results,
    signature_inputs,
    structures,
)

from tensorpotential import Model, TensorPotential, TPModel, constants, load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.instructions import BondLength, InstructionManager, TrainableShiftTarget
from tensorpotential.instructions.base import load_instructions, save_instructions_dict
from tensorpotential.potentials import get_preset
from tensorpotential.tpmodel import ExtractBasisFunctions
from tensorpotential.utils import convert_model_reduce_elements, load_metrics


def loaded(case, **options):
    tp = TensorPotential(load_instructions(CASES / case / "model.yaml"), **options)
    tp.load_checkpoint(checkpoint_name=str(CASES / case / "checkpoint"), expect_partial=True)
    return tp


@pytest.mark.parametrize(
    "case, kind", [("legacy_list", list), ("flat_dict", dict), ("float32", dict)]
)
def test_loading_and_saving(here, case, kind):
    instructions = load_instructions(CASES / case / "model.yaml")
    assert isinstance(instructions, kind)
    tp = loaded(case, seed=3)
    tp.epoch = 5
    tp.save_checkpoint()
    again = TensorPotential(instructions, seed=3)
    again.load_checkpoint()
    assert again.epoch == 5 and Path("seed/3/checkpoints/checkpoint.index").exists()
    assert_reproduces(TPCalculator(again.model), case, 2e-4 if case == "float32" else 1e-6)
    save_instructions_dict("model.yaml", instructions)
    assert load_model("model.yaml", "seed/3").dtype == model(case).dtype
    assert f"param_dtype: {model(case).dtype}" in Path("model.yaml").read_text()


def test_a_missing_or_foreign_checkpoint(here, caplog):
    tp = TensorPotential(load_instructions(CASES / "fs" / "model.yaml"))
    with pytest.raises(ValueError, match=r"checkpoint\.best\.index does not exist"):
        tp.load_checkpoint(suffix=".best")
    with pytest.raises(ModelError, match="does not fit the model"):
        tp.load_checkpoint(CASES / "linear" / "checkpoint", expect_partial=True, raise_errors=False)
    tp.load_checkpoint(raise_errors=False)
    TPCalculator(tp.model)
    assert "weights are random" in caplog.text


def small_potential():
    return TensorPotential(get_preset("LINEAR")({"Al": 0}, max_order=1))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda tp: TPModel([BondLength()], compute_fuction=None), "mean 'compute_function'"),
        (lambda tp: TensorPotential([BondLength()], stratgy=None), "mean 'strategy'"),
        (lambda tp: tp.model.build(parm_dtype="float32"), "mean 'param_dtype'"),
        (lambda tp: tp.model.decorate_compute_function(jit_compil=False), "mean 'jit_compile'"),
        (lambda tp: tp.model.save_model("m", jit=False), "TPModel.save_model has no keyword 'jit'"),
        (lambda tp: tp.model.summary(verbos=2), "mean 'verbose'"),
        (lambda tp: tp.load_checkpoint(checkpoint="c"), "mean 'checkpoint_name'"),
        (lambda tp: tp.save_model(exactpath="m"), "mean 'exact_path'"),
        (lambda tp: tp.model.build("float32", float_dtype="float64"), "float32 and as float64"),
        (lambda tp: tp.model.save_model("m", True, "float32"), "inputs in float64"),
        (lambda tp: tp.model.save_model("m", gmm_uq_model=object()), "leave out gmm_uq_model"),
        (lambda tp: tp.save_checkpoint(is_mid_epoch=True), "within an epoch"),
        (lambda tp: TPModel([BondLength()], aux_compute={"a": 1}), "aux_compute is not supported"),
    ],
)
def test_a_keyword_that_is_misspelt_or_cannot_take_effect_is_refused(here, call, message):
    with pytest.raises(OptionError, match=message):
        call(small_potential())
    assert not any(here.iterdir())


def test_the_keywords_of_upstream_grace_are_accepted(here, caplog):
    instructions = get_preset("LINEAR")({"Al": 0}, max_order=1)
    tp = TPModel(instructions, train_function=None, aux_compute=None, name="mine")
    tp.build(dtype="float32", input_signature_float_dtype="float64", jit_compile=True)
    tp.decorate_compute_function(float_dtype="float64")
    assert "float32" in tp.summary(0, separator="=", separator_length=50)
    small_potential().save_checkpoint(is_mid_epoch=False)
    assert tp.snapshot().dtype == "float32" and not caplog.text


@pytest.mark.parametrize(
    "call",
    [
        lambda tp: tp.build("float64", jit_compile=False),
        lambda tp: tp.build("float64", "float64", False),
        lambda tp: tp.decorate_compute_function("float64", False),
    ],
)
@pytest.mark.framework
def test_jit_compile_takes_effect(monkeypatch, call):
    from tensorpotential.execution.tf import graph

    monkeypatch.setattr(graph, "compiled", lambda function, jit: lambda data: {"compiled": jit})
    holder, inputs = loaded("linear").model, signature_inputs(model("linear"), Atoms())
    assert holder.compute(inputs) == {"compiled": True}
    call(holder)
    assert holder.compute(inputs) == {"compiled": False}


@pytest.mark.framework
def test_build_casts_the_weights_that_are_there():
    plain = load_instructions(CASES / "fs" / "model.yaml")
    tp = TensorPotential(plain)
    tp.load_checkpoint(CASES / "fs" / "checkpoint")
    for holder in (TPModel(plain), TPModel(tp.model.instructions), tp.model):
        holder.build("float32")
        assert holder.snapshot().dtype == "float32"
        assert_reproduces(TPCalculator(holder), "fs", 2e-4)


@pytest.mark.parametrize("case, name", [("fs", "R"), ("fs", "Z"), ("lora", "Z")])
@pytest.mark.framework
def test_a_replaced_instruction_says_that_its_weights_are_random(caplog, case, name):
    plain = load_instructions(CASES / case / "model.yaml")
    tp = TensorPotential(plain)
    tp.load_checkpoint(CASES / case / "checkpoint")
    TPCalculator(TPModel(plain))
    assert not caplog.text
    new = plain[name].model_copy(update={"is_trainable": False} if name == "Z" else {})
    for others in (plain, tp.model.instructions):
        caplog.clear()
        TPCalculator(TPModel({**others, name: new}))
        assert f"has given weights to {name!r}, so those are random" in caplog.text

    caplog.clear()
    again = TensorPotential({**plain, name: new})
    again.model.summary()
    again.load_checkpoint(CASES / case / "checkpoint")
    assert_reproduces(TPCalculator(again.model), case, 1e-6)
    assert not caplog.text


@pytest.mark.framework
def test_an_added_instruction_says_so_unless_the_script_sets_its_weights(caplog):
    shift = TrainableShiftTarget(name="shift", target="atomic_energy", number_of_atom_types=3)
    told, untold = loaded("fs").model, loaded("fs").model
    for holder in (told, untold):
        holder.instructions = {**holder.instructions, "shift": shift}
    untold.instructions["shift"].at_shifts.assign([[1.0], [2.0], [3.0]])
    untold.snapshot()
    assert not caplog.text
    told.snapshot()
    assert "has given weights to 'shift'" in caplog.text


def test_assigned_instructions_bring_the_weights_that_were_loaded_for_them():
    plain = load_instructions(CASES / "fs" / "model.yaml")
    TensorPotential(plain).load_checkpoint(CASES / "fs" / "checkpoint")
    other = TPModel(load_instructions(CASES / "fs" / "model.yaml"))
    other.summary()
    other.instructions = plain
    assert_reproduces(TPCalculator(other), "fs", 1e-6)


def test_constants_name_the_inputs_and_outputs():
    atoms = structures("fs")["bulk"]
    outputs = [constants.PREDICT_ATOMIC_ENERGY, constants.PREDICT_TOTAL_ENERGY]
    outputs += [constants.PREDICT_FORCES, constants.PREDICT_VIRIAL]
    found = results(TPCalculator(model("fs"), extra_properties=outputs), atoms)
    assert_close(found[constants.PREDICT_FORCES], found["forces"], 0)
    assert_close(found[constants.PREDICT_ATOMIC_ENERGY].ravel(), found["energies"], 0)
    assert signature_inputs(model("fs"), atoms).keys() <= set(map(str, vars(constants).values()))


@pytest.mark.framework
def test_the_dtype_of_both_releases_and_of_the_checkpoint():
    import tensorflow as tf

    preset = get_preset("FS")(element_map={"Al": 0}).get_instructions()
    for options in ({"param_dtype": tf.float32}, {"float_dtype": tf.float32, "fit_config": {}}):
        assert TensorPotential(preset, **options).model.trainable_variables[0].dtype == tf.float32
    assert loaded("fs", param_dtype=tf.float32).model.snapshot().dtype == "float64"
    with pytest.raises(OptionError, match="Did you mean 'param_dtype'"):
        TensorPotential(preset, parm_dtype=tf.float32)


@pytest.mark.framework
def test_a_calculator_follows_its_model():
    atoms, tp = (
        structures("fs")["bulk"],
        TensorPotential(load_instructions(CASES / "fs/model.yaml")),
    )
    calc, variables = TPCalculator(model=tp.model), tp.model.trainable_variables
    right = calculator("fs").get_potential_energy(atoms)
    assert calc.get_potential_energy(atoms) != pytest.approx(right)
    tp.load_checkpoint(CASES / "fs" / "checkpoint")
    assert calc.get_potential_energy(atoms) == pytest.approx(right)
    copies = [pickle.loads(pickle.dumps(calc)), copy.deepcopy(calc)]

    (crad,) = (v for v in variables if "crad" in v.name)
    assert np.array_equal(crad, model("fs").weights["R/crad"]) and crad.shape == [6, 6, 8]
    crad.assign(0 * crad)
    assert calc.get_potential_energy(atoms) == 0
    assert [c.get_potential_energy(atoms) for c in copies] == pytest.approx([right] * 2)


@pytest.mark.framework
def test_weights_travel_with_the_instructions():
    plain = load_instructions(CASES / "legacy_list" / "model.yaml")
    tp = TensorPotential(plain)
    tp.load_checkpoint(CASES / "legacy_list" / "checkpoint")
    others = [TPModel(plain), TPModel(tp.model.instructions)]
    assert (
        tp.model.instructions[2].name == plain[2].name
        and tp.model.instructions[2].rcut == plain[2].rcut
    )
    with pytest.raises(AttributeError, match="is a setting"):
        tp.model.instructions[2].rcut = 3.0
    tp.model.instructions = {item.name: item for item in plain}
    for holder in (tp.model, *others):
        assert_reproduces(TPCalculator(holder), "legacy_list", 1e-6)


def test_loaded_weights_stay_out_of_copies_and_end_with_their_instructions(caplog):
    plain = load_instructions(CASES / "fs" / "model.yaml")
    size, tp = len(pickle.dumps(plain)), TensorPotential(plain)
    tp.load_checkpoint(CASES / "fs" / "checkpoint")
    assert len(pickle.dumps(plain)) == size
    for copied in (copy.deepcopy(plain), {name: copy.copy(x) for name, x in plain.items()}):
        caplog.clear()
        TPModel(copied).snapshot()
        assert "weights are random" in caplog.text

    weights = weakref.ref(tp.model.snapshot())
    gc.disable()  # so that a cycle of references would show
    try:
        del tp
        assert_reproduces(TPCalculator(TPModel(plain).snapshot()), "fs", 1e-6)
        del plain
        assert weights() is None
    finally:
        gc.enable()


def test_a_pickle_holds_only_the_current_weights():
    holder = loaded("fs").model
    holder.build("float32")
    assert model("fs").weights["R/crad"].tobytes() not in pickle.dumps(holder)


@pytest.mark.framework
def test_two_models_share_no_variables():
    first = loaded("fs").model
    second, third = TPModel(first.instructions), loaded("fs").model
    third.instructions = first.instructions
    for variable in [*second.trainable_variables, *third.trainable_variables]:
        variable.assign(0 * variable)
    assert_reproduces(TPCalculator(first), "fs", 1e-6)
    assert not second.snapshot().weights["R/crad"].any()


@pytest.mark.framework
def test_compute():
    holder = loaded("linear").model
    holder.decorate_compute_function(jit_compile=False)
    assert_honours_the_signature(holder.compute, "linear", ["bulk", "atom"], [(1, 3, 52.0)])


@pytest.mark.parametrize(
    "backend", ["native", "numpy", pytest.param("tensorflow", marks=pytest.mark.framework)]
)
def test_descriptors_are_the_traced_inputs_of_the_reductions(backend):
    case = "2layer_latest"
    trace, atoms = np.load(CASES / case / "trace.npz"), structures(case)["cluster"]
    components = json.loads((CASES / case / "components.json").read_text())
    tp = loaded(
        case, model_compute_function=ExtractBasisFunctions(extract_2L_basis=True), eager_mode=True
    )
    names = ["1L_basis", "2L_basis"]
    calc = TPCalculator(
        tp.model, extra_properties=names, truncate_extras_by_natoms=True, backend=backend
    )
    found = results(calc, atoms)
    if backend == "tensorflow":
        raw = tp.model.compute(signature_inputs(model(case), atoms))
        assert_close(raw["2L_basis"].numpy(), found["2L_basis"], 1e-9)
    for name, reduction in zip(names, ["I_out_0", "I_out_1"], strict=True):
        parts = [
            trace[f"output/{x}"][:, :, [(l, p) == (0, 1) for l, _, p, _ in components[x]]]
            for x in model(case).instructions[reduction].instructions
        ]
        assert_close(found[name], np.hstack([x.reshape(len(atoms), -1) for x in parts]), 1e-6)


def test_descriptors_that_a_model_lacks():
    with pytest.raises(OptionError, match="has no 2L_basis"):
        TPCalculator(model("1layer_latest"), extra_properties=["2L_basis"])
    tp = loaded("1layer_latest", model_compute_function=ExtractBasisFunctions("rh"))
    with pytest.raises(OptionError, match="Did you mean 'rho'"):
        TPCalculator(tp.model, extra_properties=["1L_basis"])


def test_an_ensemble_of_other_architectures_and_element_orders():
    atoms = structures("reduced")["bulk"]
    linear = Model(get_preset("LINEAR")(element_map={"Al": 0, "Fe": 1, "O": 2}, max_order=2))
    members = [loaded("2layer_latest").model, CASES / "reduced", linear]
    forces = [TPCalculator(member).get_forces(atoms) for member in members]
    found = results(TPCalculator(members), atoms)
    assert_close(found["forces"], np.mean(forces, axis=0), 1e-12)
    assert_close(found["forces_std"], np.std(forces, axis=0), 1e-12)


@pytest.mark.parametrize("elements", [["O", "Al"], {"Al": 1, "O": 0}])
def test_convert_model_reduce_elements(here, elements):
    copy_case("2layer_latest", here)
    convert_model_reduce_elements(
        elements, "model.yaml", "checkpoint", "new/model.yaml", "new/checkpoint"
    )
    assert load_model("new").elements == ("O", "Al")
    assert_reproduces(TPCalculator("new"), "reduced", 1e-6)
    with pytest.raises(OptionError, match="would replace the input"):
        convert_model_reduce_elements(elements, "model.yaml", "checkpoint", "b.yaml", "checkpoint")


@pytest.mark.parametrize(
    "text",
    [
        '- {"mae/de": 1e-05, "per_group": {"low": {"mae": 2.0}}, "epoch": 0}\n'
        '- {"mae/de": NaN, "epoch": 1}\n',
        "- mae/de: 1e-05\n  per_group:\n    low: {mae: 2.0}\n  epoch: 0\n- epoch: 1\n",
    ],
)
def test_load_metrics(tmp_path, text):
    (tmp_path / "metrics.yaml").write_text(text)
    table = load_metrics(tmp_path / "metrics.yaml")
    assert table.loc[0].to_dict() == {"mae/de": 1e-5, "per_group.low.mae": 2.0, "epoch": 0}
    assert len(table) == 2 and np.isnan(table["mae/de"][1])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_metrics_are_read_in_utf_8_only(tmp_path, encoding):
    (path := tmp_path / "metrics.yaml").write_text('- {"epoch": 3}\n', "utf-8-sig")
    assert load_metrics(path)["epoch"].tolist() == [3]
    path.write_text('- {"epoch": 3}\n', encoding)
    with pytest.raises(OptionError, match=r"metrics\.yaml: .*save it as UTF-8"):
        load_metrics(path)


def test_a_manager_takes_in_only_its_own_instructions():
    with InstructionManager() as manager:
        BondLength()
        load_instructions(CASES / "fs" / "model.yaml"), get_preset("FS")(element_map={"Al": 0})
        with pytest.raises(ModelError, match="two instructions are named 'BondLength'"):
            BondLength()
    BondLength(name="later")
    assert list(manager.get_instructions()) == ["BondLength"]


def test_frozen_weights_outlive_a_change_of_their_instruction():
    potential = TensorPotential(load_instructions(CASES / "lora" / "model.yaml"))
    potential.load_checkpoint(CASES / "lora" / "checkpoint")
    before = potential.model.snapshot()
    frozen = next(
        name for name, item in before.instructions.items() if getattr(item, "lora_config", None)
    )
    config = before.instructions[frozen].lora_config
    changed = before.instructions[frozen].model_copy(
        update={"lora_config": config.model_copy(update={"alpha": 7})}
    )
    potential.model.instructions = {**before.instructions, frozen: changed}
    after = potential.model.snapshot()
    assert after.instructions[frozen].lora_config.alpha == 7
    assert all(np.array_equal(after.weights[name], x) for name, x in before.weights.items())
