"""Reads input.yaml, applies the `--set` flags, and checks the result.

An error names the file, the line and the key, and explains the problem without pydantic's jargon.
"""

import contextlib
import fcntl
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pydantic
import yaml

from tensorpotential._support.yaml_text import (
    compose_yaml,
    flag_from_text,
    parse_yaml,
    parse_yaml_text,
)
from tensorpotential.errors import InputError, ModelError, closest
from tensorpotential.training.input.consistency import check_consistency
from tensorpotential.training.input.settings import DEFAULT_OPT_PARAMS, BadKey, Fit, Input, Seed

Keys = tuple[Any, ...]  # the path to a value, such as ("fit", "maxiter")
DEFAULT_PATH = Path("input.yaml")

_ENDINGS_OF_TEXT_KEYS = ("name", "names", "path", "_key", "_model")
_KEYS_THAT_SET_DEFAULTS = [
    ("fit", x) for x in ("optimizer", "energy_loss_weight", "forces_loss_weight")
]
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def _load_document(path: Path) -> dict[str, Any]:
    try:
        document = parse_yaml(path)
    except ModelError as error:
        raise InputError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(
            f"{path} does not exist. Run `gracemaker --data FILE` to fit without one, "
            "or `gracemaker -t` to write one."
        ) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} has no keys. It needs the sections data, potential and fit.")
    return document


def read_input(path: Path, overrides: Sequence[str] = ()) -> Input:
    """Read and check an input file. The data and the model that it names are not opened.

    Each of the `overrides` is the value of a `--set` flag, such as "fit.maxiter=3".
    """
    document = _load_document(path)
    changed = apply_overrides(document, overrides)

    def place(keys: Keys) -> str:
        if any(keys[: len(other)] == other for other in changed):
            return "--set"
        where = f"{path}, line {line}" if (line := _line_of(path, keys)) else str(path)
        has_changed_part = any(other[: len(keys)] == keys for other in changed)
        return f"{where} with --set" if has_changed_part else where

    return validated(document, place)


def read_seed(path: Path | None, overrides: Sequence[str]) -> int:
    """Read only the seed, which names the folder seed/N of a fit.

    An export needs nothing else of the input file, so the default file may be missing.
    """
    document = _load_document(path) if path and (path != DEFAULT_PATH or path.exists()) else {}
    apply_overrides(document, overrides)
    seed = with_types(document.get("seed"))
    try:
        return pydantic.TypeAdapter(Seed).validate_python(1 if seed is None else seed)
    except pydantic.ValidationError:
        problem = f"seed cannot be {reprlib.repr(seed)}. Give the N of the folder seed/N."
        raise InputError(f"{path or '--set'}: {problem}") from None


