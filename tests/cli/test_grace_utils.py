"""grace_utils: the files that each subcommand writes, and the mistakes that it refuses."""

import re
import shutil
from pathlib import Path

import pytest
import yaml
from support import (
    CASES,
    ROOT,
    assert_reproduces,
    borrowed,
    bound,
    contents,
    copy_case,
    model,
    run_python,
)

from tensorpotential import load_model
from tensorpotential.calculator import TPCalculator
from tensorpotential.cli.grace_utils import main
from tensorpotential.model.formats.checkpoint import read_counters
from tensorpotential.model.formats.tensor_bundle import TensorBundle

AWKWARD = Path("my.yaml fit.index")  # a folder


def succeeds(*arguments):
    assert main(list(map(str, arguments))) == 0


def test_update_model(here, capsys):
    copy_case("legacy_list", AWKWARD)
    before = contents(AWKWARD)
    succeeds("-p", AWKWARD / "model.yaml", "-c", AWKWARD / "checkpoint.index", "update_model")
    assert before.items() < contents(AWKWARD).items()
    new = AWKWARD / "model-converted.yaml"
    assert "instructions" in yaml.safe_load(new.read_text())
    for checkpoint in (AWKWARD / "checkpoint-converted", None):
        assert_reproduces(TPCalculator(new, checkpoint=checkpoint), "legacy_list", 1e-6)
    before = contents(here)
    succeeds("-p", new, "update_model")
    assert "already in the new format" in capsys.readouterr().err and contents(here) == before


def test_reduce_elements_of_a_fit(here):
    fit = copy_case("2layer_latest", here / "seed" / "1")
    (fit / "checkpoints").mkdir()
    for path in fit.glob("checkpoint.*"):
        path.rename(
            fit / "checkpoints" / path.name.replace("checkpoint", "checkpoint.best_test_loss")
        )
    succeeds("-p", fit, "-os", "OAl", "reduce_elements", "-e", "O", "Al")
    assert (fit / "checkpoints" / "checkpoint.best_test_loss-OAl.index").exists()
    assert load_model(fit / "model-OAl.yaml").elements == ("O", "Al")
    assert_reproduces(TPCalculator(fit / "model-OAl.yaml"), "reduced", 1e-6)
    assert load_model(fit).elements == model("2layer_latest").elements


def test_cast_model(here):
    copy_case("fs", here)
    succeeds(
        "-p",
        "model.yaml",
        "-c",
        "checkpoint",
        "-os=-32",
        "cast_model",
        "-curr",
        "fp64",
        "-to",
        "fp32",
    )
    assert "param_dtype: float32" in Path("model-32.yaml").read_text()
    assert load_model("model-32.yaml").dtype == "float32"


def test_a_converted_checkpoint_does_not_hide_its_source(here):
    for path in copy_case("fs", here).glob("checkpoint.*"):
        path.rename(path.name.replace("checkpoint", "best"))
    succeeds("-p", ".", "reduce_elements", "-e", "Nb")
    assert [len(load_model(path).elements) for path in (".", "model-converted.yaml")] == [3, 1]


@pytest.mark.framework
def test_cast_model_param(here, monkeypatch):
    monkeypatch.chdir(copy_case("linear", here / "a [mödel] *" / "fit").parent)
    succeeds("-p", "fit", "cast_model_param", "-curr", "fp64", "-to", "fp32")
    for path in ("fit/casted-converted", "casted_model"):
        assert load_model(path).dtype == "float32"
        assert_reproduces(TPCalculator(path), "linear", 2e-4)
    succeeds("-p", "casted_model", "cast_model", "-curr", "fp32", "-to", "fp64")
    assert load_model("casted_model-converted").dtype == "float64"


@pytest.mark.parametrize("case", ["training_checkpoint", "legacy_list"])
def test_resave_checkpoint(here, case):
    copy_case(case, here)
    succeeds("-p", "model.yaml", "-c", "checkpoint", "resave_checkpoint")
    prefix = Path("checkpoint-converted")
    assert read_counters(prefix) == {"step": 0, "epoch": 0}
    assert not any("optimizer" in key for key in TensorBundle(prefix).keys())
    assert_reproduces(TPCalculator(".", checkpoint=prefix), case, bound(case, tables=True))


def test_exports_without_tensorflow(here):
    succeeds("-p", CASES / "fs", "export", "-sf")
    succeeds("-p", "saved_model.yaml", "export", "-sf", "-n", "again.yml")
    succeeds("-p", "again.yml", "export", "--format", "native", "-n", "new folder/a")
    succeeds("-p", CASES / "fs", "export", "-n", "exact.grace", "--exact")
    for path in ("again.yml", "new folder/a.grace"):
        assert_reproduces(TPCalculator(path), "fs", 1e-6)
    assert_reproduces(TPCalculator("exact.grace", exact=True), "fs", 1e-9)
    succeeds("-p", "again.yml", "reduce_elements", "-e", "Ta")
    succeeds("-p", CASES / "fs", "export", "-n", "Ta.grace", "-e", "Ta")
    for path in ("again-converted.yml", "Ta.grace"):
        assert TPCalculator(path).element_map == {"Ta": 0}


