"""The folder seed/N of a fit."""

import contextlib
import fcntl
import itertools
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorpotential.atomic_write import write_atomically
from tensorpotential.errors import FitError
from tensorpotential.training.metrics import Row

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
    def claimed(self) -> Iterator[None]:
        """Keeps other fits out."""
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
        results = [path for path in found if not any(map(path.samefile, inputs))]
        if not results:
            return
        goes_on = first_epoch and any(x.get("epoch") == first_epoch for x in self.metrics("train"))
        names = (self.path / "earlier" / str(k) for k in itertools.count(1))
        target = next(path for path in names if not path.exists())
        target.mkdir(parents=True)
        for path in results:
            if goes_on and path.name.endswith("_metrics.yaml") and path != self._metrics("final"):
                shutil.copy(path, target)
            else:
                path.rename(target / path.name)
        _log.warning("Moved the earlier fit to %s. To go on with a fit, pass -rl", target)

    def _metrics(self, name: str) -> Path:
        return self.path / f"{name}_metrics.yaml"

    def append_metrics(self, name: str, row: Row) -> None:
        with self._metrics(name).open("a") as file:
            file.write(_line(row))

    def write_final_metrics(self, rows: Row) -> None:
        write_atomically({self._metrics("final"): f"{_flow(rows)}\n".encode()})

    def metrics(self, name: str) -> list[Row]:
        rows = []
        with contextlib.suppress(FileNotFoundError):
            for line in self._metrics(name).read_text(errors="replace").splitlines():
                with contextlib.suppress(ValueError):  # cut short by a kill
                    rows.append(json.loads(line.removeprefix("- ")))
        return [row for row in rows if isinstance(row, dict)]

    def rewind_metrics(self, name: str, epoch: float) -> None:
        """Drops the last rows if they are of later epochs, which are about to be done again."""
        if self._metrics(name).exists():
            rows = self.metrics(name)
            while rows and rows[-1].get("epoch", 0) > epoch:
                rows.pop()
            write_atomically({self._metrics(name): "".join(map(_line, rows)).encode()})


def _line(row: Row) -> str:
    return f"- {_flow(row)}\n"


def _flow(value: object) -> str:
    """JSON that is the same to YAML 1.1, which takes 1e-05 for text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)}: {_flow(x)}" for k, x in value.items()) + "}"
    text = json.dumps(value)
    return text.replace("e", ".0e") if isinstance(value, float) and "." not in text else text
