"""The cache, in the reference's layout, and what it says of where its folders came from."""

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

# The first of each marks the folder within an archive.
NEEDED: dict[Payload, tuple[str, ...]] = {
    "model": ("saved_model.pb", "variables/variables.index", "variables/variables.data-*"),
    "checkpoint": ("model.yaml", "**/*.index", "**/*.data-*"),
}

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("GRACE_CACHE") or "~/.cache/grace"))


@cache
def warn_once(message: str) -> None:
    _log.warning("%s", message)


def command(verb: str, name: str) -> str:
    """As it can be pasted into a shell."""
    return shlex.join(["grace_models", verb, *["--"] * name.startswith("-"), name])


def missing_files(folder: Path, payload: Payload) -> list[str]:
    return [pattern for pattern in NEEDED[payload] if not any(folder.glob(pattern))]


@dataclass(frozen=True)
class Download:
    """A model's SavedModel or its checkpoint, whether it has been fetched or not."""

    name: str
    payload: Payload
    folder: Path
    url: str | None
    is_users: bool  # the registry gives the folder

    @property
    def title(self) -> str:
        return f"the {'SavedModel' if self.payload == 'model' else 'checkpoint'} of {self.name}"

    @property
    def is_there(self) -> bool:
        return os.path.isdir(self.folder) and not missing_files(self.folder, self.payload)

    @property
    def can_be_replaced(self) -> bool:
        return bool(self.url) and not self.is_users and not os.path.islink(self.folder)

    @property
    def origin(self) -> dict[str, Any]:
        try:
            origin = json.loads((self.folder / ORIGIN).read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        return origin if isinstance(origin, dict) else {}

    @property
    def is_outdated(self) -> bool:
        """Or of unknown origin, like all that the reference fetched before its release 0.6.2."""
        return self.can_be_replaced and self.is_there and self.origin.get("url") != self.url

    def warn_if_outdated(self) -> None:
        silenced = os.environ.get("GRACE_NO_UPDATE_CHECK", "").lower() in ("1", "true", "yes", "on")
        if self.is_outdated and not silenced:
            warn_once(
                f"{self.folder} is not known to come from today's address of {self.name}, so it "
                "may hold older weights, or float64 ones where the name now means float32. It is "
                f"used as it is. `{command('update', self.name)}` fetches today's, and "
                "GRACE_NO_UPDATE_CHECK=1 silences this."
            )

    def describe_origin(self, kokkos_url: str | None) -> str:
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
