"""What a model predicts for labelled structures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.data.frame import Frame


@dataclass(frozen=True)
class Predicted:
    energy: float
    forces: np.ndarray  # [atom, 3]
    stress: np.ndarray | None  # in the order of a frame's; None unless all axes are periodic


@dataclass(frozen=True)
class Comparison:
    """A frame's `energy` is here the one that the model was to learn."""

    name: str  # train, validation or test
    frames: Sequence[Frame]
    predictions: Sequence[Predicted]
    total: int  # the structures in the set, of which `frames` may be a random sample
