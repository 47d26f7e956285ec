"""Each text file of a model, as editors and other programs leave it."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import CASES, ROOT

from tensorpotential import Model, load_model
from tensorpotential._support.yaml_text import parse_yaml_text
from tensorpotential.cli.grace_utils import main
from tensorpotential.errors import ModelError
from tensorpotential.execution.loading import open_source
from tensorpotential.instructions import load_instructions, save_instructions_dict
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.fs_writer import encode_fs_file
from tensorpotential.potentials import get_preset

EXPORT = ROOT / "tests/formats/saved_model.v1"
TINY = dict(max_order=2, lmax=1, Lmax=0, n_rad_max=2, n_rad_base=3, embedding_size=2)
FLAGS = {"N": 0, "Y": 1, "No": 2}


def tiny_fs():
    return Model(get_preset("FS")(FLAGS, **TINY))


@pytest.fixture(params=["list", "flat", "mapping", "FS", "metadata"])
def sample(request, tmp_path):
    """A text file, and a function that gives what is read from it."""
    folder = tmp_path / "a [mödel] *"
    if request.param == "metadata":
        shutil.copytree(EXPORT, folder, ignore=shutil.ignore_patterns("model.yaml"))
        return folder / "metadata.yaml", lambda: repr(vars(open_source(folder)))
    folder.mkdir()
    if request.param == "FS":
        (path := folder / "FS.YAML").write_bytes(encode_fs_file(tiny_fs()))
        return path, lambda: encode_fs_file(load_model(path))
    case = {"list": "sparse_list", "flat": "flat_dict", "mapping": "linear"}[request.param]
    shutil.copyfile(CASES / case / "model.yaml", path := folder / "model.yaml")
    return path, lambda: load_instructions(path)


def test_harmless_changes_give_the_same(sample):
    path, read = sample
    text, expected = path.read_text(), read()
    for content in [
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# “Müller”, 5 Å\n\n---\n{text}\n...\n".encode("cp1252"),
        f"\t\n{text}".replace("\n", "\t\n\t\n\t# note\n").replace(": ", ":\t").encode(),
        re.sub(r"\b(\d)\.(\d)\b", r"\1\2E-1", text.replace("true", "TRUE")).encode(),
    ]:
        path.write_bytes(content)
        assert read() == expected


def test_other_changes_are_named(sample):
    path, read = sample
    text = path.read_text()
    for content, cause in [
        (f"My best model\n{text}".encode(), "title"),
        (f"My best model\n---\n{text}".encode(), "title"),
        (re.sub(r"\n(  )?", "\n\t", text).encode(), "line 2: .*tab"),
        (f"\n\n\0{text}".encode(), "line 3 holds the control character 0x00"),
        *((text.encode(name), "save it as UTF-8") for name in ("utf-16", "utf-16-be", "utf-32")),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"{re.escape(str(path))}: .*{cause}"):
            read()


@pytest.mark.parametrize(
    "text, cause",
    [
        ("a: 1\nb: é".encode("latin-1"), "line 2: a letter is not in UTF-8"),
        ("a:\n\xa0\xa0b: 1".encode(), "line 2: it has no-break spaces"),
        ("a: 1\nb:\xa02\nc: 3".encode(), "no-break spaces"),
        (b"```yaml\na: 1", "line 1: .*cannot start any token"),
        (b"a: 1\rb:\r\tc: [", "line 3: .*tabs"),
        (b"a: 1\n---\nb: 1", "line 2: expected a single document"),
        (b"a: 1\nb: !!int ''", "line 2: '' is not a valid int"),
    ],
)
def test_causes_have_their_line(text, cause):
    with pytest.raises(ModelError, match=cause):
        parse_yaml_text(text)


def test_a_merge_key_yields_to_the_keys_beside_it():
    assert parse_yaml_text(b"a: &a {x: 1, y: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: *b}")["c"] == {
        "x": 3,
        "y": 2,
    }


def test_no_as_a_hint_is_false(tmp_path):
    text = (CASES / "fs/model.yaml").read_text()
    (tmp_path / "a").write_text(text.replace("no_weight_decay: true", "no_weight_decay: no"))
    assert load_instructions(tmp_path / "a")["R"].training_hints["no_weight_decay"] is False


def test_elements_that_look_like_flags_survive_every_conversion(here):
    Path("fs.yaml").write_bytes(encode_fs_file(tiny_fs()))
    assert main("-p fs.yaml -os a reduce_elements -e No Y N".split()) == 0
    assert main("-p fs-a.yaml cast_model -curr fp64 -to fp32".split()) == 0
    assert load_model("fs-a-converted").elements == ("No", "Y", "N")

    cutoffs = {"No": 4.0, "N": 4.5, "Y": 5.0, "NY": 5.5}
    pairs = Model(get_preset("GRACE_1LAYER")(FLAGS, cutoff_dict=cutoffs, max_order=1))
    shutil.copytree(EXPORT, "export")
    saved_model.describe(pairs, Path("export"))
    again = Model(load_instructions("export/model.yaml"))
    for read in (again.lowered.program, saved_model.read_metadata(Path("export"))):
        assert read.elements == tuple(FLAGS) and np.diag(read.cutoffs).tolist() == [4.5, 5, 4]
    for name in ("fs-a.yaml", "export/model.yaml", "export/metadata.yaml"):
        scalars = (x for x in yaml.scan(Path(name).read_text()) if hasattr(x, "plain"))
        assert {x.plain for x in scalars if x.value in FLAGS} == {False}


@pytest.mark.parametrize("written, cause", [("false", "No in quotes"), ("NB", "like Mo")])
def test_elements_that_another_program_has_changed(here, written, cause):
    save_instructions_dict("model.yaml", tiny_fs().instructions)
    Path("fs.yaml").write_bytes(encode_fs_file(tiny_fs()))
    shutil.copytree(EXPORT, "export")
    Path("export/metadata.yaml").write_text("{chemical_symbols: ['No'], cutoff: 5}")
    for read, given, name in [
        (load_instructions, "model.yaml", "model.yaml"),
        (load_model, "fs.yaml", "fs.yaml"),
        (load_model, "export", "export/metadata.yaml"),
    ]:
        Path(name).write_text(re.sub("['\"]No['\"]", written, Path(name).read_text()))
        with pytest.raises(ModelError, match=f"{name}: .*{cause}"):
            read(given)


@pytest.mark.parametrize("edit", [{"cutoff": 2}, {"chemical_symbols": ["Xe", "Kr"]}])
def test_metadata_that_contradict_the_variables(tmp_path, edit):
    shutil.copytree(CASES / "saved_model/saved_model", folder := tmp_path / "export")
    path = folder / "metadata.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | edit))
    with pytest.warns(UserWarning, match="does not fit the variables"):
        open_source(folder)


def test_a_name_cannot_act_on_the_terminal(here, capsys):
    text = (CASES / "fs/model.yaml").read_text()
    Path("model.yaml").write_text(re.sub(r"\bR\b", r'"\\e[2J\\n{0}"', text))
    assert main("-p model.yaml summary -v 2".split()) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and r"\x1b[2J" in shown and "{0}/crad_no_decay" in shown
