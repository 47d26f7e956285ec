"""Models by name: from Python, in the commands, and from a cache that upstream GRACE filled."""

import io
import re
import shlex
import shutil

import numpy as np
import pytest
from support import (
    CASES,
    assert_reproduces,
    borrowed,
    bound,
    contents,
    copy_case,
    model,
    replace_text,
    run_python,
    structures,
)
from support.foundation import (
    EXPORT,
    cached_by_upstream_grace,
    checkpoint_files,
    saved_model_files,
    serving,
)

from tensorpotential import load_model
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.calculator import TPCalculator, foundation_models, grace_fm
from tensorpotential.calculator.foundation_models import (
    MODELS_ALIASES_DICT,
    MODELS_METADATA,
    MODELS_NAME_LIST,
    GRACEModels,
    get_or_download_checkpoint,
    get_or_download_model,
)
from tensorpotential.cli import grace_dashboard, grace_models, grace_utils
from tensorpotential.errors import MinimumDistanceError, ModelError
from tensorpotential.execution import loading as sources
from tensorpotential.execution.predictor import Predictor
from tensorpotential.foundation import published
from tensorpotential.foundation.cache import ORIGIN, cache_folder
from tensorpotential.model import Model
from tensorpotential.model.formats.checkpoint import encode_checkpoint
from tensorpotential.model.locate import locate
from tensorpotential.training.initial.starting_point import StartFlags, find_starting_point
from tensorpotential.training.input.settings import Input

NAME, ALIAS = "GRACE-2L-OMAT-large-ft-AM", "GRACE-2L-OAM-L"
BASE = "https://huggingface.co/AMS-ICAMS-RUB/grace-foundation-models/resolve"

host = pytest.fixture(autouse=True)(serving)


def is_case(found, case):
    weights = model(case).weights
    same = (np.array_equal(found.weights[name], x) for name, x in weights.items())
    return found.weights.keys() == weights.keys() and all(same)


def register(text):
    (cache_folder() / "models_registry.yaml").write_text(text)


@pytest.fixture
def without_tensorflow(monkeypatch):
    """Its start takes seconds, and test_saved_model.py covers what it does with a folder."""
    monkeypatch.setattr(sources, "_agree", lambda *_: True)
    monkeypatch.setattr(Predictor, "_compile", lambda *_: None)


class TestNames:
    def test_they_are_those_of_upstream_grace(self):
        listing = borrowed("reference-files/grace_models_list.txt").read_text()
        rows = [line.split()[:4] for line in listing.splitlines() if line.startswith("GRACE")]
        assert [name for name, *_ in rows] == MODELS_NAME_LIST[:44]
        for name, precision, uq, parallel in rows:
            facts = [MODELS_METADATA[name][key] for key in ("precision", "uq", "parallel")]
            assert facts == [precision, uq == "Y", parallel == "Y"]

    def test_addresses_follow_the_family(self):
        assert (
            MODELS_METADATA["GRACE-FS-OAM"]["url"] == f"{BASE}/kk/models/GRACE-FS-OAM-model.tar.gz"
        )
        twin, deep = MODELS_METADATA[f"{NAME}-fp64"], MODELS_METADATA["GRACE-3L-OMAT-large"]
        assert twin["url"] == f"{BASE}/model-v5-uq-v6/models/{NAME}-fp64-model.tar.gz"
        assert twin["kokkos_url"] == f"{BASE}/kk-v3-uq-v6/kokkos/{NAME}-kokkos.npz"
        assert deep["checkpoint_url"].startswith(f"{BASE}/checkpoint-v4-uq-v6/checkpoints/GRACE-3L")

    def test_aliases_and_attributes(self):
        assert GRACEModels.GRACE_2L_OAM == GRACEModels.GRACE_2L_OAM_28Jan25 == "GRACE-2L-OAM"
        assert GRACEModels.GRACE_2L_MP_r6 == MODELS_ALIASES_DICT["MP_GRACE_2L_r6_11Nov2024"]
        assert MODELS_ALIASES_DICT["GRACE-1L-OMAT-M"] == "GRACE-1L-OMAT-medium-ft-E"
        assert MODELS_ALIASES_DICT["GRACE-2L-SMAX-OMAT-L"] == "GRACE-2L-SMAX-OMAT-large"
        assert set(MODELS_ALIASES_DICT.values()) <= set(MODELS_NAME_LIST)

    @pytest.mark.parametrize("name", ["GRACE-2L-AOM", "checkpoints", "../absent", "", None])
    def test_an_unknown_one_lists_the_others(self, name, here):
        with pytest.raises(ModelError, match=r"The names are GRACE-FS-OAM, .*GRACE-3L-OMAT-large"):
            grace_fm(name)

    def test_a_misspelt_one_in_place_of_a_path_gets_a_suggestion(self):
        with pytest.raises(ModelError, match="Did you mean the foundation model 'GRACE-2L-OAM'"):
            TPCalculator("grace-2l-oam")