@contextlib.contextmanager
def marked_in_use(path: Path) -> Iterator[None]:
    """Hold a shared lock on the input file while a fit runs.

    A restart needs the file unchanged, so `gracemaker --data` does not replace a locked one.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            if path.is_file():
                fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_SH)
        yield


def is_in_use(path: Path) -> bool:
    """Whether a running fit holds the lock of `marked_in_use` on this input file."""
    try:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def apply_overrides(document: dict[str, Any], overrides: Sequence[str]) -> list[Keys]:
    """Apply each `--set KEY=VALUE` to the document, and return the keys that were set.

    An empty value removes its key. All other keys keep their meaning: an absent section is filled
    with the values that it stood for before a key is added to it.
    """
    assignments = [(override, *_assignment(override)) for override in overrides]
    # What an absent section stands for depends on other keys, so those are set first.
    first = [x for x in assignments if x[1] in _KEYS_THAT_SET_DEFAULTS]
    changed = []
    for override, keys, value in [*first, *(x for x in assignments if x not in first)]:
        section = document
        for depth, key in enumerate(keys[:-1], 1):
            inner = section.get(key)
            if with_types(inner) is None:
                inner = _implied_section(keys[:depth], section)
                if not inner and value is None:
                    break  # there is nothing to remove, and an empty section would switch it on
            if not isinstance(inner, dict):
                raise InputError(f"--set {override}: {key} has no keys. Set it as a whole.")
            section[key] = dict(inner)  # a copy: a YAML alias may share it with another key
            section = section[key]
        else:
            section[keys[-1]] = value
            if value is None:
                del section[keys[-1]]
        if keys == ("fit", "maxiter") and ("fit", "target_total_updates") not in changed:
            section.pop("target_total_updates", None)  # it would take precedence over maxiter
        changed.append(keys)
    return changed


def _assignment(override: str) -> tuple[Keys, Any]:
    """Split "a.b=value" into its keys and its value, which is read as YAML."""
    name, is_assignment, text = override.partition("=")
    keys = tuple(name.strip().split("."))
    if not is_assignment or not all(keys):
        raise InputError(f"--set {override}: write it as KEY=VALUE, such as fit.maxiter=3.")
    try:
        value = parse_yaml_text(text.encode(errors="replace"))
    except ModelError as error:
        raise InputError(f"--set {override}: {error}") from None
    return keys, None if with_types(value) is None else value


def _implied_section(keys: Keys, parent: dict[str, Any]) -> dict[str, Any]:
    """The keys that an absent section stands for. Only two sections stand for any."""
    if keys == ("fit", "opt_params"):
        return dict(DEFAULT_OPT_PARAMS.get(str(parent.get("optimizer") or "Adam"), {}))
    if keys == ("fit", "loss"):
        older_keys = {term: f"{term}_loss_weight" for term in ("energy", "forces")}
        return {
            term: {"weight": parent.pop(key, Fit.model_fields[key].default)}
            for term, key in older_keys.items()
        }
    return {}


def validated(document: dict[str, Any], place: Callable[[Keys], str]) -> Input:
    """Check the parsed YAML, and return it as settings.

    `place` is asked where a wrong key came from, such as "input.yaml, line 7" or "--set".
    """

    def refuse(keys: Keys, problem: str) -> InputError:
        return InputError(f"{place(keys)}: {'.'.join(map(str, keys))}: {problem}")

    document = with_types(document)
    potential = document.get("potential")
    if isinstance(potential, dict) and isinstance(potential.get("kwargs"), dict):
        potential["kwargs"] = {key: flag_from_text(x) for key, x in potential["kwargs"].items()}
    fit = document.get("fit")
    if isinstance(potential, dict) and isinstance(fit, dict) and "weighting" in potential:
        if fit.get("weighting"):
            raise refuse(("potential", "weighting"), "fit has this key too. Remove one.")
        fit["weighting"] = potential.pop("weighting")  # upstream's manual shows it there
    within: Keys = ()  # the section that pydantic's locations are relative to
    try:
        settings = Input.model_validate(document)
        within = ("fit", "opt_params")
        _ = settings.fit.optimizer_params  # reading them checks them
        check_consistency(settings)
    except pydantic.ValidationError as error:
        raise refuse(*_explain(error, document, within)) from None
    except BadKey as error:
        raise refuse(tuple(error.key.split(".")), str(error)) from None
    return settings


def with_types(value: Any, is_name: bool = False) -> Any:
    """Convert the texts None, 1e-3 and 010, which the YAML loader leaves as strings.

    The name of a file or of a label stays text even if it looks like a number, such as 1e3.
    """
    if isinstance(value, dict):
        return {k: with_types(x, str(k).endswith(_ENDINGS_OF_TEXT_KEYS)) for k, x in value.items()}
    if isinstance(value, list):
        return [with_types(x, is_name) for x in value]
    if value == "None":
        return None
    if isinstance(value, str) and not is_name and _NUMBER.fullmatch(value):
        number = float(value)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return value


def _follow(document: Any, location: Keys) -> tuple[Keys, Any]:
    """The part of an error's location that names keys of the document, and the value there.

    The rest of pydantic's location names the members of a union of types.
    """
    keys = []
    for key in location:
        if not isinstance(document, dict) or key not in document:
            break
        keys.append(key)
        document = document[key]
    return tuple(keys), document


def _explain(error: pydantic.ValidationError, document: Any, within: Keys) -> tuple[Keys, str]:
    """The key of pydantic's first complaint, and that complaint in ordinary English."""
    problems = error.errors(include_url=False)
    for problem in problems:
        if isinstance(cause := problem.get("ctx", {}).get("error"), BadKey):
            return (*within, *problem["loc"], cause.key), str(cause)
    keys, value = _follow(document, (*within, *problems[0]["loc"]))
    if problems[0]["type"] == "missing":
        return (*within, *problems[0]["loc"]), "this key is missing or empty. Add it."
    # A union of types gives one problem for each. A wrong element is the most telling one.
    own = [p for p in problems if _follow(document, (*within, *p["loc"]))[0] == keys]
    own = [p for p in own if p["type"] == "value_error" and "element" in p["msg"]] or own
    reasons = []
    for problem in own:
        text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        text = re.sub(r"a valid dictionary or instance of \w+", "a block of keys", text)
        reasons.append(re.sub(r"a valid |, unable to parse.*|, got a .*", "", text).rstrip("."))
    choices = re.findall(r"'([^']+)'", " ".join(p["msg"] for p in own if "literal" in p["type"]))
    hint = f" Did you mean {match}?" if (match := closest(value, choices)) else ""
    if isinstance(value, str) and re.fullmatch(r"\d+(:\d+)+", value):
        hint = " Write a time as one number: 12 hours are 720 minutes."
    reason = ", or ".join(dict.fromkeys(reasons))
    return keys, f"it cannot be {reprlib.repr(value)}: {reason}{'.' * (reason[-1] != '?')}{hint}"


def _line_of(path: Path, keys: Keys) -> int | None:
    """The line of a key in the file, or of the innermost section around it that is there."""
    node, line = compose_yaml(path) if path.is_file() else None, None  # a pipe is read only once
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        found = next((pair for pair in pairs if pair[0].value == str(key)), None)
        if found is None:
            break
        line, node = found[0].start_mark.line + 1, found[1]
    return line
