"""Makes the report of a fit and that of grace_validate: one HTML file each, with its images inside.

tables.py, learning_curves.py, parity.py, physics_section.py and dimer_section.py make the sections.
markup.py builds the HTML, and canvas.py sets up the plots.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorpotential._support.atomic_write import write_atomically
from tensorpotential.validation.comparison import Comparison, Residuals
from tensorpotential.validation.physics.assessment import Assessment
from tensorpotential.validation.report import (
    dimer_section,
    learning_curves,
    markup,
    parity,
    physics_section,
    tables,
)

__all__ = ["validation_page", "warnings_about", "write_report"]


def warnings_about(physics: Assessment) -> list[str]:
    """The findings as the top of a report shows them."""
    findings = sorted(
        (x for study in physics.studies for x in study.findings), key=lambda x: not x.is_failure
    )
    texts = [x.text if x.is_failure else f"Doubtful: {x.text}" for x in findings]
    return [*texts, *dimer_section.warnings_about(physics.dimers, physics.pair_count)]


def write_report(
    path: Path,
    elements: Sequence[str],
    comparisons: Sequence[Comparison],
    curves: Mapping[str, Sequence[Mapping[str, Any]]],
    facts: Mapping[str, str],
    physics: Assessment,
    chosen_epoch: int | None,
    other_warnings: Sequence[str] = (),
) -> list[str]:
    """Write the page of a fit, and return its warnings: the other ones, and those about physics.

    `curves` has the rows of each set's metrics file, and `facts` the lines of a summary table.
    """
    sets = [Residuals(comparison) for comparison in comparisons]
    warnings = [*other_warnings, *warnings_about(physics)]
    sections = {
        "Summary": tables.summary(sets) + tables.facts(facts),
        "Learning curves": learning_curves.section(curves, chosen_epoch),
        "Parity": parity.section(sets),
        "Errors by type": tables.by_type(sets),
        "Worst structures": tables.worst(sets),
        "Properties": physics_section.section(physics.studies, (), {}),
        "Dimers": dimer_section.section(physics.dimers, physics.pair_count),
    }
    system = "–".join(elements) if len(elements) <= 8 else f"{len(elements)} elements"
    page = markup.page(f"Fit report: {system}", physics.verdict, warnings, sections)
    write_atomically({path: page})
    return warnings


def validation_page(
    facts: Mapping[str, str],
    physics: Assessment,
    second: Assessment | None,
    known: physics_section.Known,
    errors: Sequence[Residuals],
) -> bytes:
    """The page of grace_validate. `second` is another model's, and `errors` are by model."""
    facts = {**facts, "Verdict on the second model": second.verdict} if second else facts
    others = second.studies if second else ()
    sections = {
        "Summary": tables.facts(facts),
        "Properties": physics_section.section(physics.studies, others, known),
        **({"Errors": tables.summary(errors) + tables.by_type(errors)} if errors else {}),
        "Dimers": dimer_section.section(physics.dimers, physics.pair_count),
    }
    title = "Tests of a model's physics"
    return markup.page(title, physics.verdict, warnings_about(physics), sections)
