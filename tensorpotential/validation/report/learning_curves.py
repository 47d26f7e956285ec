"""The report's learning curves: the loss and the errors by epoch, from the metrics files."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorpotential.validation.comparison import QUANTITIES
from tensorpotential.validation.report import canvas, markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = Sequence[Mapping[str, Any]]


def _is_drawable(value: Any) -> bool:
    """Whether this is a number that an axis can show. A metrics file may hold anything."""
    return isinstance(value, int | float) and (not value or 1e-100 < abs(value) < 1e100)


def _column(rows: Rows, *keys: str) -> np.ndarray:
    """Each row's value under the first of `keys` that it has, or NaN if that cannot be drawn."""
    values = (next((row[key] for key in keys if key in row), None) for row in rows)
    return np.array([x if _is_drawable(x) else np.nan for x in values], float)


def superseded(epochs: np.ndarray) -> np.ndarray:
    """For each row, whether a later restart went back to its epoch or to an earlier one."""
    earliest_after = np.minimum.accumulate(np.append(epochs, np.inf)[::-1])[::-1][1:]
    return epochs >= earliest_after


def section(curves: Mapping[str, Rows], chosen_epoch: int | None) -> markup.Html:
    """One plot for the loss, and one for the errors of each quantity.

    `curves` has the rows of each set. `chosen_epoch` is the epoch of the final model.
    """
    curves = {
        name: list(itertools.compress(rows, np.isfinite(_column(rows, "epoch"))))
        for name, rows in curves.items()
    }
    curves = {name: rows for name, rows in curves.items() if rows}
    colours = canvas.colours_of(curves)
    epochs = {name: _column(rows, "epoch") for name, rows in curves.items()}

    def panel(title: str, label: str, factor: float, *lines: Sequence[str]) -> markup.Html:
        """One plot. Each of the `lines` lists its keys; the first is solid, the second dotted."""
        series = [
            (name, _column(rows, *keys) * factor, style)
            for name, rows in curves.items()
            for keys, style in zip(lines, "-:", strict=False)
        ]
        if not any((values > 0).any() for _, values, _ in series):
            return markup.Html()
        with canvas.plot("Epoch", label) as axes:
            for name, values, style in series:
                _draw(axes, epochs[name], values, colours[name], style)
            if chosen_epoch is not None:
                axes.axvline(chosen_epoch, color=canvas.GREY, linestyle="--", linewidth=0.9)
            _scale(axes)
            return markup.figure(canvas.png(axes), title)

    figures = [panel("Loss", "Loss", 1, ["total_loss/train", "total_loss/test"])]
    for q in QUANTITIES:
        keys = [f"mae/{q.metric}"], [f"rmse/{q.metric}"]
        figures.append(panel(q.name, f"Error ({q.unit})", q.factor, *keys))
    if not any(figure.source for figure in figures):
        return markup.note("No epoch has been recorded.")

    remark = "Solid lines are the MAE, and dotted ones the RMSE."
    if chosen_epoch is not None:
        remark += f" The model has the weights of epoch {chosen_epoch}, at the dashed line."
    if any(superseded(x).any() for x in epochs.values()):
        remark += " Pale lines are epochs that were repeated after a restart."
    return markup.legend(colours) + markup.gallery(figures) + markup.note(remark)


def _draw(axes: "Axes", epochs: np.ndarray, values: np.ndarray, colour: str, style: str) -> None:
    """Draw one curve. Rows that a restart has superseded are pale."""
    values, old = np.where(values > 0, values, np.nan), superseded(epochs)
    restarts = np.flatnonzero(np.diff(epochs) <= 0) + 1
    for shown, alpha in [(old, 0.25), (~old, 1.0)]:
        if not (kept := shown & np.isfinite(values)).any():
            continue
        x, y = epochs[kept], values[kept]
        if shown is old:  # one line for each run
            breaks = np.flatnonzero(np.diff(restarts.searchsorted(np.flatnonzero(kept), "right")))
            x, y = np.insert(x, breaks + 1, x[breaks]), np.insert(y, breaks + 1, np.nan)
        marker = "." if len(x) < 30 else ""  # a line through one point is invisible
        face = colour if style == "-" else "white"
        axes.plot(x, y, style, color=colour, alpha=alpha, marker=marker, markerfacecolor=face)


def _scale(axes: "Axes") -> None:
    """Make the y axis logarithmic, unless the values span too small a range."""
    from matplotlib import ticker

    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, min_n_ticks=1))
    low, high = axes.dataLim.intervaly
    if high < 5 * low:  # too narrow for the ticks of a logarithmic axis
        axes.ticklabel_format(useOffset=False)
        return
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(ticker.NullLocator())