class TestGraceFm:
    def test_it_fetches_the_checkpoint_alone_and_runs_natively(self, host, capsys):
        host.offer(NAME, checkpoint_files("omat_2layer_large"))
        calc = grace_fm(model=ALIAS, pad_atoms_number=None, exact=True)
        assert_reproduces(calc, "omat_2layer_large", bound("omat_2layer_large"))
        assert host.requests == [(f"{NAME}-checkpoint.tar.gz", 0)]
        shown = capsys.readouterr().out
        assert str(cache_folder() / "checkpoints" / NAME) in shown
        assert "Model license: Academic Software License" in shown

    def test_its_arguments_reach_the_calculator(self, monkeypatch):
        cached_by_upstream_grace(NAME, "linear")
        atoms = next(atoms for atoms in structures("linear").values() if len(atoms) > 2)
        with pytest.raises(MinimumDistanceError):
            grace_fm(NAME, 0.1, 5, 2, 4.0).get_potential_energy(atoms)
        monkeypatch.setattr(foundation_models, "TPCalculator", lambda _, **options: options)
        for given in ({}, {"enable_uq": True}, {"enable_uq_if_available": True}):
            assert grace_fm(NAME, **given)["enable_uq_if_available"] is bool(given)

    def test_a_cached_model_needs_neither_network_nor_tensorflow(self):
        cached_by_upstream_grace(NAME, "linear")
        script = (
            "import sys; from tensorpotential.calculator import foundation_models as f;"
            f"f.grace_fm({NAME!r}); print(f.FOUNDATION_CHECKPOINTS_CACHE_DIR);"
            "print({'huggingface_hub', 'tensorflow'} & set(sys.modules))"
        )
        done = run_python("-c", script)
        assert done.stdout.splitlines()[-2:] == [str(cache_folder() / "checkpoints"), "set()"]
        assert not done.stderr

    def test_a_damaged_checkpoint_names_its_cure(self, host):
        data = cached_by_upstream_grace(NAME, "linear") / "checkpoint.data-00000-of-00001"
        data.write_bytes(data.read_bytes()[:100])
        with pytest.raises(ModelError, match=f"truncated.*grace_models update --force {NAME}"):
            grace_fm(NAME)
        host.offer(NAME, checkpoint_files("linear"))
        assert grace_models.main(["update", "--force", NAME]) == 0
        assert is_case(load_model(NAME), "linear")

    def test_an_unknown_instruction_leads_to_the_saved_model(
        self, host, without_tensorflow, caplog
    ):
        yaml = cached_by_upstream_grace(NAME, "saved_model") / "model.yaml"
        replace_text(yaml, "compute.BondLength", "compute.OfNextYear")
        host.offer(NAME, saved_model_files(), "url")
        assert grace_fm(NAME).models[0].path == cache_folder() / NAME
        assert "Falling back" in caplog.text and "OfNextYear" in caplog.text


