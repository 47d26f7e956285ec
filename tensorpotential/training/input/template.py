"""Writes the commented input.yaml of `gracemaker -t`, from the answers to its questions.

The defaults of the answers are here too. cli/_wizard.py asks the questions.
"""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tensorpotential._support.limits import MAX_COUNT
from tensorpotential.foundation.published import CATALOG
from tensorpotential.potentials import get_preset_settings
from tensorpotential.training.input import settings

OPTIMIZERS = tuple(settings.DEFAULT_OPT_PARAMS)
PRESETS = (
    "GRACE_1LAYER_latest",
    "GRACE_2LAYER_latest",
    "GRACE_1LAYER_v1_24",
    "GRACE_2LAYER_v1_24",
    "FS",
)


def _foundation_models() -> dict[str, dict[str, dict[str, str]]]:
    """The names of the published models, by depth, then training data, then size."""
    tree: dict[str, dict[str, dict[str, str]]] = {}
    for size, data in itertools.product(("small", "medium", "large"), ("OAM", "OMAT", "SMAX-OMAT")):
        for model in CATALOG:
            if (model.size, model.data) == (size, data):
                tree.setdefault(model.depth, {}).setdefault(data, {})[size] = model.name
    return tree


FOUNDATION_MODELS = _foundation_models()


def recommended_variables(foundation_model: str) -> list[str]:
    """The prefixes of the variables to train when a foundation model is fine-tuned.

    They are the linear maps that feed the read-out and the next layer. For an FS model the list is
    empty, which means that all variables are trained.
    """
    depth = foundation_model.split("-")[1]
    names = {
        "FS": [],
        "1L": ["rho"],
        "2L": ["I2", "rho", "I1"],
        "3L": ["rho1", "rho2", "rho3", "eq1", "eq2"],
    }[depth]
    if foundation_model in ("GRACE-2L-OAM", "GRACE-2L-OMAT"):  # the first generation's names
        names = ["I_out", "I0"]
    return [f"{name}/reducing_" for name in names]


def preset_size(preset: str, size: str) -> tuple[float, dict[str, Any]]:
    """The cutoff and the other arguments of a preset in the size "small", "medium" or "large"."""
    arguments = (get_preset_settings(preset) or {})[size]
    return float(arguments.pop("rcut")), arguments


@dataclass(frozen=True)
class FineTune:
    """The fit starts from a published foundation model."""

    name: str = FOUNDATION_MODELS["1L"]["OAM"]["medium"]
    frozen: bool = True  # whether only the recommended variables are trained


@dataclass(frozen=True)
class FromScratch:
    """The fit starts from a preset with random weights."""

    preset: str = PRESETS[0]
    size: str = "medium"
    cutoff: float | None = None  # None takes that of the preset
    dtype: str = "float32"


@dataclass(frozen=True)
class Continue:
    """The fit starts from the checkpoint of an earlier fit."""

    model_file: str
    checkpoint: str


Start = FineTune | FromScratch | Continue


@dataclass(frozen=True)
class Weights:
    """The weights of the terms of the loss. The stress is fitted only if it has one."""

    energy: float = 16
    forces: float = 32
    stress: float | None = None


@dataclass(frozen=True)
class Switch:
    """A change of the loss's weights and of the learning rate, late in the fit."""

    after: float = 0.75  # a fraction of the fit
    weights: Weights = Weights(128, 32)
    rate_factor: float = 0.1  # on the learning rate


@dataclass(frozen=True)
class Answers:
    """All that the user has chosen. None stands for a default that depends on other answers."""

    train_file: str
    start: Start = FineTune()
    test_file: str | None = None
    test_fraction: float = 0.05  # without a test file
    optimizer: str | None = None
    loss_type: str = "huber"
    delta: float = 0.01
    weights: Weights = Weights()
    switch: Switch | None = None  # it applies to Adam alone
    energy_weighting: bool = False
    batch_size: int = 16
    length: int | None = None  # updates of Adam, or iterations of the others


def default_optimizer(start: Start) -> str:
    """A quasi-Newton optimizer for FS models, which have few weights, and otherwise Adam."""
    if isinstance(start, FromScratch) and start.preset == "FS":
        return "BFGS"
    return "L-BFGS-B" if isinstance(start, FineTune) and "-FS-" in start.name else "Adam"


def default_checkpoint(model_file: str) -> str:
    """The best checkpoint that exists beside a model.yaml, or else the latest one."""
    names = ["checkpoints/checkpoint.best_test_loss", "checkpoints/checkpoint", "checkpoint"]
    prefixes = [str(Path(model_file).parent / name) for name in names]
    return next((x for x in prefixes if os.path.exists(f"{x}.index")), prefixes[0])


def default_length(start: Start, optimizer: str) -> int:
    """The suggested number of updates of Adam, or of iterations of another optimizer."""
    return settings.default_length(optimizer, is_fine_tuning=not isinstance(start, FromScratch))


