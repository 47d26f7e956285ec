"""The sections on a model's physics: its properties as tables, and its curves as plots."""

from collections.abc import Mapping, Sequence

import numpy as np

from tensorpotential.validation.physics.study import Curve, Study, label_and_unit
from tensorpotential.validation.report import canvas
from tensorpotential.validation.report.markup import Html, figure, gallery, legend, note, table, tag
from tensorpotential.validation.report.tables import number

Known = Mapping[str, Mapping[str, float]]  # by subject and property

OWN, OTHER = "#0072b2", "#d55e00"


def section(
    studies: Sequence[Study],
    others: Sequence[Study],
    known: Known,
    names: tuple[str, str] = ("Model", "Second model"),
) -> Html:
    """A table and plots for each study. `others` are those of a second model, shown beside them."""
    result = legend({names[0]: OWN, names[1]: OTHER}) if others else Html()
    for k, study in enumerate(x for x in studies if x.values):
        other = next((x for x in others if x.name == study.name), None)
        columns = {names[0]: study.values}
        columns |= {names[1]: other.values} if other else {}
        columns |= {"Known": dict(known[study.name])} if study.name in known else {}
        head = tag("tr", tag("td"), tag("th", "Unit"), *(tag("th", name) for name in columns))
        rows = [_row(key, list(columns.values())) for key in study.values]
        result += tag("h3", study.name) + table(f"properties-{k}", [head], rows)
        result += gallery(
            figure_of(f"{study.name}: {title}", curve, other.curves.get(title) if other else None)
            for title, curve in study.curves.items()
        )
    return result if result.source else note("No crystal or molecule was tested.")


def _row(key: str, columns: Sequence[Mapping[str, float]]) -> list[Html]:
    label, unit = label_and_unit(key)
    shown = "{:.3f}".format if unit == "Å" else number
    cells = (tag("td", shown(column[key]) if key in column else "–") for column in columns)
    return [tag("th", label, class_="word"), tag("td", unit), *cells]


def figure_of(title: str, curve: Curve, other: Curve | None) -> Html:
    """The plot of a curve, with that of a second model as a dashed line."""
    with canvas.plot(curve.x_label, curve.y_label) as axes:
        if other:  # the paths of two phonon dispersions differ a little in length
            x = other.x * (curve.x[-1] / other.x[-1] if curve.ticks else 1)
            axes.plot(x, np.clip(other.y, -1e6, 1e6), color=OTHER, linestyle="--")
        axes.plot(curve.x, np.clip(curve.y, -1e6, 1e6), color=OWN)
        if curve.y_range and np.isfinite(curve.y_range).all():
            axes.set_ylim(*curve.y_range)
        if curve.ticks:
            axes.set_xticks(list(curve.ticks), list(curve.ticks.values()))
        return figure(canvas.png(axes), title)
