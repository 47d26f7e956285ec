"""Writes the input.yaml of `gracemaker --data`, for which the user gives only the data.

The cutoff, the size of the model and the optimizer's settings are chosen from the training data,
the time allowed and this machine. fine_tuning.py adds what is particular to a loaded model.
"""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from tensorpotential._support.atomic_write import backup_path, write_atomically
from tensorpotential._support.chemistry import covalent_distance
from tensorpotential._support.progress import working
from tensorpotential._support.yaml_text import Dumper
from tensorpotential.errors import InputError, suggest
from tensorpotential.execution.choice import has_gpu
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.potentials import get_preset_settings
from tensorpotential.training.input.fine_tuning import Tuning, potential_section, replayed_files
from tensorpotential.training.input.reading import apply_overrides, is_in_use, validated
from tensorpotential.training.input.settings import Fit, Input
from tensorpotential.training.sets.dataset import Dataset
from tensorpotential.training.sets.loading import data_paths, read_dataset
from tensorpotential.training.sets.samples import Sampler, bond_statistics
from tensorpotential.training.trainers.devices import cluster_position

# The first line of the file. A later run replaces only a file that begins with it.
HEADER = (
    "# Chosen by `gracemaker --data`. Change it as you like, and run `gracemaker` to fit again.\n"
)
DEFAULT_MINUTES = 30

_CUTOFF_RANGE = 5.0, 7.0  # Å
_NEIGHBORS = 64  # the cutoff includes at most about this many atoms,
_SHELLS = 2.4  # and spans at most this many nearest-neighbour distances
_RESOLUTION = 0.37  # Å of the cutoff for each function of the radial basis
_CORE_REACH = 0.9  # core repulsion ends within this fraction of the sum of two covalent radii
_VALIDATION_SHARE, _MOST_VALIDATION = 0.05, 500  # of the structures, and as a number
# The loss of one structure scatters by about this share of the mean. Epochs whose validation losses
# differ by less than the resulting standard error count as equally good.
_SPREAD_OF_LOSS = 0.5
_MOST_EPOCHS = 1000
_FEWEST_BATCHES = 50  # in an epoch; a small set gets smaller batches
_WANTED_EPOCHS = 30  # a wider model is chosen only if the time allows for this many epochs
_SECONDS_PER_CHANNEL = 7e-6  # for one atom in one epoch, on one core
_GPU_CORES = 50  # one GPU does the work of this many cores
# Each number of channels, with the amount of data (atoms times elements) that justifies it.
_WIDTHS = {16: 0, 24: 30_000, 32: 100_000, 48: 1_000_000}
# The channels and the highest degree of the harmonics, if the user names a size.
SIZES = {"small": (8, 3), "medium": (16, 4), "large": (32, 4)}
_ATOMS_FOR_TWO_LAYERS = 30_000
_STABILITY_WEIGHT = 0.003
_RATE_TO_GO_ON = 0.5  # of the first learning rate, when a fit goes on with more data


class _Recipe(NamedTuple):
    """The settings of the optimizer and the loss for one kind of fit."""

    learning_rate: float
    # Weight decay stands for what we expect before any data, so it weakens as the data grow.
    decay_per_epoch: float
    energy: tuple[float, float]  # the weight and the delta of Huber's loss
    forces: tuple[float, float]
    epochs: int
    fewest_updates: int  # for which a small data set gets more epochs


_ONE_LAYER = _Recipe(0.08, 0.4, (1500, 0.001), (35, 0.015), 200, 10_000)
# More layers multiply more weights, so the same decay would act more strongly.
_TWO_LAYERS = _Recipe(0.11, 0.1, (100, 0.005), (70, 0.007), 200, 30_000)
_LARGE_MODEL = _Recipe(0.02, 0.1, (300, 0.005), (35, 0.015), 200, 10_000)
_FINE_TUNING = _Recipe(0.004, 0, (300, 0.005), (35, 0.015), 50, 2_000)
_NEW_ELEMENTS = _Recipe(0.02, 0, (300, 0.005), (35, 0.015), 100, 5_000)

_log = logging.getLogger(__name__)


