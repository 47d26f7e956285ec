"""Makes the report of `grace_learn`, from the sections of a fit's report and a few of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorpotential.learning.comparison import Distributions, Speeds
from tensorpotential.learning.folder import Round, State
from tensorpotential.learning.job import Options
from tensorpotential.validation.comparison import Residuals
from tensorpotential.validation.physics.assessment import Assessment
from tensorpotential.validation.physics.study import Study
from tensorpotential.validation.report import (
    canvas,
    dimer_section,
    learning_curves,
    markup,
    parity,
    physics_section,
    tables,
)
from tensorpotential.validation.report.markup import Html, note, tag
from tensorpotential.validation.report.physics_section import OTHER, OWN
from tensorpotential.validation.report.tables import number

_NOT_ASKED = "The teacher's side is missing: it is too slow, runs outside, or was not to be asked."


@dataclass(frozen=True)
class Findings:
    """All that is known of the final student, and of its teacher."""

    elements: Sequence[str]
    sets: Sequence[Residuals]  # the training set, and the frames of the last check
    epochs: Sequence[Mapping[str, Any]]  # the metrics of the last fit
    microseconds: float  # for each atom of a large cell, on one core
    speeds: Speeds | None
    distributions: Distributions | None
    physics: Assessment
    teacher_studies: Sequence[Study]


def page(
    found: Findings,
    state: State,
    options: Options,
    verdict: str,
    warnings: Sequence[str],
    facts: Mapping[str, str],
) -> bytes:
    """The whole of report.html."""
    physics, studies = found.physics, [x for x in found.teacher_studies if x.values]
    meaning = note(
        "All errors are against the teacher. The test set is random frames of the last student's "
        "own MD, from trajectories that chose no structure to train on."
    )
    lacking = note("A dash is a value for which there was no time." if studies else _NOT_ASKED)
    properties = physics_section.section(physics.studies, studies, {}, ("Student", "Teacher"))
    sections = {
        "Summary": tables.summary(found.sets) + meaning + tables.facts(facts),
        "Rounds": _rounds_table(state.rounds) + _rounds_plots(state.rounds, options),
        "Speed": _speed(found),
        "Parity": parity.section(found.sets),
        "Radial distribution": _distributions(found.distributions),
        "Properties": lacking + properties,
        "Errors by type": tables.by_type(found.sets),
        "The last fit": learning_curves.section({"train": found.epochs}, None),
        "Dimers": dimer_section.section(physics.dimers, physics.pair_count),
    }
    return markup.page(f"Learning report: {'–'.join(found.elements)}", verdict, warnings, sections)


def _rounds_table(rounds: Sequence[Round]) -> Html:
    titles = (
        "Round|Trained on|Checked on|Energy MAE, meV/atom|Force MAE, meV/Å|RMS force, meV/Å|"
        "Grades above 1|Largest grade|MD, ps|Failed runs"
    )
    rows = []
    for k, this in enumerate(rounds, 1):
        assert this.training and this.runs
        runs, check = this.runs, this.check
        errors = map(number, [check.energy, check.forces, check.rms_force]) if check else "–––"
        cells = [k, this.training.structures, check.structures if check else 0, *errors]
        cells += [f"{runs.share_outside:.1%}", number(runs.largest_grade), number(runs.picoseconds)]
        rows.append([tag("td", str(x)) for x in [*cells, f"{runs.failed} of {runs.count}"]])
    head = tag("tr", *(tag("th", title) for title in titles.split("|")))
    return markup.table("rounds-table", [head], rows) + note(
        "Each row is about the student of that round, in MD that it had not been trained on. A few "
        "percent of the training atoms have a grade above 1 too."
    )


def _rounds_plots(rounds: Sequence[Round], options: Options) -> Html:
    numbers, figures = np.arange(1, len(rounds) + 1), []
    colours = canvas.colours_of(["train", "test"])
    for key, title, unit, target in (
        ("energy", "Energy", "meV/atom", options.energy_target),
        ("forces", "Forces", "meV/Å", options.force_target),
    ):
        with canvas.plot("Round", f"MAE ({unit})") as axes:
            for colour, part in ((colours["train"], "training"), (colours["test"], "check")):
                values = [getattr(getattr(x, part), key, np.nan) for x in rounds]
                axes.plot(numbers, np.clip(values, 1e-6, 1e9), "o-", color=colour)
            axes.axhline(target, color=canvas.GREY, linestyle=":")
            axes.set(yscale="log", xticks=numbers[:: len(numbers) // 10 + 1])
            figures.append(markup.figure(canvas.png(axes), title, "The dotted line is the target."))
    with canvas.plot("Round", "Atoms with a grade above 1 (%)") as axes:
        shares = [100 * x.runs.share_outside for x in rounds if x.runs]
        axes.plot(numbers, shares, "o-", color=colours["test"])
        axes.set(ylim=(0, None), xticks=numbers[:: len(numbers) // 10 + 1])
        figures.append(markup.figure(canvas.png(axes), "Grades"))
    return markup.legend(colours) + markup.gallery(figures)


def _speed(found: Findings) -> Html:
    lines = [f"The student takes {number(found.microseconds)} µs for each atom, on one core."]
    if x := found.speeds:
        lines.append(
            f"On the test set, with {x.atoms} atoms in a cell and {x.threads} thread(s), it takes "
            f"{number(x.student)} µs for each atom and the teacher {number(x.teacher)}. So it is "
            f"{number(x.teacher / x.student)} times as fast."
        )
    return markup.join(tag("p", line) for line in lines)


def _distributions(found: Distributions | None) -> Html:
    if not found:
        return note("The student has failed in this MD run.")
    text = f"From {found.picoseconds:.2g} ps at {found.kelvin:g} K and constant volume. "
    text += "Both runs start from the same frame, with the same thermostat." * bool(found.teacher)
    figures = (
        physics_section.figure_of(pair, curve, found.teacher.get(pair))
        for pair, curve in found.student.items()
    )
    legend = markup.legend({"Student": OWN, "Teacher": OTHER})
    return note(text) + (legend if found.teacher else note(_NOT_ASKED)) + markup.gallery(figures)