class TestInPlaceOfAPath:
    def test_an_existing_path_wins_except_in_grace_fm(self, here):
        cached_by_upstream_grace(NAME, "linear")
        assert is_case(TPCalculator([ALIAS]).models[0], "linear")
        (here / ALIAS).mkdir()
        with pytest.raises(ModelError, match="hides the foundation model"):
            load_model(ALIAS)
        copy_case("fs", here / ALIAS)
        assert is_case(load_model(ALIAS), "fs")
        assert is_case(grace_fm(ALIAS).models[0], "linear")
        assert is_case(grace_fm(f"./{ALIAS}").models[0], "fs")

    def test_a_stray_folder_of_the_cache_is_no_missing_path(self, here):
        copy_case("linear", cache_folder() / "checkpoints" / "final_model")
        assert is_case(grace_fm("final_model").models[0], "linear")
        with pytest.raises(ModelError, match="final_model does not exist"):
            TPCalculator("final_model")
        copy_case("fs", here / "final_model")
        assert is_case(grace_fm("final_model").models[0], "fs")

    def test_other_weights_count_only_if_they_are_named(self):
        folder = cached_by_upstream_grace(NAME, "reduced")
        for path in (CASES / "linear").glob("checkpoint.*"):
            shutil.copy(path, folder / path.name.replace(".", ".best_test_loss.", 1))
        assert is_case(load_model(NAME), "reduced") and is_case(grace_fm(NAME).models[0], "reduced")
        for load in (load_model, grace_fm):
            with pytest.raises(ModelError, match="does not fit"):
                load(NAME, checkpoint=folder / "checkpoint.best_test_loss")

    def test_grace_utils(self, host, here, capsys):
        host.offer(NAME, checkpoint_files("fs"))
        assert grace_utils.main(["-p", ALIAS, "summary"]) == 0
        assert "Total Trainable Params" in capsys.readouterr().out
        assert grace_utils.main(["-p", ALIAS, "export", "-n", "model.grace"]) == 0
        assert_reproduces(TPCalculator("model.grace"), "fs", bound("fs", tables=True))

    @pytest.mark.parametrize("key", ["finetune_foundation_model", "filename"])
    def test_a_fit_starts_from_the_weights_alone(self, host, key, here):
        host.offer(NAME, checkpoint_files("training_checkpoint"))
        settings = Input.model_validate(
            dict(data={"filename": "x"}, potential={key: ALIAS}, fit={})
        )
        state = find_starting_point(settings, StartFlags(), None).state
        assert is_case(state.model, "training_checkpoint") and not state.slots


@pytest.mark.usefixtures("without_tensorflow")
class TestCacheOfUpstreamGrace:
    def test_a_saved_model_alone_works_offline_and_gains_its_checkpoint_online(self, host, caplog):
        folder = cached_by_upstream_grace(NAME)
        host.offer(NAME, checkpoint_files("saved_model"), faults=[503])
        assert grace_fm(NAME).models[0].path == grace_fm(NAME).models[0].path == folder
        assert len(host.requests) == 1 and "SavedModel alone" in caplog.text

        cached_by_upstream_grace("GRACE-2L-OAM")
        host.offer("GRACE-2L-OAM", checkpoint_files("saved_model"))
        assert is_case(grace_fm("GRACE-2L-OAM").models[0], "saved_model")

    @pytest.mark.parametrize("case", [None, "linear"])
    def test_that_of_0_5_keeps_its_weights_and_warns_once(self, host, case, caplog, monkeypatch):
        folder = cached_by_upstream_grace(NAME, case, with_origin=False)
        monkeypatch.setenv("GRACE_NO_UPDATE_CHECK", "Yes")
        assert locate(NAME).prefix.is_relative_to(folder) and "update" not in caplog.text
        monkeypatch.delenv("GRACE_NO_UPDATE_CHECK")
        grace_fm(NAME)
        found = grace_fm(NAME).models[0]
        assert found.dtype == "float64" if case else found.path == folder
        assert caplog.text.count(f"`grace_models update {NAME}`") == 1
        assert len(host.requests) == (case is None)  # for the architecture

    @pytest.mark.parametrize("is_old", [True, False])
    def test_a_checkpoint_of_another_release_gives_only_the_architecture(self, is_old):
        cached_by_upstream_grace(NAME, with_origin=not is_old)
        folder = cached_by_upstream_grace(NAME, "saved_model", with_origin=is_old)
        other = Model(model("saved_model").instructions, seed=1)
        write_atomically(encode_checkpoint(other, folder / "checkpoint"))
        assert is_case(grace_fm(NAME).models[0], "saved_model")
        assert is_case(load_model(NAME), "saved_model")

    def test_an_old_saved_model_gains_the_architecture_online(self, host):
        folder = cached_by_upstream_grace(NAME, with_origin=False)
        host.offer(NAME, checkpoint_files("saved_model"))
        assert is_case(load_model(NAME), "saved_model") and locate(NAME).path == folder

    def test_a_retired_model_is_a_saved_model(self):
        folder = cached_by_upstream_grace("GRACE-2L-MP-r6")
        assert grace_fm("MP_GRACE_2L_r6_11Nov2024").models[0].path == folder
        with pytest.raises(ModelError, match=r"checkpoint of GRACE-2L-MP-r6 .* no address"):
            get_or_download_checkpoint("GRACE-2L-MP-r6")

    def test_the_folder_of_a_saved_model_finds_its_architecture(self, host):
        host.offer_both(NAME)
        folder = get_or_download_model(ALIAS)
        assert folder == str(cache_folder() / NAME)
        assert is_case(TPCalculator(folder).models[0], "saved_model")


