"""Whatever stops a conversion or an export, the files are the old ones or the new ones."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, contents
from support.disks import files_limited_to, read_only

from tensorpotential import Model, TensorPotential, load_model, save_runtime_file
from tensorpotential._support.atomic_write import replace_folder
from tensorpotential.cli.grace_utils import main
from tensorpotential.errors import ModelError
from tensorpotential.export import writing
from tensorpotential.instructions import save_instructions_dict
from tensorpotential.model.formats import saved_model
from tensorpotential.potentials import get_preset

COMMANDS = {
    "reduce_elements -e Nb": "model-converted.yaml",
    "resave_checkpoint": "checkpoint-converted",
    "export -sf -n fs.yaml": "fs.yaml",
    "export -n a.grace": "a.grace",
}


def tiny(seed):
    """Any two differ in both files, and yet either's checkpoint fits the other's model.yaml."""
    sizes = dict(max_order=2, lmax=1, Lmax=0, n_rad_max=2, n_rad_base=3, embedding_size=2)
    return Model(get_preset("FS")({"Mo": 0, "Nb": 1}, avg_n_neigh=10 + seed, **sizes), seed=seed)


def save(model, folder=Path()):
    writing.save_with_checkpoint(model, model, folder / "model.yaml", folder / "checkpoint")


def identity(model):
    return model.instructions["A"].avg_n_neigh, model.weights["Z/w"].tobytes()


@pytest.mark.parametrize("command, output", COMMANDS.items())
@pytest.mark.slow
def test_a_command_that_cannot_write(here, capsys, command, output):
    arguments = ["-p", "model.yaml", *command.split()]
    save(tiny(0))
    assert main(arguments) == 0
    save(tiny(1))
    before = contents(here), sorted(here.iterdir())
    troubles = {"File too large": files_limited_to(500), "Permission denied": read_only(here)}
    for reason, trouble in troubles.items():
        with trouble:
            assert main(arguments) == 1
        assert capsys.readouterr().err.splitlines()[-1] == f"error: {output}: {reason}."
        assert (contents(here), sorted(here.iterdir())) == before


@pytest.mark.parametrize(
    "write",
    [
        lambda model: save_instructions_dict("model.yaml", model.instructions),
        lambda model: save_runtime_file(model, "a.grace", exact=True),
        lambda model: TensorPotential(model.instructions).save_checkpoint("", "checkpoint"),
        lambda model: TensorPotential(model.instructions).export_to_yaml(None, "fs.yaml"),
    ],
)
def test_a_script_on_a_full_disk(here, write):
    write(tiny(0))
    before = contents(here)
    with (
        pytest.raises(OSError, match=r"too large: '(model|a|checkpoint|fs)\."),
        files_limited_to(500),
    ):
        write(tiny(1))
    assert contents(here) == before


@pytest.mark.framework
def test_tensorflow_on_a_full_disk(here, capfd):
    import tensorpotential.export.saved_model  # noqa: F401 (it writes caches when imported)

    save(tiny(0), here / "fit")
    shutil.copytree(ROOT / "tests/formats/saved_model.v1", "saved_model")
    before = contents(here)
    with files_limited_to(20_000):
        assert main("-p fit export".split()) == 1
    assert capfd.readouterr().err.splitlines()[-1] == f"error: {here}/saved_model: File too large."
    assert contents(here) == before


def moments(folder, write):
    """A copy of the folder as a kill would leave it before each change of a name, and the last."""
    copies = []

    def watched(change):
        def watcher(*arguments, **options):
            copies.append(shutil.copytree(folder, f"{folder}{len(copies)}"))
            return change(*arguments, **options)

        return watcher

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(Path, name, watched(getattr(Path, name)))
        write()
    return [*map(Path, copies), folder]


def loadable(paths):
    found = []
    for path in paths:
        try:
            found.append(identity(load_model(path)))
        except ModelError:
            found.append(None)
    return found


def test_a_kill_never_pairs_new_weights_with_old_settings(tmp_path):
    old, new, folder = tiny(0), tiny(1), tmp_path / "a"
    save(old, folder)
    found = loadable(moments(folder, lambda: save(new, folder)))
    assert list(dict.fromkeys(found)) == [identity(old), None, identity(new)]


def test_a_kill_never_pairs_new_settings_with_the_checkpoint_of_their_source(tmp_path):
    old, new, folder = tiny(0), tiny(1), tmp_path / "a"
    save(old, folder)
    names = folder / "model-x.yaml", folder / "checkpoint-x"
    copies = moments(folder, lambda: writing.save_with_checkpoint(new, new, *names))
    assert set(loadable(copy / "model-x.yaml" for copy in copies)) == {None, identity(new)}
    assert set(loadable(copies)) == {identity(old)}


def test_a_kill_always_leaves_a_whole_checkpoint(tmp_path):
    old, folder = tiny(0), tmp_path / "a"
    new = old.with_weights(tiny(1).weights)
    save(old, folder)
    prefix = folder / "checkpoint"
    copies = moments(folder, lambda: writing.save_checkpoint_alone(new, prefix, False))
    assert list(dict.fromkeys(loadable(copies))) == [identity(old), identity(new)]


def test_a_kill_leaves_the_old_saved_model_or_the_new(tmp_path):
    folder = tmp_path / "a"
    for name in ("old", "new"):
        (folder / name).mkdir(parents=True)
        (folder / name / saved_model.GRAPH).write_text(name)
    (folder / "old/notes").write_text("mine")
    copies = moments(folder, lambda: replace_folder(folder / "new", folder / "old"))
    found = [
        sorted(x.decode() for x in contents(next(copy.glob("old*"))).values()) for copy in copies
    ]
    assert found == [["mine", "old"], ["mine", "old"], ["mine", "new"]]
