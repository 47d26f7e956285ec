"""Reads input.yaml, and says where it is wrong."""

import re
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pydantic
import yaml

from tensorpotential.errors import InputError, ModelError, closest
from tensorpotential.training.consistency import Conflict, check_consistency
from tensorpotential.training.settings import Input, KeyProblem, Seed
from tensorpotential.yaml_text import compose_yaml, flag_from_text, parse_yaml, parse_yaml_text

Keys = tuple[Any, ...]
DEFAULT_PATH = Path("input.yaml")

_TEXT_KEYS = ("name", "names", "path", "_key", "_model")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def _document(path: Path) -> dict[str, Any]:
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
        raise InputError(f"{path} holds no keys. It needs data, potential and fit.")
    return document


def read_input(path: Path, overrides: Sequence[str] = ()) -> Input:
    """Each override is like fit.maxiter=3. Neither data nor model is opened."""
    document = _document(path)
    changed = apply_overrides(document, overrides)

    def place(keys: Keys) -> str:
        if any(keys[: len(other)] == other for other in changed):
            return "--set"
        where = f"{path}, line {line}" if (line := _line(path, keys)) else str(path)
        return where + " with --set" * any(other[: len(keys)] == keys for other in changed)

    return validated(document, place)


def read_seed(path: Path, overrides: Sequence[str]) -> int:
    """An export needs no more of the input, and not even the file."""
    document = {} if path == DEFAULT_PATH and not path.exists() else _document(path)
    apply_overrides(document, overrides)
    seed = _as_meant(document.get("seed"))
    try:
        return pydantic.TypeAdapter(Seed).validate_python(1 if seed is None else seed)
    except pydantic.ValidationError:
        problem = f"seed cannot be {reprlib.repr(seed)}. Give the N of the folder seed/N."
        raise InputError(f"{path}: {problem}") from None


def apply_overrides(document: dict[str, Any], overrides: Sequence[str]) -> list[Keys]:
    changed = []
    for override in overrides:
        name, is_assignment, text = override.partition("=")
        *sections, last = keys = tuple(name.strip().split("."))
        if not is_assignment or not all(keys):
            raise InputError(f"--set {override}: write it as KEY=VALUE, such as fit.maxiter=3.")
        section = document
        for key in sections:
            inner = {} if section.get(key) is None else section[key]
            if not isinstance(inner, dict):
                raise InputError(f"--set {override}: {key} has no keys. Set it as a whole.")
            section[key] = dict(inner)  # an alias may share it with another key
            section = section[key]
        try:
            section[last] = parse_yaml_text(text.encode(errors="replace"))
        except ModelError as error:
            raise InputError(f"--set {override}: {error}") from None
        if _as_meant(section[last]) is None:
            del section[last]
        if keys == ("fit", "maxiter") and ("fit", "target_total_updates") not in changed:
            section.pop("target_total_updates", None)  # it would override the override
        changed.append(keys)
    return changed


def validated(document: dict[str, Any], place: Callable[[Keys], str]) -> Input:
    def refuse(keys: Keys, problem: str) -> InputError:
        return InputError(f"{place(keys)}: {'.'.join(map(str, keys))}: {problem}")

    document = _as_meant(document)
    potential = document.get("potential")
    if isinstance(potential, dict) and isinstance(potential.get("kwargs"), dict):
        potential["kwargs"] = {key: flag_from_text(x) for key, x in potential["kwargs"].items()}
    fit = document.get("fit")
    if isinstance(potential, dict) and isinstance(fit, dict) and "weighting" in potential:
        if fit.get("weighting"):
            raise refuse(("potential", "weighting"), "fit has this key too. Remove one.")
        fit["weighting"] = potential.pop("weighting")  # where the reference's manual shows it
    within: Keys = ()
    try:
        settings = Input.model_validate(document)
        within = ("fit", "opt_params")
        getattr(settings.fit, "adam" if settings.fit.optimizer == "Adam" else "scipy")
        check_consistency(settings)
    except pydantic.ValidationError as error:
        raise refuse(*_explain(error, document, within)) from None
    except Conflict as conflict:
        raise refuse(tuple(conflict.key.split(".")), str(conflict)) from None
    return settings


def _as_meant(value: Any, is_name: bool = False) -> Any:
    """To YAML 1.1, None and 1e-3 are text. A file or a label may well be named 1e3."""
    if isinstance(value, dict):
        return {k: _as_meant(x, str(k).endswith(_TEXT_KEYS)) for k, x in value.items()}
    if isinstance(value, list):
        return [_as_meant(x, is_name) for x in value]
    if value == "None":
        return None
    if isinstance(value, str) and not is_name and _NUMBER.fullmatch(value):
        number = float(value)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return value


def _walk(document: Any, location: Keys) -> tuple[Keys, Any]:
    """As far as the location names keys of the document. Beyond, it names members of a union."""
    keys = []
    for key in location:
        if not isinstance(document, dict) or key not in document:
            break
        keys.append(key)
        document = document[key]
    return tuple(keys), document


def _explain(error: pydantic.ValidationError, document: Any, within: Keys) -> tuple[Keys, str]:
    problems = error.errors(include_url=False)
    for problem in problems:
        if isinstance(cause := problem.get("ctx", {}).get("error"), KeyProblem):
            return (*within, *problem["loc"], cause.key), str(cause)
    keys, value = _walk(document, (*within, *problems[0]["loc"]))
    if problems[0]["type"] == "missing":
        return (*within, *problems[0]["loc"]), "this key is missing or empty. Add it."
    own = [p for p in problems if _walk(document, (*within, *p["loc"]))[0] == keys]
    own = [p for p in own if p["type"] == "value_error" and "element" in p["msg"]] or own
    reasons = []
    for problem in own:
        text = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        text = re.sub(r"a valid dictionary or instance of \w+", "a block of keys", text)
        reasons.append(re.sub(r"a valid |, unable to parse.*|, got a .*", "", text).rstrip("."))
    choices = re.findall(r"'([^']+)'", " ".join(p["msg"] for p in own if "literal" in p["type"]))
    hint = f" Did you mean {match}?" if (match := closest(value, choices)) else ""
    reason = ", or ".join(dict.fromkeys(reasons))
    return keys, f"it cannot be {reprlib.repr(value)}: {reason}{'.' * (reason[-1] != '?')}{hint}"


def _line(path: Path, keys: Keys) -> int | None:
    node, line = compose_yaml(path) if path.is_file() else None, None  # a pipe is read only once
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        found = next((pair for pair in pairs if pair[0].value == str(key)), None)
        if found is None:
            break
        line, node = found[0].start_mark.line + 1, found[1]
    return line
