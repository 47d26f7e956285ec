"""The cache of foundation models, which has the same layout as that of upstream GRACE.

A model's SavedModel is in <cache>/<name>, and its checkpoint in <cache>/checkpoints/<name>. A small
file in each folder records the address that it was downloaded from.
"""

import json
import logging
import os
import shlex
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any, Literal

import tensorpotential

CHECKPOINTS = "checkpoints"
ORIGIN = ".grace_origin.json"
KOKKOS = "kokkos.npz"
UQ_ARTIFACTS = "gmm_artifacts.npz"

Payload = Literal["model", "checkpoint"]

# The files that a complete download has. The first one identifies its folder within an archive.
NEEDED: dict[Payload, tuple[str, ...]] = {
    "model": ("saved_model.pb", "variables/variables.index", "variables/variables.data-*"),
    "checkpoint": ("model.yaml", "**/*.index", "**/*.data-*"),
}

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    """The root of the cache: GRACE_CACHE, or else ~/.cache/grace."""
    return Path(os.path.expanduser(os.environ.get("GRACE_CACHE") or "~/.cache/grace"))


@cache
def warn_once(message: str) -> None:
    """Log a warning, unless this process has logged the same one before."""
    _log.warning("%s", message)


def command(verb: str, name: str) -> str:
    """The `grace_models` command for this model, quoted so that it can be pasted into a shell."""
    return shlex.join(["grace_models", verb, *["--"] * name.startswith("-"), name])


def missing_files(folder: Path, payload: Payload) -> list[str]:
    """The patterns of the required files that this folder lacks."""
    return [pattern for pattern in NEEDED[payload] if not any(folder.glob(pattern))]


@dataclass(frozen=True)
class Download:
    """A model's SavedModel or its checkpoint, whether or not it has been downloaded yet."""

    name: str
    payload: Payload
    folder: Path
    url: str | None
    is_users_folder: bool  # whether the user's registry names the folder, in place of the cache

    @property
    def title(self) -> str:
        """The words for it in a message."""
        return f"the {'SavedModel' if self.payload == 'model' else 'checkpoint'} of {self.name}"

    @property
    def is_cached(self) -> bool:
        """Whether the folder exists and is complete."""
        return os.path.isdir(self.folder) and not missing_files(self.folder, self.payload)

    @property
    def can_be_replaced(self) -> bool:
        """Whether an update may replace the folder. It never replaces a user's folder or link."""
        return bool(self.url) and not self.is_users_folder and not os.path.islink(self.folder)

    @property
    def origin(self) -> dict[str, Any]:
        """The folder's record of where it came from. It is empty if missing or unreadable."""
        try:
            origin = json.loads((self.folder / ORIGIN).read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return origin if isinstance(origin, dict) else {}

    @property
    def is_outdated(self) -> bool:
        """Whether the folder came from another address than the current one, or an unknown one.

        Upstream GRACE recorded no address before its release 0.6.2.
        """
        return self.can_be_replaced and self.is_cached and self.origin.get("url") != self.url

    def warn_if_outdated(self) -> None:
        """Warn once of an outdated folder, unless GRACE_NO_UPDATE_CHECK is set."""
        silenced = os.environ.get("GRACE_NO_UPDATE_CHECK", "").lower() in ("1", "true", "yes", "on")
        if self.is_outdated and not silenced:
            warn_once(
                f"{self.folder} is not known to come from the current address of {self.name}, "
                "so it may hold older weights, or float64 ones where the name now means float32. "
                f"It is used as it is. `{command('update', self.name)}` downloads the current one, "
                "and GRACE_NO_UPDATE_CHECK=1 silences this warning."
            )

    def describe_origin(self, kokkos_url: str | None) -> str:
        """The JSON text that records a download made now, with the keys of upstream GRACE."""
        _, has_tag, rest = (self.url or "").partition("/resolve/")
        origin = {
            "model_name": self.name,
            "payload": self.payload,
            "url": self.url,
            "tag": rest.split("/")[0] if has_tag else None,
            "downloaded_at": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
            "tensorpotential_version": tensorpotential.__version__,
            **({"kokkos_url": kokkos_url} if kokkos_url and self.payload == "model" else {}),
        }
        return json.dumps(origin, indent=2)
