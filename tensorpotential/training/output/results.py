"""What a fit leaves beside its checkpoints: the data as used, the exports and the report."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorpotential import __version__
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.progress import duration
from tensorpotential.data.frame import GPA, Frame
from tensorpotential.data.io.dataframe import to_dataframe, write_dataframe
from tensorpotential.data.shards.reading import ShardSet
from tensorpotential.export import writing
from tensorpotential.model import Model
from tensorpotential.model.formats.fit_checkpoint import FitState
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.input.settings import Input
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import Sets, judge_of
from tensorpotential.validation.report import canvas, write_report

_log = logging.getLogger(__name__)


# Histograms of the labels of a fit's data.

_BINS = 60


def _energy_per_atom(frame: Frame) -> np.ndarray | None:
    return None if frame.energy is None else np.array([frame.energy / frame.atom_count])


def _stress(frame: Frame) -> np.ndarray | None:
    return None if frame.stress is None else frame.stress * GPA


_HISTOGRAMS: dict[str, tuple[str, Callable[[Frame], np.ndarray | None]]] = {
    "energy_corrected_per_atom.png": ("Corrected energy (eV/atom)", _energy_per_atom),
    "forces.png": ("Force component (eV/Å)", lambda frame: frame.known_forces),
    "stress.png": ("Stress component (GPa)", _stress),
}


def write_histograms(folder: Path, sets: Mapping[str, Sequence[Frame]]) -> None:
    """One file for each kind of label that occurs, with a histogram for each set."""
    files = {}
    for file_name, (label, values_of) in _HISTOGRAMS.items():
        values = {}
        for name, frames in sets.items():
            if parts := [x for frame in frames if (x := values_of(frame)) is not None]:
                values[name] = np.concatenate(parts, axis=None)
        if values:
            files[folder / file_name] = _histogram(label, values)
        else:  # that of an earlier fit would pass for this one's
            (folder / file_name).unlink(missing_ok=True)
    write_atomically(files)


def _histogram(label: str, values: Mapping[str, np.ndarray]) -> bytes:
    low, high = min(x.min() for x in values.values()), max(x.max() for x in values.values())
    margin = max(0.01 * (high - low), 1e-3, 1e-9 * abs(low))  # all values may be equal
    limits = (low - margin, high + margin)
    with canvas.plot(label, "Count", width=5.5, height=3.6) as axes:
        steps = [
            axes.stairs(*np.histogram(values[name], _BINS, limits), color=colour, linewidth=1.3)
            for name, colour in canvas.colours_of(values).items()
        ]
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.set_yscale("log")
        axes.set_ylim(0.5, max(10, 2 * axes.dataLim.ymax))
        axes.minorticks_off()
        axes.legend(steps, list(values), loc="upper right")
        return canvas.png(axes)


SHOWN_STRUCTURES, SHOWN_ATOMS = 20_000, 300_000  # of each set, in plots and the report
_TIMED_STRUCTURES = 16
_REPORT_SECONDS = 4
_EXPORT_SHARE = 1.5  # of the time that compiling the updates took
_FILES = {"train": "training_set", "validation": "validation_set", "test": "test_set"}


def shown_count(dataset: Dataset) -> int:
    return min(SHOWN_STRUCTURES, max(SHOWN_ATOMS * len(dataset) // dataset.atom_count, 1))


def closing_seconds(model: Model, sets: Sets, compilation_seconds: float) -> float:
    """About how long the final errors, the export and the report will take."""
    train = sets["train"].sample(_TIMED_STRUCTURES)
    evaluator, start = Evaluator(model, 0), time.perf_counter()
    for frame in train:
        evaluator.outputs(frame)
    per_atom = (time.perf_counter() - start) / train.atom_count
    atoms = sum(x.atom_count * (1 + shown_count(x) / len(x)) for x in sets.values())
    return per_atom * atoms + _REPORT_SECONDS + _EXPORT_SHARE * compilation_seconds


def save_sets(sets: Sets, folder: Folder, inputs: Iterable[Path]) -> None:
    for name, dataset in sets.items():
        path = folder.path / f"{_FILES[name]}.pkl.gz"
        if any(isinstance(part, ShardSet) for part in dataset.parts):
            continue
        if path.exists() and any(map(path.samefile, inputs)):
            _log.warning("%s is an input of this fit, so it stays as it is", path)
            continue
        frames = (
            replace(frame, energy=dataset.as_read(k).energy, corrected_energy=frame.energy)
            for k, frame in enumerate(dataset)
        )
        table = to_dataframe(list(frames))
        table["NUMBER_OF_ATOMS"] = dataset.census["atoms"]
        table["energy_corrected_per_atom"] = dataset.energies / dataset.census["atoms"]
        write_dataframe(table, path)


def plot_sets(sets: Sets, folder: Folder) -> None:
    shown = {name: list(dataset.sample(shown_count(dataset))) for name, dataset in sets.items()}
    write_histograms(folder.path / "plots", shown)


def report(
    settings: Input,
    sets: Sets,
    state: FitState,
    shortest: Mapping[tuple[str, str], float],
    seconds: float,
) -> None:
    model, folder, potential = state.model, Folder.of(settings.seed), settings.potential
    evaluator = Evaluator(model, sum(dataset.atom_count for dataset in sets.values()))
    comparisons = [evaluator.compare(name, x, shown_count(x)) for name, x in sets.items()]
    source = potential.finetune_foundation_model or potential.filename or potential.preset
    reference, judge = settings.data.reference_energy, judge_of(sets)
    facts = {
        "Model": f"{source or potential.custom or folder.model_yaml}, {model.dtype}",
        "Elements": " ".join(model.elements),
        "Cutoff": f"{model.cutoff:g} Å",
        "Weights": f"{sum(x.size for x in model.weights.values()):,}",
        "Reference energy": "none" if not reference else json.dumps(reference).strip('"'),
        "Checkpoint": f"epoch {state.progress.epoch}, "
        + (f"the best on the {judge} set" if judge else "the last"),
        "Optimizer": settings.fit.optimizer,
        "Time": duration(seconds),
        "tensorpotential": __version__,
    }
    curves = {name: folder.metrics(name).rows() for name in sets}
    path = folder.path / "report.html"
    epoch = state.progress.epoch
    for warning in write_report(path, model, comparisons, curves, facts, shortest, epoch):
        _log.warning("%s", warning)
    _log.info("Wrote the report %s", path)


def export(state: FitState, folder: Folder, with_fs_file: bool, jit_compile: bool) -> None:
    if with_fs_file:
        writing.export_fs_file(state.model, folder.path / "FS_model.yaml")
    writing.export_saved_model(state.model, folder.path / "final_model", None, jit_compile)
    others = ["saved_model", "saved_model.yaml", *["FS_model.yaml"] * (not with_fs_file)]
    for path in filter(Path.exists, map(folder.path.joinpath, others)):
        _log.warning("%s is left from before this run. -s and -sf write it anew", path)
