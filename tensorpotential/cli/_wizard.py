"""Asks the questions of `gracemaker -t`, and writes input.yaml from the answers.

Each function for a part of the file asks its questions, and returns its lines of YAML.
training/input/template.py has the models to choose from and the recommended settings.
"""

import contextlib
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, TypeVar

from tensorpotential._support.atomic_write import scratch_beside, write_atomically
from tensorpotential._support.limits import MAX_COUNT
from tensorpotential._support.precision import PRECISIONS
from tensorpotential.errors import InputError, printable
from tensorpotential.foundation import registry
from tensorpotential.training.input import template
from tensorpotential.training.input.reading import DEFAULT_PATH
from tensorpotential.training.input.settings import default_length
from tensorpotential.training.input.template import block, line, mapping

T = TypeVar("T")

_MOST_ATTEMPTS = 20  # for one question, so that `yes | gracemaker -t` ends


def run_wizard(path: Path) -> None:
    """Ask about the data, the model and the fit, and write the input file to `path`."""
    if sys.stdin is not None and sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (it gives input() line editing)
    if os.path.lexists(path) and not _confirm(f"{path} exists. Overwrite it?"):
        _say(f"{path} is left as it was.")
        return
    with scratch_beside(path):  # refuse a read-only folder before the user answers anything
        pass
    _say("Enter takes the answer in brackets. The first letters of a choice are enough.")
    write_atomically({path: _interview().encode()})
    command = "gracemaker" if path == DEFAULT_PATH else shlex.join(["gracemaker", str(path)])
    _say(f"\nWrote {path}. Look it over, and start the fit with `{command}`.")


class _Start(NamedTuple):
    """What the choice of the starting model puts into the file."""

    potential: list[str]  # the lines of that section
    fit: list[str]  # further lines of that section
    optimizer: str = "Adam"  # the one to suggest; an FS model gets a quasi-Newton one
    cutoff: float | None = None  # only a new model needs one


def _interview() -> str:
    """Ask all questions, and return the text of the input file."""
    starts = {"fine-tune": _fine_tune, "from scratch": _from_scratch, "continue": _continue}
    kind = _choose("\nKind of fit", starts, "fine-tune")
    data = _data()
    _say("\nModel")
    start = starts[kind]()
    remark = "Å" if start.cutoff else "a loaded model keeps its own cutoff"
    head = [
        "# Run `gracemaker` in this folder to fit, or `gracemaker --check` to test this file.",
        line("seed", 1, "the results go to seed/1/"),
        line("cutoff", start.cutoff or "n/a", remark),
    ]
    fit = _fit(start, is_new=kind == "from scratch")
    blocks = [head, block("data", data), block("potential", start.potential), block("fit", fit)]
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def _data() -> list[str]:
    _say("\nData")
    train = line("filename", _file("Training data file"))
    if _confirm("Is the test set a file of its own?"):
        test = line("test_filename", _file("Test data file"))
    else:
        fraction = _number("Fraction to set aside for tests", 0.05, below=1)
        test = line("test_size", fraction, "the fraction set aside for tests")
    return [train, test, line("reference_energy", 0, "or auto, or eV to subtract, as {Al: -0.2}")]


def _fine_tune() -> _Start:
    models = template.FOUNDATION_MODELS
    depth = _choose("Foundation model: FS, or the number of layers", models, "1L")
    by_size = models[depth][_choose("Trained on", models[depth], "OAM")]
    name = by_size[_choose("Size", by_size, "medium" if "medium" in by_size else min(by_size))]
    _say(f"That is {name}. Model license: {registry.lookup(name).terms}.")
    potential = [
        line("finetune_foundation_model", name),
        line("reduce_elements", True, "keep only the elements of the data"),
        line("shift", "auto", "move the model's zero of energy to that of the data"),
    ]
    free, fit = template.recommended_variables(name), []
    if free and _confirm("Freeze all but the recommended weights?", default=True):
        fit.append(line("trainable_variable_names", free, "all others are frozen"))
    return _Start(potential, fit, "L-BFGS-B" if depth == "FS" else "Adam")


def _from_scratch() -> _Start:
    preset = _choose("Preset", template.PRESETS, template.PRESETS[0])
    size = _choose("Size", ["small", "medium", "large"], "medium")
    usual_cutoff, arguments = template.preset_size(preset, size)
    cutoff = _number("Cutoff in Å", usual_cutoff)
    potential = [
        line("preset", preset, size),
        *mapping("kwargs", arguments),
        line("scale", True, "scale the output by the RMS of the forces"),
        line("param_dtype", _choose("Precision of the weights", PRECISIONS, "float32")),
    ]
    return _Start(potential, [], "BFGS" if preset == "FS" else "Adam", cutoff)


def _continue() -> _Start:
    model_file = _file("The model.yaml to start from")
    checkpoint = _file("Its checkpoint", template.default_checkpoint(model_file), ".index")
    potential = [line("filename", model_file), line("checkpoint_name", checkpoint)]
    return _Start(potential, [line("reset_epoch_and_step", True, "count the epochs anew")])


