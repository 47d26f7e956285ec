"""One plot as a PNG, the same whatever the user's matplotlib settings are.

No text of the user's goes into a plot, where it would be read as mathtext.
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
    return {name: _COLOURS[name] for name in names}


@contextlib.contextmanager
def plot(x_label: str, y_label: str, width: float = 3.8, height: float = 2.9) -> Iterator["Axes"]:
    """Sizes are in inches. Call `png` inside the block, where the style holds."""
    with only_errors_from(
        "matplotlib"
    ):  # it warns of its font cache, and of a read-only home folder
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
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    buffer = io.BytesIO()
    FigureCanvasAgg(axes.figure).print_png(buffer)  # type: ignore[arg-type]
    return buffer.getvalue()
