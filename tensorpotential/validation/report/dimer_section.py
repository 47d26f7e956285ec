"""The report's section on dimers: their curves, and the warnings about their holes."""

from collections.abc import Sequence

import numpy as np

from tensorpotential.validation.dimers import (
    CLOSEST,
    LOWEST_WALL,
    SAFE_BARRIER,
    SMALLEST_FALL,
    Dimer,
)
from tensorpotential.validation.report import canvas, markup

_MOST_DRAWN = 15
_MOST_WARNINGS = 5
_ALARM = "#b42318"
_CURE = (
    "Add training structures with shorter distances, or core repulsion that reaches the barrier: "
    "`potential.kwargs.zbl_cutoff` for a new model, and `potential.zbl_cutoff` for a loaded one."
)


def warnings_about(dimers: Sequence[Dimer], pair_count: int) -> list[str]:
    """The warnings about dangerous holes. `pair_count` includes the pairs that were not scanned."""
    holes = [dimer for dimer in dimers if dimer.is_dangerous]
    warnings = [dimer.warning for dimer in holes[:_MOST_WARNINGS]]
    if rest := [dimer.name for dimer in holes[_MOST_WARNINGS:]]:
        more = f" and {len(rest) - 10:,} more pairs" if len(rest) > 10 else ""
        warnings.append(f"There are also holes for {', '.join(rest[:10])}{more}.")
    if warnings:
        warnings[-1] += f" {_CURE}"
    if len(dimers) < pair_count:
        warnings.append(
            f"To save time, only {len(dimers):,} of {pair_count:,} pairs of elements were checked "
            "for holes: those that the training data keep furthest apart."
        )
    return warnings


def section(dimers: Sequence[Dimer], pair_count: int) -> markup.Html:
    """The curves of the dimers with the lowest barriers, with an explanation."""
    if not dimers:
        return markup.note("No atoms are neighbours in the training data, so no pair was checked.")
    result = markup.note(
        f"The energy of two atoms alone, from the cutoff down to {CLOSEST} Å. The training data "
        "have no distance in the shaded range. A hole is a fall there of more than "
        f"{SMALLEST_FALL:g} eV and half the barrier before it, unless that barrier reaches "
        f"{SAFE_BARRIER:g} eV or the fall is an ordinary bond; or a core that never repels by "
        f"{LOWEST_WALL:g} eV. A barrier is measured from the lowest energy further out. Sound "
        "dimers do not rule out holes among more atoms. Pairs that are never neighbours "
        "in the training data are not checked."
    )
    result += markup.gallery(map(_figure, dimers[:_MOST_DRAWN]))
    if len(dimers) > _MOST_DRAWN:
        result += markup.note(
            f"{len(dimers):,} of {pair_count:,} pairs were checked. The {_MOST_DRAWN} with the "
            "lowest barriers are drawn."
        )
        if dangerous := [dimer for dimer in dimers if dimer.is_dangerous]:
            listed = (f"{d.name} ({d.hole.barrier:.1f} eV), " for d in dangerous if d.hole)
            heading = markup.tag("summary", f"All {len(dangerous):,} holes, with their barriers")
            result += markup.tag("details", heading, markup.tag("p", *listed, class_="note"))
    return result


def _figure(dimer: Dimer) -> markup.Html:
    hole, energies = dimer.hole, dimer.energies
    remark = f"Shortest trained distance: {dimer.shortest:.2f} Å. "
    if hole is None:
        remark += "No hole."
    elif hole.is_dangerous:
        remark += f"Hole: {hole.description}."
    else:
        remark += (
            f"No danger in ordinary MD, but a collision cascade may reach it: {hole.description}."
        )

    # The core repulsion reaches keV. Limit the axis, or the well and the barrier would look flat.
    reached = dimer.distances >= min(dimer.shortest, hole.distance if hole else np.inf)
    relevant = np.append(energies[reached & np.isfinite(energies)], 0)
    span = max(np.ptp(relevant), 2.0)
    low = max(np.nanmin(np.append(energies, 0)), relevant.min() - 2 * span) - 0.1 * span
    high = relevant.max() + (0.5 * span if hole else max(span, 10))
    with canvas.plot("Distance (Å)", "Energy (eV)") as axes:
        axes.axvspan(0, dimer.shortest, color=canvas.GREY, alpha=0.12, linewidth=0)
        axes.axvline(dimer.shortest, color=canvas.GREY, linestyle="--", linewidth=0.9)
        axes.plot(dimer.distances, np.clip(energies, low - 99 * span, high + 99 * span))
        if hole and hole.barrier:
            top = energies[np.argmin(np.abs(dimer.distances - hole.distance))]
            axes.plot(hole.distance, top, "o", color=_ALARM if hole.is_dangerous else canvas.GREY)
        axes.set(xlim=(0, dimer.distances[0]), ylim=(low, high))
        kind = "hole" if dimer.is_dangerous else ""
        return markup.figure(canvas.png(axes), dimer.name, remark, kind)
