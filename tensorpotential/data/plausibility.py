"""Warnings about labels that contradict physics."""

import logging
from collections.abc import Sequence

import numpy as np

from tensorpotential.data.frame import Frame

_log = logging.getLogger(__name__)


def warn_about_labels(frames: Sequence[Frame]) -> None:
    sample = [frames[at] for at in range(0, len(frames), len(frames) // 500 + 1)]
    sizes = [np.abs(x.stress).max() for x in sample if x.stress is not None]
    if sizes and np.median(sizes) > 10:
        _log.warning("The stress looks too large for eV/Å³. Set `data.stress_units`.")
