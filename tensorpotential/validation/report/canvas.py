"""Makes plots as PNG images, in one style that does not depend on the user's matplotlib settings.

Do not put the user's text into a plot: matplotlib would read a $ in it as mathematics.
"""

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tensorpotential._support.extras import only_errors_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = {"train": "#0072b2", "validation": "#009e73", "test": "#d55e00"}
GREY = "#59636e"

_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 5),
    "grid.color": "#eaeef2",
    "lines.linewidth": 1.3,
}


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """The colour of each of these sets: train, validation or test."""
    return {name: _COLOURS[name] for name in names}


@contextlib.contextmanager
def plot(x_label: str, y_label: str, width: float = 3.8, height: float = 2.9) -> Iterator["Axes"]:
    """Give empty axes with these labels, on a figure of this size in inches.

    Call `png` inside the block, since the style applies only there.
    """
    # Its import warns about its font cache, and about a home folder that is read-only.
    with only_errors_from("matplotlib"):
        from matplotlib import style
        from matplotlib.figure import Figure

    with style.context(["default", _STYLE]):
        # Fixed margins: a layout engine would draw everything twice.
        left, bottom, spare = 0.75 / width, 0.48 / height, 0.18
        box = (left, bottom, 1 - left - spare / width, 1 - bottom - spare / height)
        axes = Figure(figsize=(width, height), dpi=180).add_axes(box)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=5)
        yield axes


def png(axes: "Axes") -> bytes:
    """The figure of these axes as a PNG image."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    buffer = io.BytesIO()
    FigureCanvasAgg(axes.figure).print_png(buffer)  # type: ignore[arg-type]
    return buffer.getvalue()
