"""The function `tensorpotential.learn`, which does from Python what `grace_learn` does."""

import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ase import Atoms

from tensorpotential._support.atomic_write import protecting_inputs
from tensorpotential.data.frame import ReadOptions
from tensorpotential.learning import loop
from tensorpotential.learning.job import Job, Options, checked_options
from tensorpotential.learning.results import LearnResult
from tensorpotential.training.api import AnyPath, Data, as_overrides


def learn(
    teacher: Any,
    structures: AnyPath | Atoms | Iterable[AnyPath | Atoms] | None = None,
    *,
    temperature: float | Sequence[float],
    pressure: float | Sequence[float] | None = None,
    compositions: Sequence[str] | Sequence[Sequence[str]] | None = None,
    data: Data | None = None,
    size: str | None = None,
    microseconds: float | None = None,
    minutes: float | None = None,
    max_labels: int | None = None,
    energy_target: float | None = None,
    force_target: float | None = None,
    teacher_args: Mapping[str, Any] | None = None,
    workers: int | None = None,
    teacher_timeout: float | None = None,
    external: str | None = None,
    skip_missing: bool = False,
    atoms: int | None = None,
    labels_per_round: int | None = None,
    selection: str | None = None,
    comparison: bool = True,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    folder: AnyPath = ".",
) -> LearnResult:
    """Fit a fast model to a slow calculator, on structures that the model finds in its own MD.

    The same call goes on where an earlier one has stopped. None stands for the default of the flag
    of `grace_learn` with the same name.

    Args:
        teacher: An ASE calculator, a callable that makes one, "module:callable", or anything that
            `TPCalculator` takes. It is None with `external`.
        structures: The crystals, slabs or molecules of the material: `Atoms`, files, or a list.
        temperature: The highest temperature in K, or the lowest and the highest.
        pressure: The pressure in GPa, or the lowest and the highest.
        compositions: Formulas, whose elements share their sites in any mixture of these formulas.
            A list of such lists fills several kinds of site.
        data: Structures that the same teacher has already labelled, as `fit` takes them.
        size: "small", "medium" or "large".
        microseconds: In place of a size, the time for each atom on one core to stay under.
        minutes: The wall-clock time, counted over all calls.
        max_labels: The most structures that the teacher is given to label.
        energy_target: The mean absolute error in meV/atom at which to stop,
        force_target: and that of the forces in meV/Å.
        teacher_args: The keywords with which the teacher is made.
        workers: The number of teachers that work at once.
        teacher_timeout: The seconds after which the teacher gives up a structure.
        external: One of ASE's formats. The structures are written in it, to be labelled elsewhere.
        skip_missing: With `external`, give up the structures whose outputs are not there.
        atoms: The most atoms in a supercell.
        labels_per_round: The structures that each round adds to the training set.
        selection: "grade", or "random" for frames at random.
        comparison: Whether the teacher also runs MD and computes properties, for the report.
        settings: Keys of input.yaml to change, such as `{"cutoff": 6.0}`.
        seed: The seed, which also names the folders.
        folder: It gets the result in seed/1, and the labels in learning/1.
    """
    began, given = time.monotonic(), dict(locals())
    given["settings"] = as_overrides(settings or {})
    options = checked_options({key: given[key] for key in Options.model_fields}, by_flags=False)
    return run_job(teacher, structures, data, options, ReadOptions(), Path(folder), began)


def run_job(
    teacher: Any,
    structures: Any,
    data: Any,
    options: Options,
    read_options: ReadOptions,
    folder: Path,
    began: float,
) -> LearnResult:
    """Read the inputs, and run the loop. `began` is by time.monotonic."""
    with protecting_inputs(), tempfile.TemporaryDirectory() as scratch:
        root = folder.expanduser().absolute()
        job = Job.of(teacher, structures, data, options, read_options, root, Path(scratch))
        return loop.run(job, began)
