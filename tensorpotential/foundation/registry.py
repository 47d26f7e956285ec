"""Looks up a model's name among the published models and in the user's models_registry.yaml."""

import os
import re
import reprlib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tensorpotential._support.yaml_text import flag_from_text, parse_yaml
from tensorpotential.errors import ModelError, closest, printable, reading_model_file, suggest
from tensorpotential.foundation import published
from tensorpotential.foundation.cache import CHECKPOINTS, Download, cache_folder, warn_once

_FLAGS, _PROSE = ("uq", "parallel"), ("description", "license", "precision")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Entry:
    """What is known of a named model. The fields after `name` are the keys of the registry."""

    name: str
    path: str | None = None
    checkpoint_path: str | None = None
    url: str | None = None
    checkpoint_url: str | None = None
    kokkos_url: str | None = None
    description: str | None = None
    license: str | None = None
    precision: str | None = None
    uq: bool | None = None
    parallel: bool | None = None

    @property
    def saved_model(self) -> Download:
        """The model's SavedModel: where it is or will be, and where it comes from."""
        folder = Path(os.path.expanduser(self.path or cache_folder() / self.name))
        return Download(self.name, "model", folder, self.url, bool(self.path))

    @property
    def checkpoint(self) -> Download:
        """The model's checkpoint: where it is or will be, and where it comes from."""
        given = self.checkpoint_path
        folder = Path(os.path.expanduser(given or cache_folder() / CHECKPOINTS / self.name))
        return Download(self.name, "checkpoint", folder, self.checkpoint_url, bool(given))

    @property
    def terms(self) -> str:
        """The license, in the words that are shown to the user."""
        if self.license == published.LICENSE:
            return f"{self.license} (for non-commercial academic use only)"
        return self.license or "not provided"


_KEYS = [item.name for item in fields(Entry)][1:]


def registry_file() -> Path:
    """The file in which users give names to their own models."""
    return cache_folder() / "models_registry.yaml"


def _is_folder_name(name: str) -> bool:
    return bool(name) and name[0] != "." and name != CHECKPOINTS and not set(name) & set("/\\\0")


def _setting(where: str, key: str, value: Any) -> str | bool | None:
    """Check one value of an entry.

    A control character could act on the terminal. It is refused in a path or an address, and
    written as an escape in a description.
    """
    if value is None or value == "None":
        return None
    if key in _FLAGS:
        if not isinstance(flag := flag_from_text(value), bool):
            raise ModelError(f"{where}: {key} must be true or false, not {reprlib.repr(value)}.")
        return flag
    if not isinstance(value, str):
        raise ModelError(
            f"{where}: {key} must be text, not {reprlib.repr(value)}. Put it in quotes."
        )
    if key in _PROSE:
        return printable(" ".join(value.split()))
    if _CONTROL.search(value):
        raise ModelError(f"{where}: {key} {value!r} has a control character. Remove it.")
    return value


def _checked(where: str, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ModelError(f"{where} must be a mapping, such as {{path: /models/saved_model}}.")
    for key in entry:
        if key not in _KEYS:
            warn_once(f"{where}: the key {key!r} has no effect. {suggest(key, _KEYS)}")
    return {key: _setting(where, key, x) if key in _KEYS else x for key, x in entry.items()}


def _registered() -> dict[str, dict[str, Any]]:
    """The checked entries of the user's registry, by name."""
    path = registry_file()
    if not os.path.isfile(path):
        return {}
    with reading_model_file(path):
        document = parse_yaml(path) or {}
    if not isinstance(document, dict):
        raise ModelError(f"{path} must map names to entries, as in `mine: {{path: /a/folder}}`.")
    entries = {}
    for name, entry in zip(map(str, document), document.values(), strict=True):
        if name in published.METADATA:
            warn_once(f"{path}: the entry {name!r} has no effect, as that is a published name")
            continue
        if _CONTROL.search(name):
            raise ModelError(f"{path}: the name {name!r} has a control character. Remove it.")
        entries[name] = entry = _checked(f"{path}, entry {name!r}", entry)
        for place, address in [("path", "url"), ("checkpoint_path", "checkpoint_url")]:
            if entry.get(address) and not entry.get(place) and not _is_folder_name(name):
                raise ModelError(f"{path}: {name!r} cannot name a folder of the cache. Rename it.")
    return entries


def all_metadata() -> dict[str, dict[str, Any]]:
    """The metadata of the published and the user's models, by name.

    An error in the user's registry is only a warning here, so that the published models still work.
    """
    try:
        return {**published.METADATA, **_registered()}
    except ModelError as error:
        warn_once(f"Your own models are left out: {error}")
        return dict(published.METADATA)


def _entry(name: str, metadata: dict[str, Any]) -> Entry:
    return Entry(name, **{key: metadata.get(key) for key in _KEYS})


def all_entries() -> list[Entry]:
    """The entries of the published and the user's models."""
    return [_entry(name, metadata) for name, metadata in all_metadata().items()]


def find(name: str) -> Entry | None:
    """Find the model that has this name or alias, if there is one."""
    known = all_metadata() if name not in published.METADATA else published.METADATA
    if name not in known:  # A name in the user's registry takes precedence over an alias.
        name = published.ALIASES.get(name, name)
    return _entry(name, known[name]) if name in known else None


def hint_for(name: str) -> str:
    """A sentence that suggests a model's name, with a space before it, or "" if none is similar."""
    match = closest(name, [*all_metadata(), *published.ALIASES])
    return f" Did you mean the foundation model {match!r}?" if match else ""


def lookup(given: object) -> Entry:
    """Find a model by a word that can only be a name, or raise an error that lists the names.

    Unlike `find`, this also accepts a folder that was put into the cache by hand. A word that may
    be a path must not be looked up like this: a missing folder `saved_model` could silently become
    another model.
    """
    name = str(given)
    if name not in published.METADATA and name not in published.ALIASES:
        _registered()  # An error in the user's file is the likely reason, so let it be raised.
    if entry := find(name):
        return entry
    entry = Entry(name)
    if _is_folder_name(name) and (entry.checkpoint.is_cached or entry.saved_model.is_cached):
        return entry
    raise ModelError(
        f"there is no foundation model {name!r}.{hint_for(name)} "
        f"The names are {', '.join(all_metadata())}. Add your own to {registry_file()}."
    )


def owner_of(folder: Path) -> Entry | None:
    """Find the model that has this folder as its SavedModel or its checkpoint, if there is one."""
    real, name = os.path.realpath(folder), Path(os.path.abspath(folder)).name
    registered = (entry for entry in all_entries() if entry.path or entry.checkpoint_path)
    for entry in [find(name) or Entry(name), *registered]:
        if real in (os.path.realpath(x.folder) for x in (entry.saved_model, entry.checkpoint)):
            return entry
    return None
