"""The report's tables: the errors of each set and config_type, and the worst structures."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tensorpotential.validation.comparison import QUANTITIES, Quantity, Residuals
from tensorpotential.validation.report.markup import Html, join, note, table, tag

_MOST_TYPES = 60
_MOST_STRUCTURES = 10
_NO_LABEL = "–"


def number(value: float) -> str:
    """Format a number with three significant digits, but with all digits before the point."""
    if not math.isfinite(value) or value == 0:
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e6:
        return f"{value:.2e}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def summary(sets: Sequence[Residuals]) -> Html:
    """The errors of each set, with notes on samples and on missing labels."""
    quantities = _labelled(sets)
    rows, remarks = [], []
    for one in sets:
        count = len(one.frames)
        size = f"{count:,}"
        if one.total > count:
            size += f" of {one.total:,}"
            remarks.append(
                f"{one.name}: the errors, parity plots and worst structures are those of a "
                f"random sample of {size} structures."
            )
        for quantity in quantities:
            if (errors := one.errors(quantity)) and errors.structures < count:
                remarks.append(
                    f"{one.name}: the errors under “{quantity.name}” come from the "
                    f"{errors.structures:,} of {count:,} structures that have this quantity."
                )
        rows.append([_word(one.name), tag("td", size), *_error_cells(one, quantities)])
    remarks.append("Errors are unweighted. Those of forces and stress are per component.")
    head = _error_head([_word("Set", "th"), tag("th", "Frames")], quantities)
    return table("errors", head, rows) + join(map(note, remarks))


def facts(lines: Mapping[str, str]) -> Html:
    """A table of two columns, from labels and their texts."""
    rows = [[_text(label, "th"), _text(text)] for label, text in lines.items()]
    return table("facts", [], rows) if rows else Html()


def by_type(sets: Sequence[Residuals]) -> Html:
    """The errors of each config_type in each set."""
    members: dict[str | None, dict[Residuals, list[int]]] = defaultdict(lambda: defaultdict(list))
    for one in sets:
        for index, frame in enumerate(one.frames):
            members[frame.config_type][one].append(index)
    if members.keys() <= {None}:
        return note("No structure has a config_type.")

    commonest = sorted(members, key=lambda kind: -sum(map(len, members[kind].values())))
    quantities = _labelled(sets)
    rows = [
        [
            _text("(no type)" if kind is None else kind),
            _word(one.name),
            tag("td", f"{len(among):,}"),
            *_error_cells(one, quantities, among),
        ]
        for kind in sorted(commonest[:_MOST_TYPES], key=lambda kind: (kind is None, str(kind)))
        for one, among in members[kind].items()
    ]
    first = [_text("config_type", "th"), _word("Set", "th"), tag("th", "Frames")]
    result = table("types", _error_head(first, quantities), rows)
    if len(members) > _MOST_TYPES:
        result += note(f"These are the {_MOST_TYPES} commonest of {len(members):,} types.")
    return result


def worst(sets: Sequence[Residuals]) -> Html:
    """For each quantity, a table of the structures with the largest errors."""
    quantities = _labelled(sets)
    head = tag(
        "tr",
        _text("File", "th"),
        tag("th", "Frame"),
        *map(_heading, quantities),
        tag("th", "Atoms"),
        *(_word(label, "th") for label in ("Set", "Type", "Name")),
    )
    result = note(
        "Frames are counted from 0 within their file. The energy error is the absolute one; "
        "those of forces and stress are the RMSE of the structure's components."
    )
    for quantity in quantities:
        found = [(*entry, one) for one in sets for entry in one.worst(quantity, _MOST_STRUCTURES)]
        found.sort(key=lambda entry: -entry[0])
        rows = [_structure(one, index, quantities) for _, index, one in found[:_MOST_STRUCTURES]]
        name = quantity.name.lower()
        result += tag("h3", f"By {name}") + table(f"worst-{name}", [head], rows)
    return result


def _structure(one: Residuals, index: int, quantities: Sequence[Quantity]) -> list[Html]:
    """The cells of one structure in a table of `worst`."""
    frame = one.frames[index]
    errors = [one.errors(quantity, [index]) for quantity in quantities]
    return [
        _text(frame.source),
        tag("td", str(frame.index)),
        *(tag("td", number(found.rmse) if found else _NO_LABEL) for found in errors),
        tag("td", str(frame.atom_count)),
        _word(one.name),
        *(_text(_NO_LABEL if text is None else text) for text in (frame.config_type, frame.name)),
    ]


def _labelled(sets: Sequence[Residuals]) -> list[Quantity]:
    """The quantities that have errors in any of the sets."""
    return [quantity for quantity in QUANTITIES if any(one.errors(quantity) for one in sets)]


def _error_head(first: Sequence[Html], quantities: Sequence[Quantity]) -> list[Html]:
    """Two rows of headings: the `first` columns, and then MAE and RMSE for each quantity."""
    upper = [_heading(quantity, colspan="2") for quantity in quantities]
    lower = [tag("th", "MAE"), tag("th", "RMSE")] * len(quantities)
    return [tag("tr", tag("td", colspan=str(len(first))), *upper), tag("tr", *first, *lower)]


def _error_cells(
    one: Residuals, quantities: Sequence[Quantity], among: Sequence[int] | None = None
) -> list[Html]:
    texts = []
    for quantity in quantities:
        errors = one.errors(quantity, among)
        texts += [number(errors.mae), number(errors.rmse)] if errors else [_NO_LABEL] * 2
    return [tag("td", text) for text in texts]


def _heading(quantity: Quantity, colspan: str = "") -> Html:
    return tag("th", quantity.name, tag("small", quantity.unit), colspan=colspan)


def _word(text: str, cell: str = "td") -> Html:
    """A cell with a short word, aligned to the left."""
    return tag(cell, text, class_="word")


def _text(text: str, cell: str = "td") -> Html:
    """A cell with the user's text, which may be long."""
    return tag(cell, text, class_="text")
