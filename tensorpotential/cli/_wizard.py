"""Asks the questions of `gracemaker -t`. training/input/template.py turns them into input.yaml."""

import contextlib
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tensorpotential._support.atomic_write import scratch_beside, write_atomically
from tensorpotential._support.limits import MAX_COUNT
from tensorpotential.errors import InputError, printable
from tensorpotential.foundation import registry
from tensorpotential.training.input import template
from tensorpotential.training.input.reading import DEFAULT_PATH
from tensorpotential.training.input.template import Answers, Switch, Weights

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
    write_atomically({path: template.render(_interview()).encode()})
    command = "gracemaker" if path == DEFAULT_PATH else shlex.join(["gracemaker", str(path)])
    _say(f"\nWrote {path}. Look it over, and start the fit with `{command}`.")


def _interview() -> Answers:
    starts = {"fine-tune": _fine_tune, "from scratch": _from_scratch, "continue": _continue}
    kind = _choose("\nKind of fit", starts, "fine-tune")

    _say("\nData")
    answers = Answers(_file("Training data file"))
    if _confirm("Is the test set a file of its own?"):
        answers = replace(answers, test_file=_file("Test data file"))
    else:
        fraction = _number("Fraction to set aside for tests", answers.test_fraction, below=1)
        answers = replace(answers, test_fraction=fraction)

    _say("\nModel")
    start = starts[kind]()

    _say("\nOptimizer and loss")
    optimizer = _choose("Optimizer", template.OPTIMIZERS, template.default_optimizer(start))
    loss_type = _choose("Loss", ["huber", "square"], answers.loss_type)
    delta = _number("Huber's delta", answers.delta) if loss_type == "huber" else answers.delta
    weights = _weights(answers.weights)
    if _confirm("Fit the stress too?"):
        weights = replace(weights, stress=_number("Weight of the stress", 128))
    switch = _switch(weights) if optimizer == "Adam" else None

    _say("\nWeighting, batches and length")
    weighting = _choose("Weights of the structures", ["uniform", "energy-based"], "uniform")
    steps = "updates" if optimizer == "Adam" else "iterations"
    return replace(
        answers,
        start=start,
        optimizer=optimizer,
        loss_type=loss_type,
        delta=delta,
        weights=weights,
        switch=switch,
        energy_weighting=weighting != "uniform",
        batch_size=_count("Structures in a batch", answers.batch_size),
        length=_count(f"Number of {steps}", template.default_length(start, optimizer)),
    )


def _fine_tune() -> template.Start:
    models = template.FOUNDATION_MODELS
    by_data = models[_choose("Foundation model: FS, or the number of layers", models, "1L")]
    by_size = by_data[_choose("Trained on", by_data, "OAM")]
    name = by_size[_choose("Size", by_size, "medium" if "medium" in by_size else min(by_size))]
    _say(f"That is {name}. Model license: {registry.lookup(name).terms}.")
    can_freeze = bool(template.recommended_variables(name))
    frozen = can_freeze and _confirm("Freeze all but the recommended weights?", default=True)
    return template.FineTune(name, frozen)


def _from_scratch() -> template.Start:
    default = template.FromScratch()
    preset = _choose("Preset", template.PRESETS, default.preset)
    size = _choose("Size", ["small", "medium", "large"], default.size)
    cutoff = _number("Cutoff in Å", template.preset_size(preset, size)[0])
    dtype = _choose("Precision of the weights", ["float32", "float64"], default.dtype)
    return template.FromScratch(preset, size, cutoff, dtype)


def _continue() -> template.Start:
    model_file = _file("The model.yaml to start from")
    checkpoint = _file("Its checkpoint", template.default_checkpoint(model_file), ".index")
    return template.Continue(model_file, checkpoint)


def _weights(default: Weights) -> Weights:
    return Weights(
        _number("Weight of the energy", default.energy),
        _number("Weight of the forces", default.forces),
        None if default.stress is None else _number("Weight of the stress", default.stress),
    )


def _switch(before: Weights) -> Switch | None:
    if not _confirm("Switch to other weights late in the fit?"):
        return None
    default = Switch()
    after = _number("After what fraction of the fit", default.after, below=1)
    factor = _number("Factor on the learning rate", default.rate_factor)
    return Switch(after, _weights(replace(default.weights, stress=before.stress)), factor)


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
