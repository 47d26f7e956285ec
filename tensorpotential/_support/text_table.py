"""Lays out a table as plain text, for a terminal, a pipe or a file."""

import io
from collections.abc import Container, Iterable, Sequence

from tensorpotential.errors import printable


def text_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], right_aligned: Container[str] = ()
) -> str:
    """One line for each row, with at least two spaces between the columns.

    The text is the same on every terminal, so that scripts can parse it: it has no colours and is
    never wrapped. Cells are not read as markup, and floats get four significant digits.
    """
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(x), justify="right" if x in right_aligned else "left") for x in header)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        cells = (f"{x:.4g}" if isinstance(x, float) else str(x) for x in row)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    text = io.StringIO()
    Console(file=text, width=1_000_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))