class TestRegistry:
    def test_own_names(self, host, here, without_tensorflow, caplog, capsys):
        host.offer(NAME, checkpoint_files("fs"))
        url = MODELS_METADATA[NAME]["checkpoint_url"].replace("https://huggingface.co", host.url)
        register(
            f"local: {{checkpoint_path: {CASES / 'linear'}, license: CC0, descripton: x}}\n"
            f"remote: {{checkpoint_url: '{url}'}}\n"
            f"both: {{path: {EXPORT}, checkpoint_path: {CASES / 'saved_model'}}}\n"
            f"{NAME}: {{checkpoint_path: {CASES / 'linear'}}}\n"
        )
        assert is_case(grace_fm("local").models[0], "linear") and "CC0" in capsys.readouterr().out
        assert "Did you mean 'description'" in caplog.text
        assert is_case(load_model("remote"), "fs")
        assert (cache_folder() / "checkpoints" / "remote" / ORIGIN).is_file()
        assert locate("both").path == EXPORT and isinstance(load_model("both"), Model)
        assert is_case(load_model(NAME), "fs") and "published name" in caplog.text

    @pytest.mark.parametrize(
        "text, message",
        [
            ("mine: [", "line 2"),
            ("- mine", "must map names"),
            ("mine: /a/folder", "must be a mapping"),
            ("mine: {path: 3}", "path must be text"),
            ('mine: {path: "a\\0"}', "control character"),
            ('"mine\\e[2J": {}', "control character"),
            ("mine: {uq: maybe}", "uq must be true or false"),
            ("../up: {url: x}", "cannot name a folder"),
            ("mine: {path: /absent}", "holds no saved_model.pb. Correct the path"),
            ("mine: {checkpoint_url: 'file:///absent'}", "not an http or https address"),
        ],
    )
    def test_a_fault_is_named_and_spares_the_published(self, text, message):
        register(text + "\n")
        with pytest.raises(ModelError, match=message) as caught:
            grace_fm("mine")
        assert str(cache_folder()) in str(caught.value)
        cached_by_upstream_grace(NAME, "linear")
        assert is_case(load_model(ALIAS), "linear")

    @pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
    def test_one_that_is_not_in_utf_8_is_refused_with_the_cure(self, encoding):
        (cache_folder() / "models_registry.yaml").write_text("mine: {path: a}\n", encoding)
        with pytest.raises(ModelError, match=r"models_registry\.yaml: .*save it as UTF-8"):
            grace_fm("mine")


