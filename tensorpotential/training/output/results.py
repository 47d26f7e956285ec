"""Writes what a fit leaves beside its checkpoints: the data as used, the exports and the report."""

import json
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tensorpotential import __version__
from tensorpotential._support.progress import duration
from tensorpotential.calculator import TPCalculator
from tensorpotential.data.io.dataframe import to_dataframe, write_dataframe
from tensorpotential.data.shards.reading import ShardSet
from tensorpotential.export import writing
from tensorpotential.model import Model
from tensorpotential.model.formats.fit_checkpoint import FitState
from tensorpotential.training.evaluation import Evaluator
from tensorpotential.training.input.settings import Fit, Input
from tensorpotential.training.output.folder import Folder
from tensorpotential.training.output.histograms import write_histograms
from tensorpotential.training.preparation import Prepared
from tensorpotential.training.replay import forgotten
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import Sets, held_out_name
from tensorpotential.validation.ground_states import lowest_of_each_system
from tensorpotential.validation.physics.assessment import Assessment, assess
from tensorpotential.validation.physics.subjects import of_data
from tensorpotential.validation.report import write_report
from tensorpotential.validation.validate import free_atom_facts

_SHOWN_STRUCTURES, _SHOWN_ATOMS = 20_000, 300_000  # the most of each set in plots and the report
_TIMED_STRUCTURES = 16
_REPORT_SECONDS = 6
_FORGOTTEN = 0.25  # of the typical force; a larger change draws a warning
_IMPORT_SECONDS, _SECONDS_PER_NODE = 6, 0.04  # of TensorFlow, and of tracing and checking an export
_FILES = {"train": "training_set", "validation": "validation_set", "test": "test_set"}

_log = logging.getLogger(__name__)


