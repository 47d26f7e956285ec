"""Writes the report of a fit: one HTML file, with all its images inside it.

tables.py, learning_curves.py, parity.py and dimer_section.py each make sections of the page.
markup.py builds the HTML, and canvas.py sets up the plots.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.model import Model
from tensorpotential.validation.comparison import Comparison, Residuals
from tensorpotential.validation.dimers import scan_dimers
from tensorpotential.validation.report import dimer_section, learning_curves, markup, parity, tables

__all__ = ["write_report"]


def write_report(
    path: Path,
    model: Model,
    comparisons: Sequence[Comparison],
    curves: Mapping[str, Sequence[Mapping[str, Any]]],
    facts: Mapping[str, str],
    shortest: Mapping[tuple[str, str], float],
    chosen_epoch: int | None,
    other_warnings: Sequence[str] = (),
) -> list[str]:
    """Write the page, and return its warnings: the other ones, and those about holes.

    `curves` has the rows of each set's metrics file, `facts` the lines of a summary table, and
    `shortest` the shortest distance of each pair of elements in the training data.
    """
    sets = [Residuals(comparison) for comparison in comparisons]
    dimers = scan_dimers(model, shortest)
    warnings = [*other_warnings, *dimer_section.warnings_about(dimers, len(shortest))]
    sections = {
        "Summary": tables.summary(sets) + tables.facts(facts),
        "Learning curves": learning_curves.section(curves, chosen_epoch),
        "Parity": parity.section(sets),
        "Errors by type": tables.by_type(sets),
        "Worst structures": tables.worst(sets),
        "Dimers": dimer_section.section(dimers, len(shortest)),
    }
    elements = model.elements
    system = "–".join(elements) if len(elements) <= 8 else f"{len(elements)} elements"
    page = markup.page(f"Fit report: {system}", warnings, sections)
    # A file name that is not valid UTF-8 arrives with surrogates.
    write_atomically({path: page.encode(errors="backslashreplace")})
    return warnings