class TestCommand:
    @pytest.fixture
    def command(self, capsys):
        def run(*arguments, code=0):
            assert grace_models.main(arguments) == code
            return capsys.readouterr()[bool(code)]

        return run

    def test_list_and_info_tell_what_is_cached(self, host, command):
        assert "usage: grace_models" in command()
        cached_by_upstream_grace(NAME, "omat_2layer_large")
        cached_by_upstream_grace(NAME, with_origin=False)
        table = command("list", "--ascii")
        assert re.search(rf"{NAME} +fp32 +Y +Y +old +Y +\. +\.\n", table) and table.isascii()
        assert re.search(r"GRACE-2L-OAM +fp64 +N +N +\. +\. +- +-\n", table)
        blocks = command("list", "-v")
        for key in ("DESCRIPTION:", "PATH:", "CHECKPOINT:", "LICENSE:"):
            assert blocks.count(key) == len(published.METADATA)
        facts = command("info", ALIAS)
        assert all(x in facts for x in ("3: Ag N Y", "in float64", "cached SavedModel", "Academic"))
        assert "not downloaded" in command("info", "GRACE-FS-OAM") and not host.requests

    def test_a_terminal_need_not_know_the_letters_of_a_description(self, monkeypatch):
        register('mine: {description: "[b]6 \\u00c5"}')
        monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert grace_models.main(["info", "mine"]) == 0
        output.seek(0)
        assert "[b]6 \\xc5" in output.read()

    def test_the_registry_as_people_type_it_stays_text(self, command):
        register(
            "\ufeff# ours\r\n\r\nit's $(mine):\r\n  uq: Yes\r\n  parallel: no\r\n  path: None\r\n"
            '  checkpoint_url: http://127.0.0.1:9/a\r\n  description: "a\\e[2J\\n b"\r\n'
        )
        assert re.search(r"it's \$\(mine\) +\? +Y +N +- +\. ", command("list"))
        shown = command("info", "it's $(mine)")
        assert "DESCRIPTION: a\\x1b[2J b\n" in shown
        assert shlex.split(shown.split("`")[1]) == ["grace_models", "checkpoint", "it's $(mine)"]

    @pytest.mark.parametrize("verb", ["info", "download", "checkpoint", "update"])
    def test_an_unknown_name_fails(self, command, verb):
        assert command(verb, "GRACE-4L", code=1).startswith("error: there is no foundation model")

    def test_download_fetches_all_that_an_offline_job_needs(self, host, command):
        host.offer_both(NAME)
        buffer = io.BytesIO()
        np.savez(buffer, weights=np.arange(9))
        host.offer(NAME, buffer.getvalue()[:-9], "kokkos_url")
        assert "not a valid .npz" in command("download", ALIAS, "--kokkos", code=1)
        kokkos = host.offer(NAME, buffer.getvalue(), "kokkos_url")
        command("download", ALIAS, "--kokkos")
        found = {path.name: x for path, x in contents(cache_folder() / NAME).items()}
        assert found["kokkos.npz"] == kokkos
        assert all(found[path.name] == x for path, x in contents(EXPORT).items())
        host.files.clear()
        assert is_case(load_model(NAME), "saved_model")

    def test_all_goes_on_after_a_failure(self, host, command):
        host.offer("GRACE-3L-OMAT-large", checkpoint_files("linear"))
        assert "43 of 44 models failed" in command("checkpoint", "all", code=1)
        assert is_case(load_model("GRACE-3L-OMAT-large"), "linear")

    def test_update(self, host, command, here):
        folder = cached_by_upstream_grace(NAME, "linear", with_origin=False)
        for name in ("notes.txt", "gmm_artifacts.npz"):
            (folder / name).write_text("old")
        (cache_folder() / NAME).symlink_to(shutil.copytree(EXPORT, here / "own"))
        before = contents(folder)
        assert "--all" in command("update", code=1)
        assert "would be fetched" in command("update", "--all", "--dry-run") and not host.requests
        assert "404" in command("update", NAME, code=1) and contents(folder) == before

        host.offer(NAME, checkpoint_files("fs"))
        assert "left alone" in command("update", ALIAS)
        assert is_case(load_model(folder), "fs") and (folder / "notes.txt").exists()
        assert not (folder / "gmm_artifacts.npz").exists()  # it described the old weights
        assert "up to date" in command("update", "--all") and len(host.requests) == 2

    def test_the_dashboard_names_its_successor(self, capsys):
        assert grace_dashboard.main(["--port", "5000"]) == 1
        assert "report.html" in capsys.readouterr().err
