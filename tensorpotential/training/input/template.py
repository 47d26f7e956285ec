"""The parts of the commented input.yaml that `gracemaker -t` writes.

It has the models to choose from, the recommended settings, and functions that make lines of YAML.
cli/_wizard.py asks the questions, and puts the file together.
"""

import itertools
import os
import re
from pathlib import Path
from typing import Any

import yaml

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


def default_checkpoint(model_file: str) -> str:
    """The best checkpoint that exists beside a model.yaml, or else the latest one."""
    names = ["checkpoints/checkpoint.best_test_loss", "checkpoints/checkpoint", "checkpoint"]
    prefixes = [str(Path(model_file).parent / name) for name in names]
    return next((x for x in prefixes if os.path.exists(f"{x}.index")), prefixes[0])


def adam(rate: float, has_switch: bool) -> list[str]:
    """The lines of `fit` for Adam's parameters and for its schedule."""
    parameters = [
        line("learning_rate", rate),
        line("use_ema", True, "test and export a moving average of the weights"),
        line("ema_momentum", settings.AdamParams().ema_momentum),
        line("weight_decay", None),
        line("clipnorm", 1.0),
    ]
    schedule: dict[str, Any] = {"minimum_learning_rate": rate / 12}
    if has_switch:
        schedule |= {"patience": 50, "reduction_factor": 0.8, "stop_at_min": True}
    return [
        *block("opt_params", parameters),
        line("scheduler", "reduce_on_plateau" if has_switch else "cosine_decay"),
        *mapping("scheduler_params", schedule),
    ]


def quasi_newton(optimizer: str) -> list[str]:
    """The lines of `fit` for the parameters of BFGS or L-BFGS-B."""
    tolerance = settings.DEFAULT_OPT_PARAMS[optimizer]["gtol"]
    return [line("opt_params", {"maxcor": 100, "maxls": 20, "gtol": tolerance, "iprint": -1})]


def energy_weighting() -> list[str]:
    """The lines of `fit` that favour structures of low energy."""
    weighting = settings.Weighting(DFup=50.0, wlow=0.75)
    return [
        *mapping("weighting", weighting.model_dump(exclude_none=True, exclude={"reftype"})),
        line("compute_convex_hull", True, "structures near the hull count most"),
    ]


def block(key: str, lines: list[str]) -> list[str]:
    """A key with these lines indented below it."""
    return [f"{key}:", *(f"  {text}" if text else "" for text in lines)]


def mapping(key: str, values: dict[str, Any]) -> list[str]:
    """A key with one line for each of the values below it."""
    return block(key, [line(name, x) for name, x in values.items()])


def line(key: str, value: Any, comment: str = "") -> str:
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