def render(answers: Answers) -> str:
    """The text of the input file."""
    start = answers.start
    if isinstance(start, FromScratch):
        cutoff = _line("cutoff", start.cutoff or preset_size(start.preset, start.size)[0], "Å")
    else:
        cutoff = _line("cutoff", "n/a", "a loaded model keeps its own cutoff")
    blocks = [
        [
            "# Run `gracemaker` in this folder to fit, or `gracemaker --check` to test this file.",
            _line("seed", 1, "the results go to seed/1/"),
            cutoff,
        ],
        _block("data", _data(answers)),
        _block("potential", _potential(start)),
        _block("fit", _fit(answers)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _data(answers: Answers) -> list[str]:
    lines = [_line("filename", answers.train_file)]
    if answers.test_file is not None:
        lines.append(_line("test_filename", answers.test_file))
    else:
        lines.append(_line("test_size", answers.test_fraction, "the fraction set aside for tests"))
    return [*lines, _line("reference_energy", 0, "or auto, or eV to subtract, as {Al: -0.2}")]


def _potential(start: Start) -> list[str]:
    if isinstance(start, FineTune):
        return [
            _line("finetune_foundation_model", start.name),
            _line("reduce_elements", True, "keep only the elements of the data"),
            _line("shift", "auto", "move the model's zero of energy to that of the data"),
        ]
    if isinstance(start, Continue):
        return [_line("filename", start.model_file), _line("checkpoint_name", start.checkpoint)]
    return [
        _line("preset", start.preset, start.size),
        *_mapping("kwargs", preset_size(start.preset, start.size)[1]),
        _line("scale", True, "scale the output by the RMS of the forces"),
        _line("param_dtype", start.dtype),
    ]


def _fit(answers: Answers) -> list[str]:
    start = answers.start
    optimizer = answers.optimizer or default_optimizer(start)
    length = answers.length or default_length(start, optimizer)
    switch = answers.switch if optimizer == "Adam" else None
    lines = _block("loss", _loss(answers, switch))
    if answers.energy_weighting:
        weighting = settings.Weighting(DFup=50.0, wlow=0.75)
        lines += _mapping("weighting", weighting.model_dump(exclude_none=True, exclude={"reftype"}))
        lines.append(_line("compute_convex_hull", True, "structures near the hull count most"))

    lines += ["", _line("optimizer", optimizer)]
    if optimizer == "Adam":
        lines += _adam(0.008 if isinstance(start, FromScratch) else 0.001, switch is not None)
        lines.append(_line("target_total_updates", length, "the number of epochs follows from it"))
    else:
        tolerance = settings.DEFAULT_OPT_PARAMS[optimizer]["gtol"]
        options = {"maxcor": 100, "maxls": 20, "gtol": tolerance, "iprint": -1}
        lines.append(_line("opt_params", options))
        lines.append(_line("maxiter", length))

    lines.append("")
    if isinstance(start, FineTune) and start.frozen and (free := recommended_variables(start.name)):
        lines.append(_line("trainable_variable_names", free, "all others are frozen"))
    if isinstance(start, Continue):
        lines.append(_line("reset_epoch_and_step", True, "count the epochs anew"))
    if not isinstance(start, FromScratch):
        lines.append(_line("eval_init_stats", True, "record the errors before the first update"))
    return [
        *lines,
        _line("batch_size", answers.batch_size, "structures"),
        _line("test_batch_size", min(4 * answers.batch_size, MAX_COUNT)),
        _line("train_shuffle", True),
        _line("checkpoint_freq", 2, "epochs"),
        _line("progressbar", True),
    ]


def _loss(answers: Answers, switch: Switch | None) -> list[str]:
    def terms(weights: Weights, shape: dict[str, Any]) -> list[str]:
        given = {name: x for name, x in vars(weights).items() if x is not None}
        return [_line(name, {"weight": x, **shape}) for name, x in given.items()]

    delta = {"delta": answers.delta} if answers.loss_type == "huber" else {}
    lines = terms(answers.weights, {"type": answers.loss_type, **delta})
    if switch is None:
        return lines
    later = [
        _line("after_iter", switch.after, "this fraction of the fit"),
        _line("learning_rate_reduction_factor", switch.rate_factor),
        *terms(switch.weights, {}),
    ]
    return lines + _block("switch", later)


def _adam(rate: float, has_switch: bool) -> list[str]:
    parameters = [
        _line("learning_rate", rate),
        _line("use_ema", True, "test and export a moving average of the weights"),
        _line("ema_momentum", settings.AdamParams().ema_momentum),
        _line("weight_decay", None),
        _line("clipnorm", 1.0),
    ]
    schedule: dict[str, Any] = {"minimum_learning_rate": rate / 12}
    if has_switch:
        schedule |= {"patience": 50, "reduction_factor": 0.8, "stop_at_min": True}
    return [
        *_block("opt_params", parameters),
        _line("scheduler", "reduce_on_plateau" if has_switch else "cosine_decay"),
        *_mapping("scheduler_params", schedule),
    ]


def _block(key: str, lines: list[str]) -> list[str]:
    return [f"{key}:", *(f"  {line}" if line else "" for line in lines)]


def _mapping(key: str, values: dict[str, Any]) -> list[str]:
    return _block(key, [_line(name, x) for name, x in values.items()])


def _line(key: str, value: Any, comment: str = "") -> str:
    """One line of YAML, with the value in flow style."""
    # Quote any text that is not a plain word. PyYAML would write the text 1e3 without quotes, and
    # our reader would take it for a number.
    is_plain = not isinstance(value, str) or re.fullmatch(r"[A-Za-z/][\w./-]*", value, re.ASCII)
    text = yaml.safe_dump(
        [value],
        default_style=None if is_plain else '"',
        default_flow_style=True,
        allow_unicode=True,
        sort_keys=False,
        width=1_000_000,
    )
    return f"{key}: {text.strip()[1:-1]}" + (f"  # {comment}" if comment else "")
