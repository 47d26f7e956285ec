"""The summary of a model: a table of its instructions, with their weights and their cost."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tensorpotential._support.text_table import text_table
from tensorpotential.instructions.display_names import display_name
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.instructions.lowering import Lowered
from tensorpotential.program.cost import TYPICAL_NEIGHBORS, multiply_adds
from tensorpotential.program.graph import Node, in_order

_HEADER = ("#", "Instruction and its weights", "Class", "Shape", "Weights", "Multiply-adds")
_RIGHT_ALIGNED = ("#", "Weights", "Multiply-adds")
_DETAIL_WIDTH = 60  # characters; longer settings are wrapped, so that the columns stay close


def _details(lowered: Lowered, item: Instruction, verbose: int) -> Iterator[str]:
    """The lines on an instruction's settings (from level 1) and its blocks (from level 2)."""
    for key, value in vars(item).items() if verbose >= 1 else ():
        if value is not None and key != "name" and key in item.model_fields_set:
            text = repr(value)
            text = text if len(text) < 400 else f"{text[:400]} ..."
            yield from textwrap.wrap(f"{key} = {text}", _DETAIL_WIDTH, subsequent_indent="  ")
    for block in lowered.trace[item.name].blocks if verbose >= 2 else ():
        place = f"rows {block.rows[0]} to {block.rows[-1]}"
        yield f"{place}: l = {block.l}, parity {block.parity:+}  {block.history}"


def _table(rows: Iterable[Sequence[str]]) -> list[str]:
    """The lines of a table in plain text, whatever the terminal is."""
    header, *body = text_table(_HEADER, rows, _RIGHT_ALIGNED).splitlines()
    return [header, "-" * len(header), *body, "-" * len(header)]


def summarize(
    instructions: Iterable[Instruction], lowered: Lowered, dtype: str, verbose: int = 0
) -> str:
    """Describe a model as text. `verbose` 1 adds the settings, and 2 the blocks of each output.

    This takes no `Model`, so that no weights have to be read or drawn.
    """
    rows: list[Sequence[str]] = []
    counted: set[Node] = set()
    total = 0
    for number, item in enumerate(instructions, 1):
        name = item.name
        node = lowered.trace[name].node
        own = set(in_order([node], stop=counted)) - counted
        counted |= own
        shapes = {
            key.removeprefix(f"{name}/"): spec.shape
            for key, spec in lowered.weights.items()
            if key.startswith(f"{name}/") and spec.trainable
        }
        weights = sum(map(math.prod, shapes.values()))
        total += weights
        shape = f"{node.rows} x {node.channels}"
        shape += "" if node.domain == "weight" else f" per {node.domain}"
        figures = f"{weights:,}", f"{sum(map(multiply_adds, own)):,}"
        rows.append((str(number), name, type(item).__name__, shape, *figures))
        for path, sizes in shapes.items():
            shown = display_name(item, path)
            rows.append(("", f"  {shown}", "", str(list(sizes)), f"{math.prod(sizes):,}"))
        if details := "\n".join(_details(lowered, item, verbose)):
            rows.append(("", textwrap.indent(details, "    ")))
    return "\n".join(
        [
            f"Elements: {' '.join(lowered.program.elements)}",
            f"Cutoff: {lowered.program.cutoffs.max():g} Angstrom",
            f"Precision: {dtype}",
            "",
            *_table(rows),
            f"Total Trainable Params: {total}",
            f"Multiply-adds per atom: {sum(map(multiply_adds, counted)):,} (for the energy, with "
            f"{TYPICAL_NEIGHBORS} neighbours, before any simplification)",
        ]
    )