def write_automatic_input(
    path: Path,
    files: Sequence[str],
    test_files: Sequence[str] | None,
    overrides: Sequence[str],
    tuning: Tuning | None = None,
    size: str | None = None,
) -> tuple[Input, Dataset]:
    """Choose all settings for these data files, and write them to `path`.

    It returns the settings and the training data, so that the fit need not read the data again.
    `size` is one of SIZES. Without it, the data and the time decide how large the model is.
    """
    if size is not None and size not in SIZES:
        raise InputError(f"there is no size {size!r}. {suggest(size, SIZES)}")
    if size and tuning:
        raise InputError("a model that is fine-tuned keeps its size. Leave the size out.")
    if cluster_position()[1] > 1:
        raise InputError("--data runs on one machine. Run it with --check first, and then fit.")
    data: dict[str, Any] = {"filename": _names(files)}
    data |= {"test_filename": _names(test_files)} if test_files else {}
    _require_replaceable(path)

    # The overrides that affect the choices are needed before the data are read.
    early = [
        x
        for x in overrides
        if x.lstrip().startswith(("data", "fit.minutes", "fit.maxiter", "fit.trainer"))
    ]
    draft: dict[str, Any] = {"data": dict(data), "potential": {}, "fit": {}}
    apply_overrides(draft, early)
    given = validated(draft, lambda keys: "--set")
    model, source = tuning.load() if tuning else (None, {})
    train = read_dataset(data_paths(given.data)[0], given.data)
    if tuning and model and (old := replayed_files(tuning, model, train, given.data, path.parent)):
        data |= {"filename": [*files, *old], "files": old}
        draft["data"] = dict(data)
        apply_overrides(draft, early)
        given = validated(draft, lambda keys: "--set")
        train = read_dataset(data_paths(given.data)[0], given.data)

    minutes = given.fit.minutes or DEFAULT_MINUTES
    on_gpu = given.fit.trainer != "native" and has_gpu("tensorflow", thorough=True)
    cores = _GPU_CORES if on_gpu else usable_cpus()
    if held_out := min(round(_VALIDATION_SHARE * len(train)) or len(train) // 5, _MOST_VALIDATION):
        data["validation_size"] = held_out
    elif given.data.test_filename:
        raise InputError("--test-data needs five training structures: one is for validation.")
    document: dict[str, Any] = {"seed": 1}
    if model and tuning and tuning.goes_on:
        potential, recipe = _going_on(train, source)
    elif model:
        potential = source | potential_section(
            model, train, _core_radii(train), _has_energies(train)
        )
        recipe = _NEW_ELEMENTS if "add_elements" in potential else _FINE_TUNING
    else:
        with working("Choosing the cutoff"):
            document["cutoff"] = _cutoff(train)
        core_seconds = minutes * 60 * cores
        potential, recipe = _potential(train, document["cutoff"], core_seconds, on_gpu, size)
    fit = _fit(train, given.fit, cores, recipe)
    fit |= {"stability_weight": _STABILITY_WEIGHT} if "free_atom_energies" in potential else {}
    if held_out:
        fit["prefer_last_within"] = round(_SPREAD_OF_LOSS / math.sqrt(held_out), 3)
    if model:
        fit |= dict.fromkeys(["reset_epoch_and_step", "reset_optimizer", "eval_init_stats"], True)
    data |= {"reference_energy": 0} if _has_any(train, "energy") else {}
    document |= {"data": data, "potential": potential, "fit": fit}
    apply_overrides(document, overrides)
    settings = validated(document, lambda keys: "--set")
    _write(path, document)
    return settings, train


def _write(path: Path, document: dict[str, Any]) -> None:
    """Write the file, and keep a backup of a different earlier one."""
    text = yaml.dump(document, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=100)
    content, copy = (HEADER + text).encode(), {}
    if path.exists() and (former := path.read_bytes()) != content:
        if is_in_use(path):
            if len({re.sub(rb"(?m)^seed: .*", b"", x) for x in (former, content)}) == 1:
                return _log.info("%s stays as it is: a fit with another seed is using it", path)
            raise InputError(
                f"a running fit uses {path}, and --data would replace it. Name another file: "
                "gracemaker NAME.yaml --data ..."
            )
        copy[backup_path(path)] = former
    write_atomically({**copy, path: content})
    for kept in copy:
        _log.warning("Kept the former %s as %s", path, kept)
    _log.info("Wrote %s", path)


def _names(files: Sequence[str]) -> str | list[str]:
    return files[0] if len(files) == 1 else list(files)


def _has_any(train: Dataset, *columns: str) -> bool:
    """Whether any structure has a value in any of these columns of the summary."""
    return any(train.summary.has(column).any() for column in columns)


def _has_energies(train: Dataset) -> bool:
    return _has_any(train, "energy", "corrected_energy")


def _require_replaceable(path: Path) -> None:
    """Refuse to replace a file that `gracemaker --data` has not written."""
    if path.exists():
        with path.open("rb") as file:
            if file.readline(200) != HEADER.encode():
                raise InputError(
                    f"{path} exists, and --data would replace it. Move it away, or name another "
                    "file: gracemaker NAME.yaml --data ..."
                )


def _is_molecular(train: Dataset) -> bool:
    return bool(train.summary["is_bulk"].mean() < 0.5)


def _cutoff(train: Dataset) -> float:
    """A cutoff in Å, from the distances between neighbours in a sample of the data."""
    elements, nearest, farthest = train.summary.elements, [], []
    sampler = Sampler(elements, np.full((len(elements),) * 2, _CUTOFF_RANGE[1]))
    for frame in train.sample(100):
        sample = sampler(frame)
        lengths, counts = np.linalg.norm(sample.bonds.vectors, axis=1), sample.neighbor_counts
        for own in np.split(lengths, np.cumsum(counts)[:-1])[:: len(counts) // 16 + 1]:
            padded = np.sort(np.append(own, [_CUTOFF_RANGE[1]] * _NEIGHBORS))
            nearest.append(padded[0])
            farthest.append(padded[_NEIGHBORS - 1])
    wanted = min(np.median(farthest), _SHELLS * np.median(nearest))
    return round(float(np.clip(wanted, *_CUTOFF_RANGE)), 1)


def _core_radii(train: Dataset) -> dict[tuple[str, str], float]:
    """For each pair of elements, the distance in Å below which core repulsion (ZBL) acts.

    It lies below all distances in the data, so the model does not have to cancel the repulsion.
    """
    elements = train.summary.elements
    reach = _CORE_REACH * np.array([[covalent_distance(a, b) for a in elements] for b in elements])
    shortest = bond_statistics(train, Sampler(elements, reach)).shortest
    own = np.array([shortest.get((x, x), reach[k, k]) for k, x in enumerate(elements)])
    # Data often have alloys only in relaxed structures. In MD, atoms of different elements come as
    # close as atoms of the same element, so their repulsion must not begin further out.
    reach = np.minimum(reach, (own[:, None] + own) / 2)
    return {
        (first, second): math.floor(100 * min(shortest.get((first, second), np.inf), reach[i, j]))
        / 100
        for i, first in enumerate(elements)
        for j, second in enumerate(elements[i:], i)
    }


def _seconds_per_channel(train: Dataset) -> float:
    """The time that one channel of the model takes in one epoch, on one core.

    It grows with the first few elements, because each of them has its own sums over neighbours.
    """
    return train.atom_count * _SECONDS_PER_CHANNEL * (2 + min(len(train.summary.elements), 4)) / 3


def _potential(
    train: Dataset, cutoff: float, core_seconds: float, on_gpu: bool, size: str | None
) -> tuple[dict[str, Any], _Recipe]:
    """The section `potential`, with this size, or the largest that data and time justify."""
    atoms, recipe = train.atom_count, _ONE_LAYER
    radial = {
        "basis_type": "SBessel",
        "n_rad_base": round(cutoff / _RESOLUTION),
        "mlp_radial": False,
    }
    if on_gpu and atoms >= _ATOMS_FOR_TWO_LAYERS and not size:
        preset, recipe = "GRACE_2LAYER_latest", _LARGE_MODEL
        kwargs = (get_preset_settings(preset) or {})["small"]
        del kwargs["rcut"]
    elif _is_molecular(train):
        # An atom of a molecule has few neighbours, so a second layer costs little and gains much.
        preset, recipe = "GRACE_2LAYER_v1_24", _TWO_LAYERS
        width = SIZES[size][0] if size else 24
        kwargs = {"lmax": [3, 2], "indicator_lmax": 2, "max_order": 3, "n_rad_max": [width] * 2}
        kwargs |= {"n_mlp_dens": 8, "embedding_size": 16} | radial
    else:
        affordable = core_seconds / (_WANTED_EPOCHS * _seconds_per_channel(train))
        data_size = atoms * len(train.summary.elements)
        widths = [n for n, least in _WIDTHS.items() if data_size >= least and n <= affordable]
        width, lmax = SIZES[size] if size else (max(widths, default=min(_WIDTHS)), 4)
        preset = "GRACE_1LAYER_v1_24"
        kwargs = {"lmax": lmax, "n_rad_max": width, "n_mlp_dens": width // 2}
        kwargs |= {"embedding_size": width} | radial
    kwargs["zbl_cutoff"] = {"".join(pair): x for pair, x in _core_radii(train).items()}
    free_atoms = {"free_atom_energies": "auto"} if _has_energies(train) else {}
    return {"preset": preset, "kwargs": kwargs, "scale": True} | free_atoms, recipe


def _going_on(train: Dataset, source: dict[str, str]) -> tuple[dict[str, Any], _Recipe]:
    """The section `potential` for a model of `_potential` whose data have grown."""
    recipe = _TWO_LAYERS if _is_molecular(train) else _ONE_LAYER
    cores = {"".join(pair): x for pair, x in _core_radii(train).items()}
    potential = source | {"zbl_cutoff": cores, "free_atom_energies": "auto"}
    return potential, recipe._replace(learning_rate=_RATE_TO_GO_ON * recipe.learning_rate)


def _loss(train: Dataset, recipe: _Recipe) -> dict[str, Any]:
    """The section `fit.loss`, with a term for each kind of label in the data.

    Huber's loss with a small delta is close to the absolute error, so a few bad labels cannot
    dominate.
    """
    terms = {
        "energy": (*recipe.energy, _has_energies(train)),
        "forces": (*recipe.forces, _has_any(train, "force_squares")),
        "stress": (10, 0.01, train.summary["has_stress"].any()),
    }
    has_any = any(is_labelled for *_, is_labelled in terms.values())
    return {
        name: {"type": "huber", "weight": weight, "delta": delta}
        for name, (weight, delta, is_labelled) in terms.items()
        if is_labelled or not has_any  # without any label, the fit reports what is missing
    }


def _fit(train: Dataset, given: Fit, cores: int, recipe: _Recipe) -> dict[str, Any]:
    """The section `fit`.

    Nothing in it depends on a forecast of the fit's length, since the clock may end it at any time.
    """
    atoms_in_batch = np.clip(100 * cores, 200, 400)
    structures = round(atoms_in_batch * len(train) / train.atom_count)
    batch_size = max(min(structures, len(train) // _FEWEST_BATCHES), 2)
    updates = math.ceil(len(train) / batch_size)
    epochs = given.maxiter
    if epochs == "auto":
        epochs = min(max(recipe.fewest_updates // updates, recipe.epochs), _MOST_EPOCHS)
    decay = float(f"{recipe.decay_per_epoch / max(updates, _FEWEST_BATCHES):.2g}")
    return {
        "loss": _loss(train, recipe),
        "optimizer": "Adam",
        "opt_params": {
            "soap": True,
            "learning_rate": recipe.learning_rate,
            "beta_1": 0.95,
            "beta_2": 0.99,
            "clipnorm": 1.0,
            **({"weight_decay": decay, "decay_all": True} if decay else {}),
            "use_ema": True,
            "ema_momentum": "auto",
        },
        "scheduler": "cosine_decay",
        "scheduler_params": {
            "minimum_learning_rate": 1e-4,
            "warmup_epochs": round(min(100 / updates, epochs / 20), 4),
        },
        "maxiter": epochs,
        "minutes": given.minutes or DEFAULT_MINUTES,
        "batch_size": batch_size,
        "test_batch_size": 32,
        "checkpoint_freq": max(500 // updates, 1),
    }
