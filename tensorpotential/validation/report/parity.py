"""The report's parity plots, which show the predictions against the labels."""

from collections.abc import Sequence

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.validation.comparison import ENERGY, QUANTITIES, Quantity, Residuals, paired
from tensorpotential.validation.report import canvas, markup

_CELLS = 400  # of the grid that thins the points, along each axis; a cell is smaller than a dot
_LARGEST = 1e100  # a prediction beyond it has diverged, and would overflow the axes


def section(sets: Sequence[Residuals]) -> markup.Html:
    """One plot for each quantity that has labels, with all sets in it."""
    colours = canvas.colours_of(one.name for one in sets)
    figures = [_figure(quantity, sets, colours) for quantity in QUANTITIES]
    return markup.legend(colours) + markup.gallery(figures)


def _points(quantity: Quantity, one: Residuals) -> np.ndarray:
    """The labels and the predictions as [2, component], in eV and Å."""
    pairs = [pair for case in one.cases if (pair := paired(quantity, *case)) is not None]
    return np.hstack([np.zeros((2, 0)), *map(np.array, pairs)])


def energy_baseline(sets: Sequence[Residuals]) -> np.ndarray | None:
    """The energy per atom that composition alone explains, for each frame with an energy.

    The plot subtracts it: otherwise it would stretch the axes until any model looked perfect. It is
    None if there is only one composition and its energies are small.
    """
    frames = [frame for one in sets for frame in one.frames if frame.energy is not None]
    counts = np.array([np.bincount(f.structure.numbers, minlength=len(SYMBOLS)) for f in frames])
    atoms = counts.sum(1)
    fractions = counts[:, counts.any(0)] / atoms[:, None]
    energies = np.array([frame.energy for frame in frames]) / atoms
    if not np.ptp(fractions, axis=0).any() and abs(energies.mean()) < 100:
        return None
    return fractions @ np.linalg.lstsq(fractions, energies, rcond=None)[0]


def thinned(xy: np.ndarray, low: float, high: float) -> np.ndarray:
    """Keep one point in each cell of a fine grid, so that drawing is quick and outliers stay."""
    chosen = np.full((_CELLS + 1, _CELLS + 1), -1)
    columns, rows = (((row - low) * (_CELLS / (high - low))).astype(np.int16) for row in xy)
    chosen[columns, rows] = np.arange(xy.shape[1])
    return xy[:, chosen[chosen >= 0]]


def _figure(quantity: Quantity, sets: Sequence[Residuals], colours: dict[str, str]) -> markup.Html:
    clouds = [_points(quantity, one) for one in sets]
    if not any(cloud.size for cloud in clouds):
        return markup.Html()
    unit, factor = ("eV/atom", 1.0) if quantity is ENERGY else (quantity.unit, quantity.factor)
    remark = "Each structure is a dot." if quantity is ENERGY else "Each component is a dot."
    if quantity is ENERGY and (baseline := energy_baseline(sets)) is not None:
        parts = np.split(baseline, np.cumsum([cloud.shape[1] for cloud in clouds]))
        clouds = [cloud - part for cloud, part in zip(clouds, parts, strict=False)]
        remark += " One energy per element, fitted to the labels, is subtracted on both axes."
    drawable = [np.abs(cloud[1]) < _LARGEST for cloud in clouds]
    if lost := sum(np.count_nonzero(~mask) for mask in drawable):
        clouds = [cloud[:, mask] for cloud, mask in zip(clouds, drawable, strict=True)]
        remark += f" Not drawn: {lost:,} predictions that are not finite."

    ends = [end for cloud in clouds if cloud.size for end in (cloud.min(), cloud.max())] or [0.0]
    margin = max(0.05 * (max(ends) - min(ends)), 1e-3 / factor, 1e-6 * abs(ends[0]))
    low, high = min(ends) - margin, max(ends) + margin
    with canvas.plot(f"Label ({unit})", f"Prediction ({unit})", height=3.5) as axes:
        limits = (low * factor, high * factor)
        axes.plot(limits, limits, color=canvas.GREY, linewidth=0.7)
        for one, cloud in zip(sets, clouds, strict=True):
            x, y = thinned(cloud, low, high) * factor
            size = 3.5 if len(x) < 500 else 2.2
            axes.plot(x, y, "o", color=colours[one.name], markersize=size, markeredgewidth=0)
        axes.set(xlim=limits, ylim=limits)
        axes.ticklabel_format(useOffset=False)
        return markup.figure(canvas.png(axes), quantity.name, remark)
