"""The folder seed/N of a fit."""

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

BEST = ".best_test_loss"
_RESULTS = """checkpoints model.yaml final_model saved_model FS_model.yaml saved_model.yaml
    report.html plots *_metrics.yaml *_set.pkl.gz"""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Folder:
    path: Path

    @classmethod
    def of(cls, seed: int) -> "Folder":
        return cls(Path("seed", str(seed)))

    @property
    def model_yaml(self) -> Path:
        return self.path / "model.yaml"

    @property
    def final_metrics(self) -> Path:
        return self.path / "final_metrics.yaml"

    def metrics(self, name: str) -> MetricsFile:
        return MetricsFile(self.path / f"{name}_metrics.yaml")

    def log(self, name: str) -> Path:
        path = self.path / name
        is_taken = path.suffix in (".yaml", ".index") and path.exists()
        if is_taken or any(map(path.match, _RESULTS.split())):
            raise OptionError(f"-l {name} would write into a file of the fit. Try fit.log.")
        return path

    def checkpoint(self, suffix: str = "") -> Path:
        return self.path / "checkpoints" / f"checkpoint{suffix}"

    def has_checkpoint(self, suffix: str = "") -> bool:
        return Path(f"{self.checkpoint(suffix)}.index").is_file()

    @property
    def suffixes(self) -> list[str]:
        indices = sorted(self.checkpoint().parent.glob("checkpoint*.index"))
        return [index.stem.removeprefix("checkpoint") for index in indices]

    @property
    def start_checkpoint(self) -> Path:
        """Serves a restart until there is another. Hidden, so that nobody takes it for a result."""
        return self.path / ".start" / "checkpoint"

    @property
    def latest_checkpoint(self) -> Path | None:
        numbers = (suffix.removeprefix(".epoch_") for suffix in self.suffixes)
        epochs = sorted((int(number) for number in numbers if number.isdecimal()), reverse=True)
        prefixes = map(self.checkpoint, ["", *(f".epoch_{epoch}" for epoch in epochs), BEST])
        found = (x for x in [*prefixes, self.start_checkpoint] if Path(f"{x}.index").is_file())
        return next(found, None)

    def drop_start_checkpoint(self) -> None:
        shutil.rmtree(self.start_checkpoint.parent, ignore_errors=True)

    def retire_best_checkpoint(self) -> None:
        """Whatever opens the folder would prefer it to the weights that are to come."""
        if self.has_checkpoint(BEST):
            for path in sorted(self.path.glob(f"checkpoints/checkpoint{BEST}.*"), reverse=True):
                path.replace(path.with_name(path.name.replace(BEST, ".former_best")))
            _log.warning("Nothing is held out now, so the best checkpoint becomes .former_best")

    @contextlib.contextmanager
    def claimed(self, for_restart: bool = False) -> Iterator[None]:
        """Keeps other fits out."""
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
            for leftover in [*self.path.glob(".*.partial"), *self.path.glob("*/.*.partial")]:
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            yield

    def set_aside_earlier_fit(self, inputs: Sequence[Path], first_epoch: int) -> None:
        """Its results must neither be lost nor be taken for those of the new fit. Metrics go on
        where the new fit begins with an epoch that they have."""
        self.drop_start_checkpoint()
        found = (path for pattern in _RESULTS.split() for path in self.path.glob(pattern))
        results = [x for x in filter(_has_content, found) if not any(map(x.samefile, inputs))]
        if not results:
            return
        epochs = [row.get("epoch") for row in self.metrics("train").rows()]
        names = (self.path / "earlier" / str(k) for k in itertools.count(1))
        target = next(path for path in names if not path.exists())
        going_on = []
        if first_epoch and first_epoch in epochs:
            going_on = [x for x in results if x.match("*_metrics.yaml") and x != self.final_metrics]
        write_atomically({target / path.name: path.read_bytes() for path in going_on})
        target.mkdir(parents=True, exist_ok=True)
        for path in results:
            if path not in going_on:
                _move_aside(path, target / path.name)
        _log.warning("Moved the earlier fit to %s. To go on with a fit, pass -rl", target)


def _has_content(path: Path) -> bool:
    """Whether it exists, and is not just a link to an empty place for the new output."""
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