def _shown_count(dataset: Dataset) -> int:
    """How many structures of a set the plots and the report show."""
    within_atoms = max(_SHOWN_ATOMS * len(dataset) // dataset.atom_count, 1)
    return min(len(dataset), _SHOWN_STRUCTURES, within_atoms)


def closing_seconds(model: Model, sets: Sets, fit: Fit, is_draft: bool) -> float:
    """Estimate the time that the final errors, the export and the report will take.

    A fit with a time limit stops training that much earlier.
    """
    train = sets["train"].sample(_TIMED_STRUCTURES)
    evaluator = Evaluator(model, 0)
    evaluator.outputs([train[0]])  # the first call also imports modules and starts threads
    start = time.perf_counter()
    evaluator.outputs(list(train))
    per_atom = (time.perf_counter() - start) / train.atom_count
    if is_draft:
        return per_atom * sum(x.atom_count for x in sets.values())
    atoms = sum(x.atom_count * (1 + 2 * _shown_count(x) / len(x)) for x in sets.values())
    export = _IMPORT_SECONDS + _SECONDS_PER_NODE * len(model.lowered.program.nodes)
    return per_atom * atoms + _REPORT_SECONDS + export * _writes_saved_model(fit)


def save_sets(sets: Sets, folder: Folder, inputs: Iterable[Path]) -> None:
    """Save each set as a DataFrame, such as training_set.pkl.gz. Shards are not copied."""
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
        table["NUMBER_OF_ATOMS"] = dataset.summary["atoms"]
        table["energy_corrected_per_atom"] = dataset.energies / dataset.summary["atoms"]
        write_dataframe(table, path)


def plot_sets(sets: Sets, folder: Folder) -> None:
    """Write the histograms of the labels into plots/."""
    shown = {name: list(dataset.sample(_shown_count(dataset))) for name, dataset in sets.items()}
    write_histograms(folder.path / "plots", shown)


def report(
    settings: Input,
    folder: Folder,
    prepared: Prepared,
    state: FitState,
    before: Model | None,
    seconds: float,
    warnings: Sequence[str],
) -> str:
    """Write report.html, log its warnings, and return its verdict on the model's physics.

    `before` is the starting model of a fine-tuning, and `seconds` is the duration of the fit.
    """
    model, potential, sets = state.model, settings.potential, prepared.sets
    evaluator = Evaluator(model, sum(dataset.atom_count for dataset in sets.values()))
    comparisons = [evaluator.compare(name, x, _shown_count(x)) for name, x in sets.items()]
    source = potential.finetune_foundation_model or potential.filename or potential.preset
    reference, held_out = settings.data.reference_energy, held_out_name(sets)
    epoch = state.progress.epoch
    facts = {
        "Model": f"{source or potential.custom or folder.model_yaml}, {model.dtype}",
        "Elements": " ".join(model.elements),
        "Cutoff": f"{model.cutoff:g} Å",
        "Weights": f"{sum(x.size for x in model.weights.values()):,}",
        "Reference energy": "none" if not reference else json.dumps(reference).strip('"'),
        **free_atom_facts(model),
        "Checkpoint": f"epoch {epoch}, the {f'best on the {held_out} set' if held_out else 'last'}",
        "Optimizer": settings.fit.optimizer,
        "Time": duration(seconds),
        "tensorpotential": __version__,
    }
    if before:
        lines, lost = _what_was_forgotten(before, model, sets["train"].summary.elements)
        facts, warnings = facts | lines, [*warnings, *lost]
    curves = {name: folder.metrics(name).rows() for name in sets}
    path, physics = folder.path / "report.html", _quick_tests(model, prepared)
    for warning in write_report(
        path, model.elements, comparisons, curves, facts, physics, epoch, warnings
    ):
        _log.warning("%s", warning)
    _log.info("Wrote the report %s", path)
    return physics.verdict


def _quick_tests(model: Model, prepared: Prepared) -> Assessment:
    """Test the physics of the crystals and molecules that the training data are about."""
    train = prepared.sets["train"]
    lowest = lowest_of_each_system(train.summary.counts, train.energies, train.summary["is_bulk"])
    subjects = of_data([train[k] for k in lowest[:100]]) if lowest else {}
    calc = TPCalculator(model, backend="native", precision="float64", exact=True)
    return assess(calc, subjects, prepared.bond_statistics.shortest, None)


def _what_was_forgotten(
    before: Model, after: Model, trained: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Lines for the report's summary, and a warning if the model has changed much."""
    changes = forgotten(before, after, [x for x in after.elements if x not in trained])
    lines = {
        f"Change in {symbol} crystals": f"{1000 * x.energy:.1f} meV/atom and {x.force:.3f} eV/Å, "
        f"where the mean force is {x.typical_force:.2f} eV/Å"
        for symbol, x in changes.items()
    }
    for label, text in lines.items():
        _log.info("%s since the starting model: %s", label, text)
    lost = [
        k for k, x in changes.items() if k not in trained and x.force > _FORGOTTEN * x.typical_force
    ]
    warning = (
        f"The model has forgotten much about {', '.join(lost)}, which the new data lack. Add old "
        "data with `--replay FILE`, or structures that the starting model labels with `--replay`."
    )
    return lines, [warning] * bool(lost)


def _writes_saved_model(fit: Fit) -> bool:
    return fit.export_final_model and find_spec("tensorflow") is not None


def export(model: Model, folder: Folder, with_fs_file: bool, fit: Fit) -> None:
    """Write FS_model.yaml and the SavedModel final_model as asked. Warn about outdated exports."""
    outdated = ["saved_model", "saved_model.yaml"]
    if with_fs_file:
        writing.export_fs_file(model, folder.path / "FS_model.yaml")
    else:
        outdated.append("FS_model.yaml")
    if _writes_saved_model(fit):
        from tensorpotential.execution.tf import without_remarks

        _log.info(
            "The model %s is ready for use. Only its SavedModel is still to come", folder.path
        )
        with without_remarks():
            writing.export_saved_model(model, folder.path / "final_model", None, fit.jit_compile)
    else:
        outdated.append("final_model")
        if fit.export_final_model:
            _log.info("final_model is not written, because TensorFlow is not installed")
    for path in filter(Path.exists, map(folder.path.joinpath, outdated)):
        _log.warning("%s is left from before this run. -s and -sf write it anew", path)
