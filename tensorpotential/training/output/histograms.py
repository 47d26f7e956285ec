"""Plots histograms of the energies, forces and stresses in the data of a fit."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.data.frame import GPA, Frame
from tensorpotential.validation.report import canvas

_BINS = 60


def _energy_per_atom(frame: Frame) -> np.ndarray | None:
    return None if frame.energy is None else np.array([frame.energy / frame.atom_count])


def _stress(frame: Frame) -> np.ndarray | None:
    return None if frame.stress is None else frame.stress * GPA


# For each file, the label of its axis and the function that gives a frame's values.
_HISTOGRAMS: dict[str, tuple[str, Callable[[Frame], np.ndarray | None]]] = {
    "energy_corrected_per_atom.png": ("Corrected energy (eV/atom)", _energy_per_atom),
    "forces.png": ("Force component (eV/Å)", lambda frame: frame.known_forces),
    "stress.png": ("Stress component (GPa)", _stress),
}


def write_histograms(folder: Path, sets: Mapping[str, Sequence[Frame]]) -> None:
    """Write one PNG file for each kind of label that occurs, with a histogram for each set."""
    files = {}
    for file_name, (label, values_of) in _HISTOGRAMS.items():
        values = {}
        for name, frames in sets.items():
            if parts := [x for frame in frames if (x := values_of(frame)) is not None]:
                values[name] = np.concatenate(parts, axis=None)
        if values:
            files[folder / file_name] = _histogram(label, values)
        else:  # the plot of an earlier fit would be taken for one of this fit
            (folder / file_name).unlink(missing_ok=True)
    write_atomically(files)


def _histogram(label: str, values: Mapping[str, np.ndarray]) -> bytes:
    low, high = min(x.min() for x in values.values()), max(x.max() for x in values.values())
    margin = max(0.01 * (high - low), 1e-3, 1e-9 * abs(low))  # all values may be equal
    limits = (low - margin, high + margin)
    with canvas.plot(label, "Count", width=5.5, height=3.6) as axes:
        steps = [
            axes.stairs(*np.histogram(values[name], _BINS, limits), color=colour, linewidth=1.3)
            for name, colour in canvas.colours_of(values).items()
        ]
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.set_yscale("log")
        axes.set_ylim(0.5, max(10, 2 * axes.dataLim.ymax))
        axes.minorticks_off()
        axes.legend(steps, list(values), loc="upper right")
        return canvas.png(axes)
