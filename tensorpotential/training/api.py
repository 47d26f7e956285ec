"""The function `tensorpotential.fit`, which does from Python what `gracemaker --data` does."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from tensorpotential._support.atomic_write import protecting_inputs
from tensorpotential.errors import DataError, OptionError
from tensorpotential.training.fit import FitResult, Fitting
from tensorpotential.training.initial.starting_point import StartFlags
from tensorpotential.training.input.automatic import write_automatic_input
from tensorpotential.training.input.fine_tuning import Tuning
from tensorpotential.training.input.unused_keys import report_unused, unused_in_file
from tensorpotential.training.interruption import Interrupted
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.recorder import EpochCallback

AnyPath = str | os.PathLike[str]
Data = AnyPath | Iterable[AnyPath] | Iterable[Atoms]


def fit(
    data: Data,
    test_data: Data | None = None,
    *,
    model: AnyPath | None = None,
    size: str | None = None,
    minutes: float | None = None,
    settings: Mapping[str, Any] | None = None,
    folder: AnyPath | None = None,
    callback: EpochCallback | None = None,
) -> FitResult:
    """Fit a model to labelled structures, and return it with its errors.

    The model and all settings are chosen from the data, as by `gracemaker --data`.

    Args:
        data: A data file, a list of files, or a list of `Atoms` with energies and forces.
        test_data: The same, for structures whose errors are only reported.
        model: The folder or the name of a model to fine-tune. Without it, a new one is made.
        size: "small", "medium" or "large". By default, the data and the time decide.
        minutes: The wall-clock time that the fit may take.
        settings: Keys of input.yaml to change, such as `{"fit.maxiter": 50, "cutoff": 5.0}`.
        folder: A new or empty folder that gets input.yaml, the checkpoints and the report.
            Without it nothing is kept on disk.
        callback: It is called after each epoch, with the epoch's number and its errors by set.
    """
    began = time.monotonic()
    changes = {"fit.minutes": minutes} if minutes is not None else {}
    changes |= {} if folder else {"fit.export_final_model": False, "data.save_dataset": False}
    changes |= settings or {}
    overrides = as_overrides(changes)
    with contextlib.ExitStack() as stack:
        stack.enter_context(protecting_inputs())
        root = Path(folder or stack.enter_context(tempfile.TemporaryDirectory()))
        root = root.expanduser().absolute()
        if root.exists() and any(root.iterdir()):
            raise OptionError(f"{root} is not empty. Name a new folder, so that nothing is lost.")
        root.mkdir(parents=True, exist_ok=True)
        files = as_files(data, root / "train.extxyz")
        test_files = None if test_data is None else as_files(test_data, root / "test.extxyz")
        tuning = None if model is None else Tuning(Path(model))
        chosen, train = write_automatic_input(
            root / "input.yaml", files, test_files, overrides, tuning, size
        )
        report_unused(chosen, unused_in_file(chosen))
        own = Folder.of(chosen.seed, root)
        stack.enter_context(own.claimed())
        try:
            return Fitting(chosen, StartFlags(), own, began, on_epoch=callback).run(train)
        except Interrupted:
            raise KeyboardInterrupt from None


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Keys of input.yaml with their values, as `--set` takes them."""
    return [f"{key}={json.dumps(x, default=_as_plain_value)}" for key, x in settings.items()]


def _as_plain_value(value: Any) -> Any:
    """What JSON can hold of a path, or of one of NumPy's numbers or arrays."""
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def as_files(data: Data, path: Path) -> list[str]:
    """The names of the data files. Structures in memory are first written to `path`."""
    items: list[Any] = [data] if isinstance(data, (str, os.PathLike, Atoms)) else list(data)
    if items and all(isinstance(item, (str, os.PathLike)) for item in items):
        return [str(Path(item).expanduser().absolute()) for item in items]
    if not items or not all(isinstance(item, Atoms) for item in items):
        raise OptionError("the data must be a file, a list of files, or a list of Atoms.")
    ase.io.write(path, [_with_own_labels(atoms, k) for k, atoms in enumerate(items)])
    return [str(path)]


def _with_own_labels(atoms: Atoms, number: int) -> Atoms:
    """A copy with the results of its calculator, which must belong to this very structure."""
    copy, calc = atoms.copy(), atoms.calc
    if calc is not None:
        if not calc.results or calc.check_state(atoms):
            raise DataError(
                f"the calculator of structure {number} holds no results for it. Give each "
                "structure a calculator of its own, and call get_forces() before the fit."
            )
        names = calc.results.keys() & {"energy", "free_energy", "forces", "stress"}
        copy.calc = SinglePointCalculator(copy, **{name: calc.results[name] for name in names})
    return copy
