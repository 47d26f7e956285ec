"""What runtime files and ONNX files have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np


@dataclass(frozen=True, eq=False)
class CompiledFile:
    """The verified bytes of an exported program, and what a calculator has to know of them."""

    kind: ClassVar[str]

    path: Path
    content: bytes
    elements: tuple[str, ...]
    cutoffs: np.ndarray
    has_pair_cutoffs: bool
    precision: str
