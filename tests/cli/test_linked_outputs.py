"""An output that is a symbolic link is written through, and an output keeps its mode."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest
from support import CASES, contents, copy_case, model
from support.fits import SEED, gracemaker, quick, set_up_fit  # noqa: F401
from test_data_commands import output, prepared, run  # noqa: F401

from tensorpotential import TensorPotential, load_model
from tensorpotential._support.atomic_write import (
    note_inputs,
    protecting_inputs,
    replace_folder,
    scratch_beside,
    write_atomically,
)
from tensorpotential.cli import grace_utils
from tensorpotential.errors import OptionError
from tensorpotential.instructions import load_instructions
from tensorpotential.utils import convert_model_reduce_elements

DATA = "checkpoint.data-00000-of-00001"

pytestmark = pytest.mark.filterwarnings("ignore:.*has no clusters for")


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def linked(name):
    """An empty private file in store/, with a link to it here."""
    target = Path("store", name)
    target.parent.mkdir(exist_ok=True)
    target.touch(0o600)
    Path(name).symlink_to(target)
    return target


def test_chains_of_links_and_links_to_nothing(here):
    target = linked("a")
    Path("b").symlink_to("a")
    Path("c").symlink_to("store/new")
    write_atomically({Path("b"): b"1", Path("c"): b"2"})
    assert contents("store") == {target: b"1", Path("store/new"): b"2"} and mode(target) == 0o600
    assert all(Path(name).is_symlink() for name in "abc")


def test_a_link_to_what_is_no_file_is_refused(here):
    os.mkfifo("pipe")
    Path("to a pipe").symlink_to("pipe")
    Path("loop").symlink_to("loop")
    for name, number in [("to a pipe", errno.EINVAL), ("loop", errno.ELOOP)]:
        with pytest.raises(OSError, match=name) as error:
            write_atomically({Path(name): b"1"})
        assert error.value.errno == number
    assert Path("pipe").is_fifo() and len(os.listdir()) == 3


def replace_linked_folder():
    with scratch_beside(Path("link")) as scratch:
        (scratch / "new").mkdir()
        (scratch / "new" / "weights").write_text("new")
        replace_folder(scratch / "new", Path("link"))


def test_a_folder(here):
    Path("store/model").mkdir(0o700, parents=True)
    Path("store/model/weights").touch(0o640)
    Path("link").symlink_to("store/model")
    replace_linked_folder()
    assert Path("link").is_symlink() and contents("store") == {Path("store/model/weights"): b"new"}
    assert (mode("store/model"), mode("store/model/weights")) == (0o700, 0o640)

    Path("link/weights").write_text("input")
    with protecting_inputs():
        note_inputs([Path("store/model/weights")])
        replace_linked_folder()
    assert Path("store/model/weights").read_text() == "input"
    assert Path("link/weights").read_text() == "new"


@pytest.mark.parametrize("name, flags", [("m.grace", []), ("m.yaml", ["-sf"])])
def test_exports(here, name, flags):
    target = linked(name)
    assert grace_utils.main(["-p", str(CASES / "fs"), "export", "-n", name, *flags]) == 0
    assert Path(name).is_symlink() and target.stat().st_size and mode(target) == 0o600
    assert grace_utils.main(["-p", str(target), "export", "-n", name, *flags]) == 1


def test_data_commands(output):  # noqa: F811
    if output == "shards":
        assert run(output) == 0
        target = Path("shards/stage3/stats.json").rename("stats")
        target.write_bytes(b"")
        (link := Path("shards/stage3/stats.json")).symlink_to(target.absolute())
        target.chmod(0o600)
    else:
        link, target = Path(output), linked(output)
    assert run(output) == 0
    assert link.is_symlink() and target.stat().st_size and mode(target) == 0o600
    if output not in ("shards", "runs.pkl"):
        before = Path("in.xyz").read_bytes()
        link.unlink()
        link.symlink_to("in.xyz")
        assert run(output) == 1 and Path("in.xyz").read_bytes() == before


def test_a_checkpoint_is_written_through_each_time(here):
    targets = [linked("checkpoint.index"), linked(DATA)]
    tp = TensorPotential(load_instructions(CASES / "fs" / "model.yaml"))
    tp.save_checkpoint(checkpoint_name="checkpoint")
    tp.load_checkpoint(CASES / "fs" / "checkpoint")
    tp.save_checkpoint(checkpoint_name="checkpoint")
    stored = load_model(CASES / "fs" / "model.yaml", "store/checkpoint")
    assert (stored.weights["R/crad"] == model("fs").weights["R/crad"]).all()
    assert all(mode(x) == 0o600 and Path(x.name).is_symlink() for x in targets)


def test_a_conversion_never_overwrites_its_input_through_a_link(here, capsys):
    before = contents(copy_case("fs", here / "m"))
    data = Path("m", DATA.replace("checkpoint", "checkpoint-converted"))
    data.symlink_to(DATA)
    assert grace_utils.main(["-p", "m/model.yaml", "reduce_elements", "-e", "Mo"]) == 0
    assert "was a link to the input" in capsys.readouterr().err
    Path(DATA).symlink_to(f"m/{DATA}")
    arguments = ["Mo"], "m/model.yaml", "m/checkpoint", "model.yaml", "checkpoint"
    convert_model_reduce_elements(*arguments)
    assert load_model(".").elements == ("Mo",)
    Path("model.yaml").unlink()
    Path("model.yaml").symlink_to("m/model.yaml")
    with pytest.raises(OptionError, match="would replace the input"):
        convert_model_reduce_elements(*arguments)
    assert before.items() <= contents(here / "m").items()


@pytest.mark.slow
def test_a_fit(quick):  # noqa: F811
    set_up_fit(quick, fit={"maxiter": 1})
    SEED.mkdir(parents=True)
    Path("scratch").mkdir()
    Path("scratch/notes").write_text("of an earlier fit")
    Path("earlier.yaml").write_text("of an earlier fit")
    Path("earlier.yaml").chmod(0o600)
    links = {"checkpoints": "scratch", "model.yaml": "earlier.yaml", "final_metrics.yaml": "last"}
    for name, target in {**links, "test_metrics.yaml": "input.yaml"}.items():
        (SEED / name).symlink_to(quick / target)
    settings = Path("input.yaml").read_text()
    gracemaker()
    assert all((SEED / name).is_symlink() for name in links) and Path("last").exists()
    assert load_model("earlier.yaml", "scratch/checkpoint").elements == ("Al", "Cu")
    assert list(contents(SEED / "earlier").values()).count(b"of an earlier fit") == 2
    assert Path("input.yaml").read_text() == settings and mode("earlier.yaml") == 0o600

    # A restart from links to another fit's checkpoints leaves that fit as it is.
    (SEED / "checkpoints").unlink()
    shutil.copytree(quick / "scratch", SEED / "checkpoints", copy_function=os.symlink)
    before = contents("scratch")
    gracemaker("-rl", "--set", "fit.maxiter=2")
    assert contents("scratch") == before and not (SEED / "checkpoints" / DATA).is_symlink()