def _fit(start: _Start, is_new: bool) -> list[str]:
    _say("\nOptimizer and loss")
    optimizer = _choose("Optimizer", template.OPTIMIZERS, start.optimizer)
    shape: dict[str, object] = {"type": _choose("Loss", ["huber", "square"], "huber")}
    if shape["type"] == "huber":
        shape["delta"] = _number("Huber's delta", 0.01)
    weights = _weights({"energy": 16, "forces": 32})
    if _confirm("Fit the stress too?"):
        weights |= _weights({"stress": 128})
    terms = [line(name, {"weight": x, **shape}) for name, x in weights.items()]
    switch = _switch(weights) if optimizer == "Adam" else []
    lines = block("loss", terms + switch)

    _say("\nWeighting, batches and length")
    if _choose("Weights of the structures", ["uniform", "energy-based"], "uniform") != "uniform":
        lines += template.energy_weighting()
    batch_size = _count("Structures in a batch", 16)
    length = default_length(optimizer, is_fine_tuning=not is_new)
    lines += ["", line("optimizer", optimizer)]
    if optimizer == "Adam":
        lines += template.adam(0.008 if is_new else 0.001, bool(switch))
        length = _count("Number of updates", length)
        lines.append(line("target_total_updates", length, "the number of epochs follows from it"))
    else:
        lines += template.quasi_newton(optimizer)
        lines.append(line("maxiter", _count("Number of iterations", length)))

    lines += ["", *start.fit]
    if not is_new:
        lines.append(line("eval_init_stats", True, "record the errors before the first update"))
    return [
        *lines,
        line("batch_size", batch_size, "structures"),
        line("test_batch_size", min(4 * batch_size, MAX_COUNT)),
        line("train_shuffle", True),
        line("checkpoint_freq", 2, "epochs"),
        line("progressbar", True),
    ]


def _weights(defaults: dict[str, float]) -> dict[str, float]:
    """Ask for the weight of each of these terms of the loss."""
    return {name: _number(f"Weight of the {name}", x) for name, x in defaults.items()}


def _switch(weights: dict[str, float]) -> list[str]:
    """The lines that change these weights and the learning rate late in the fit, if any."""
    if not _confirm("Switch to other weights late in the fit?"):
        return []
    after = _number("After what fraction of the fit", 0.75, below=1)
    lines = [
        line("after_iter", after, "this fraction of the fit"),
        line("learning_rate_reduction_factor", _number("Factor on the learning rate", 0.1)),
    ]
    later = _weights(weights | {"energy": 128, "forces": 32})
    return block("switch", lines + [line(name, {"weight": x}) for name, x in later.items()])


def _choose(question: str, choices: Collection[str], default: str) -> str:
    """Ask for one of the choices. Any part of a name is enough if only one choice has it."""

    def parse(text: str) -> str:
        word = text.lower()
        for matches in (str.__eq__, str.startswith, str.__contains__):
            if len(found := [x for x in choices if matches(x.lower(), word)]) == 1:
                return found[0]
        raise ValueError(f"Choose one of: {', '.join(choices)}.")

    if len(choices) == 1:
        return default
    return _ask(f"{question} ({', '.join(choices)})", default, parse)


def _confirm(question: str, default: bool = False) -> bool:
    def parse(text: str) -> bool:
        if text.lower() not in ("y", "yes", "n", "no"):
            raise ValueError("Answer yes or no.")
        return text.lower().startswith("y")

    return _ask(question, "yes" if default else "no", parse)


def _number(question: str, default: float, below: float = math.inf) -> float:
    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < (value := float(text)) < below:
                return int(text) if text.isdigit() else value
        limit = "" if math.isinf(below) else f" and below {below}"
        raise ValueError(f"Give a number above 0{limit}, such as {default}.")

    return _ask(question, str(default), parse)


def _count(question: str, default: int) -> int:
    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if (value := float(text)).is_integer() and 0 < value < MAX_COUNT:
                return int(value)
        raise ValueError(f"Give a whole number above 0, such as {default}.")

    return _ask(question, str(default), parse)


def _file(question: str, default: str | None = None, suffix: str = "") -> str:
    """Ask for a file's name. A note says so if it does not exist, with or without `suffix`."""

    def parse(text: str) -> str:
        if re.search(r"[\0\ud800-\udfff]", text):
            raise ValueError("That file name is not valid UTF-8. Rename the file.")
        # Terminals quote or escape a file that is dragged into them.
        if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"" and not os.path.exists(text):
            text = text[1:-1]
        elif not os.path.exists(text) and os.path.exists(plain := re.sub(r"\\(.)", r"\1", text)):
            text = plain
        text = os.path.expanduser(text)
        # input.yaml would read a leading ~ as a home folder, and None as no value.
        return os.path.abspath(text) if text.startswith("~") or text == "None" else text

    name = _ask(question, default, parse)
    if not (os.path.exists(name) or os.path.exists(name + suffix)):
        _say(f"Note: there is no {name} yet.")
    return name


def _ask(question: str, default: str | None, parse: Callable[[str], T]) -> T:
    """Ask until the answer is usable. `parse` refuses one with a ValueError that says why."""
    prompt = f"{question}: " if default is None else f"{question} [{default}]: "
    for _ in range(_MOST_ATTEMPTS):
        try:
            typed = _read(prompt)
            if text := typed or default:
                return parse(text)
        except ValueError as error:
            _say(str(error))
            continue
        if typed is None:
            break
        _say("This needs an answer.")
    raise InputError(f"no usable answer to {question.strip()!r}, so nothing was written.")


def _read(prompt: str) -> str | None:
    """Read one answer, or return None at the end of the input."""
    try:
        text = input(_printable(prompt)).lstrip("\ufeff").strip() if sys.stdin is not None else None
    except EOFError:
        text = None
    if text is None or not sys.stdin.isatty():
        _say(text or "")  # as a terminal would echo it
    return text


def _say(text: str) -> None:
    print(_printable(text))


def _printable(text: str) -> str:
    """The text without control characters, and without letters that stdout cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "replace").decode(encoding)
