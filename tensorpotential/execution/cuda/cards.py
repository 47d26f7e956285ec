"""The NVIDIA cards that this process can use, as the native runtime reports them."""

import os
import re
from ctypes import sizeof
from dataclasses import dataclass
from pathlib import Path

from tensorpotential.errors import OptionError
from tensorpotential.execution.native.library import CCard, check, load_library

_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # the second is that of WSL


@dataclass(frozen=True)
class Card:
    """One GPU. `architecture` is 90 for sm_90, and `driver_version` is 12040 for CUDA 12.4."""

    name: str
    architecture: int
    driver_version: int


def may_have_card() -> bool:
    """Whether the machine seems to offer a card.

    This does not start the driver, which takes a while and is then lost to forked processes.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return False
    return any(path.exists() for path in _DRIVER_FILES)


def describe_card(index: int) -> Card:
    """Start the driver and describe a card, or raise an error that says what is missing."""
    card = CCard(sizeof(CCard))
    check(load_library().grace_cuda_describe_card(index, card))
    return Card(card.name.decode(errors="replace"), card.architecture, card.driver_version)


def card_index(device: str | None) -> int | None:
    """The card that a calculator's `device` names, such as "cuda:1". None if it names no GPU."""
    text = str(device).lower()
    if text in ("none", "auto", "cuda", "gpu"):
        return 0
    match = re.fullmatch(r"(?:cuda:|gpu:)?(\d{1,4})", text, re.ASCII)
    return int(match[1]) if match else None


def parse_architecture(text: str) -> int:
    """Convert "sm_90", "90" or "9.0" to 90."""
    match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", text.lower(), re.ASCII)
    if not match:
        raise OptionError(
            f"{text!r} is not an architecture. Write sm_90 for an H100, sm_80 for an A100, or the "
            "number that `nvidia-smi --query-gpu=compute_cap --format=csv` prints."
        )
    return int(match[1] + match[2])