def test_summary(here, capsys):
    shutil.copyfile(CASES / "fs" / "model.yaml", "model.yaml")
    texts = []
    for level in "012":
        succeeds("-p", "model.yaml", "summary", "-v", level)
        texts.append(capsys.readouterr().out)
    assert "Total Trainable Params: 1299" in texts[0] and "R/crad_no_decay" in texts[0]
    assert re.search(r"E +FunctionReduceN +1 x 4 per atom +948 +\d+\n", texts[0])
    assert ["n_rad_max = 6" in text for text in texts] == [False, True, True]
    assert ["parity" in text.replace("keep_parity", "") for text in texts] == [False, False, True]
    for path in ("fs/FS_model.yaml", "../formats/two_layers.v1.grace"):
        succeeds("-p", CASES / path, "summary")
        assert "Elements: " in capsys.readouterr().out


@pytest.mark.parametrize(
    "command, message",
    [
        ("-p alone/model.yaml export", "holds no checkpoint.*-c"),
        ("-p fit -c fit/other export", r"other\.index does not exist"),
        ("-p nowhere.yaml summary", "does not exist"),
        ("-p fit reduce_elements -e Al Xe", "no element 'Xe'. It has Al, Li, O"),
        ("-p fit reduce_elements -e Al Al", "each once"),
        ("-p fit export -sf", "FS format cannot express"),
        ("-p fit cast_model -curr fp32 -to fp64", "is in float64. Use -curr fp64"),
        ("-p fit --param_dtype float32 export", "is in float64"),
        ("-p fit -os ../x resave_checkpoint", "cannot hold a /"),
        ("-p fit export -n fit", "would replace the input"),
        ("-p fit export -n .", "would replace the input"),
        ("-p fs export -sf -n fs/model.yaml", "would replace the input"),
        ("-p fs export -sf -n alone/model.yaml", "exists and is not an FS file"),
        ("-p fs export -n alone/model.yaml/a.grace", r"a\.grace: "),
        ("-p fs export -sf -n fs/", "names a folder"),
        ("-p fs cast_model_param -curr fp64 -to fp32", "casted_model exists"),
        ("-p a.grace export", "is a runtime file"),
        ("-p opaque export -n b.grace", r"Put its own model\.yaml"),
        ("-p fit export_kokkos -o a.npz", "--format native"),
    ],
)
def test_mistakes_give_one_line_and_harm_nothing(here, capsys, command, message):
    copy_case("2layer_latest", here / "fit"), copy_case("fs", here / "fs")
    Path("alone").mkdir(), Path("casted_model").write_text("notes")
    shutil.copyfile("fs/model.yaml", "alone/model.yaml")
    shutil.copyfile(ROOT / "tests/formats/pair_cutoffs.v1.grace", "a.grace")
    shutil.copytree(CASES / "saved_model/saved_model", "opaque")
    before = contents(here)
    assert main(command.split()) == 1
    assert re.match(f"error: .*{message}", capsys.readouterr().err.splitlines()[-1])
    assert contents(here) == before


@pytest.mark.framework
def test_an_interrupted_export_leaves_nothing(here, monkeypatch):
    def interrupted(model, folder, *options):
        folder.mkdir()
        (folder / "saved_model.pb").write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr("tensorpotential.export.saved_model.write_saved_model", interrupted)
    assert main(["-p", str(CASES / "fs"), "export"]) == 130
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    "arguments, unneeded",
    [
        (["--help"], "numpy"),
        (["-p", CASES / "2layer_latest", "export", "-n", "a.grace"], "tensorflow|ase|scipy"),
    ],
)
def test_the_script_imports_only_what_it_needs(here, arguments, unneeded):
    done = run_python("-X", "importtime", ROOT / "bin" / "grace_utils", *arguments)
    assert done.returncode == 0 and not re.search(rf"\| +({unneeded})\n", done.stderr)


@pytest.mark.framework
def test_a_users_script_runs_unchanged(here):
    script = borrowed("clients/grace_utils_0.5.py")

    def run(command):
        done = run_python(script, *command.split())
        assert done.returncode == 0, done.stderr
        return done.stderr

    copy_case("legacy_list", here), copy_case("3layer", here / "3"), copy_case("fs", here / "fs")
    run("-p model.yaml -c checkpoint update_model")
    element = model("legacy_list").elements[1]
    run(f"-p model-converted.yaml -c checkpoint-converted -os one reduce_elements -e {element}")
    assert load_model("model-converted-one.yaml").elements == (element,)
    assert "Total Trainable Params" in run("-p model.yaml summary -v 2")
    run("-p fs/model.yaml -c fs/checkpoint export -sf")
    run("-p fs/model.yaml -c fs/checkpoint export")
    for path in ("saved_model", "saved_model.yaml"):
        assert_reproduces(TPCalculator(path), "fs", 1e-6)
    run("-p 3/model.yaml -c 3/checkpoint cast_model -curr fp64 -to fp32")
    cast, expected = load_model("3", "3/checkpoint-converted"), model("3layer").cast("float32")
    assert dict(cast.instructions) == dict(expected.instructions) and cast.dtype == "float32"
    assert all((x == expected.weights[name]).all() for name, x in cast.weights.items())
