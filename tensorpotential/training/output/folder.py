"""The folder seed/N of a fit: the names of its files, its lock, and the results of earlier fits."""

import contextlib
import fcntl
import itertools
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorpotential._support.atomic_write import destination, write_atomically
from tensorpotential.errors import FitError, MissingFileError, OptionError
from tensorpotential.training.output.metrics_file import MetricsFile

BEST = ".best_test_loss"  # the suffix of the checkpoint with the lowest held-out loss
# Patterns for all files and folders that hold results of a fit.
_RESULTS = """checkpoints model.yaml final_model saved_model FS_model.yaml saved_model.yaml
    report.html plots *_metrics.yaml *_set.pkl.gz gmm_artifacts.npz learning.json"""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    """The output folder of one fit."""

    path: Path

    @classmethod
    def of(cls, seed: int, root: Path = Path()) -> "Folder":
        """The folder of the fit with this seed, relative to the working folder."""
        return cls(root / "seed" / str(seed))

    @property
    def model_yaml(self) -> Path:
        return self.path / "model.yaml"

    @property
    def final_metrics(self) -> Path:
        return self.path / "final_metrics.yaml"

    def metrics(self, name: str) -> MetricsFile:
        """The metrics file of the set "train", "validation" or "test"."""
        return MetricsFile(self.path / f"{name}_metrics.yaml")

    def log(self, name: str) -> Path:
        """The path of the log with this name. The name of another file of the fit is refused."""
        path = self.path / name
        is_taken = path.suffix in (".yaml", ".index") and path.exists()
        if is_taken or any(map(path.match, _RESULTS.split())):
            raise OptionError(f"-l {name} would write into a file of the fit. Try fit.log.")
        return path

    def checkpoint(self, suffix: str = "") -> Path:
        """The prefix of the files of the checkpoint with this suffix."""
        return self.path / "checkpoints" / f"checkpoint{suffix}"

    def has_checkpoint(self, suffix: str = "") -> bool:
        """Whether the checkpoint with this suffix has been written completely."""
        return Path(f"{self.checkpoint(suffix)}.index").is_file()

    @property
    def suffixes(self) -> list[str]:
        """The suffixes of all checkpoints that exist."""
        indices = sorted(self.checkpoint().parent.glob("checkpoint*.index"))
        return [index.stem.removeprefix("checkpoint") for index in indices]

    @property
    def start_checkpoint(self) -> Path:
        """The checkpoint from before the first update. A restart uses it until there is another.

        It is hidden, so that nobody takes it for a result.
        """
        return self.path / ".start" / "checkpoint"

    @property
    def latest_checkpoint(self) -> Path | None:
        """The checkpoint from which `-rl` goes on, or None if there is none."""
        numbers = (suffix.removeprefix(".epoch_") for suffix in self.suffixes)
        epochs = sorted((int(number) for number in numbers if number.isdecimal()), reverse=True)
        prefixes = map(self.checkpoint, ["", *(f".epoch_{epoch}" for epoch in epochs), BEST])
        found = (x for x in [*prefixes, self.start_checkpoint] if Path(f"{x}.index").is_file())
        return next(found, None)

    def drop_start_checkpoint(self) -> None:
        """Delete the checkpoint from before the first update."""
        shutil.rmtree(self.start_checkpoint.parent, ignore_errors=True)

    def retire_best_checkpoint(self) -> None:
        """Rename the best checkpoint, when a fit goes on without a held-out set.

        Otherwise `load_model` would still prefer it to the newer weights.
        """
        if self.has_checkpoint(BEST):
            for path in sorted(self.path.glob(f"checkpoints/checkpoint{BEST}.*"), reverse=True):
                path.replace(path.with_name(path.name.replace(BEST, ".former_best")))
            _log.warning("There is no test set now, so the best checkpoint is renamed .former_best")

    @contextlib.contextmanager
    def claimed(self, for_restart: bool = False) -> Iterator[None]:
        """Create the folder and lock it, so that no other fit can run in it during the block."""
        if for_restart and not self.path.is_dir():
            raise MissingFileError(
                f"{self.path} does not exist, so there is no checkpoint to restart from. Check the "
                "seed and the working folder, or start the fit without the restart flag."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FitError(f"a fit is running in {self.path}. End it, or use --seed.") from None
            except OSError:
                pass  # some cluster file systems have no locks
            # Remove the temporary files of a fit that was killed while it wrote them.
            for leftover in [*self.path.glob(".*.partial"), *self.path.glob("*/.*.partial")]:
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            yield

    def set_aside_earlier_fit(self, inputs: Sequence[Path], first_epoch: int) -> None:
        """Move the results of an earlier fit into earlier/K, except for the new fit's `inputs`.

        They must neither be lost nor be taken for results of the new fit. If the new fit begins at
        an epoch that the metrics files have, these files are copied, and the new fit appends to
        them.
        """
        self.drop_start_checkpoint()
        found = (path for pattern in _RESULTS.split() for path in self.path.glob(pattern))
        results = [x for x in filter(_has_content, found) if not any(map(x.samefile, inputs))]
        if not results:
            return
        epochs = [row.get("epoch") for row in self.metrics("train").rows()]
        names = (self.path / "earlier" / str(k) for k in itertools.count(1))
        target = next(path for path in names if not path.exists())
        copied = []
        if first_epoch and first_epoch in epochs:
            copied = [x for x in results if x.match("*_metrics.yaml") and x != self.final_metrics]
        write_atomically({target / path.name: path.read_bytes() for path in copied})
        target.mkdir(parents=True, exist_ok=True)
        for path in results:
            if path not in copied:
                _move_aside(path, target / path.name)
        _log.warning("Moved the earlier fit to %s. To go on with a fit, pass -rl", target)


def _has_content(path: Path) -> bool:
    """Whether a result exists. A link to an empty file or folder only awaits the new output."""
    if not (path.is_symlink() and path.exists()) or destination(path).is_symlink():
        return path.exists()
    return any(path.iterdir()) if path.is_dir() else path.stat().st_size > 0


def _move_aside(path: Path, new_path: Path) -> None:
    """Move a result. A link that the new fit will write through stays, and its content moves."""
    if not path.is_symlink() or destination(path).is_symlink():
        path.rename(new_path)
    elif path.is_dir():
        new_path.mkdir()
        for entry in list(path.iterdir()):
            shutil.move(entry, new_path / entry.name)
    else:
        shutil.copy2(path, new_path)
        write_atomically({path: b""})  # so that it keeps its mode
