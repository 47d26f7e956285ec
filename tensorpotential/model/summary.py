"""A model as a table."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tensorpotential.instructions.display_names import display_name
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.instructions.lowering import Lowered
from tensorpotential.program.cost import TYPICAL_NEIGHBORS, multiply_adds
from tensorpotential.program.graph import Node, in_order

_HEADER = ("#", "Instruction and its weights", "Class", "Shape", "Weights", "Multiply-adds")
_RIGHT_ALIGNED = (0, 4, 5)

Row = tuple[str, ...] | str  # a text alone stands outside the columns


def _printable(name: str) -> str:
    """A line break or a terminal's escape in a name must not act."""
    return name if name.isprintable() else repr(name)


def _details(lowered: Lowered, item: Instruction, verbose: int) -> Iterator[Row]:
    for name, spec in lowered.weights.items():
        owner, path = name.split("/", 1)
        if owner == item.name and spec.trainable:
            count = f"{math.prod(spec.shape):,}"
            yield (
                "",
                f"  {_printable(display_name(item, path))}",
                "",
                str(list(spec.shape)),
                count,
                "",
            )
    if verbose >= 1:
        for key, value in vars(item).items():
            if value is not None and key != "name" and key in item.model_fields_set:
                text = repr(value)
                yield f"{key} = {text if len(text) < 400 else text[:400] + ' ...'}"
    for block in lowered.trace[item.name].blocks if verbose >= 2 else ():
        place = f"rows {block.rows[0]} to {block.rows[-1]}"
        yield f"{place}: l = {block.l}, parity {block.parity:+}  {block.history}".rstrip()


def _aligned(rows: Sequence[Row]) -> list[str]:
    cells = [row for row in rows if not isinstance(row, str)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def line(row: tuple[str, ...]) -> str:
        return "  ".join(
            text.rjust(widths[k]) if k in _RIGHT_ALIGNED else text.ljust(widths[k])
            for k, text in enumerate(row)
        ).rstrip()

    lines = [" " * (widths[0] + 6) + row if isinstance(row, str) else line(row) for row in rows]
    return [lines[0], "-" * len(lines[0]), *lines[1:], "-" * len(lines[0])]


def summarize(
    instructions: Iterable[Instruction], lowered: Lowered, dtype: str, verbose: int = 0
) -> str:
    """Level 1 adds each instruction's settings, and level 2 the blocks of its output.

    It takes no Model, so that no weights have to be read or drawn.
    """
    rows: list[Row] = [_HEADER]
    counted: set[Node] = set()
    total = 0
    for number, item in enumerate(instructions, 1):
        name = item.name
        node = lowered.trace[name].node
        own = set(in_order([node], stop=counted)) - counted
        counted |= own
        specs = [s for key, s in lowered.weights.items() if key.split("/")[0] == name]
        weights = sum(math.prod(spec.shape) for spec in specs if spec.trainable)
        total += weights
        shape = f"{node.rows} x {node.channels}"
        shape += "" if node.domain == "weight" else f" per {node.domain}"
        figures = f"{weights:,}", f"{sum(map(multiply_adds, own)):,}"
        rows.append((str(number), _printable(name), type(item).__name__, shape, *figures))
        rows += _details(lowered, item, verbose)
    return "\n".join(
        [
            f"Elements: {' '.join(lowered.program.elements)}",
            f"Cutoff: {lowered.program.cutoffs.max():g} Angstrom",
            f"Precision: {dtype}",
            "",
            *_aligned(rows),
            f"Total Trainable Params: {total}",
            f"Multiply-adds per atom: {sum(map(multiply_adds, counted)):,} (for the energy, with "
            f"{TYPICAL_NEIGHBORS} neighbours, before any simplification)",
        ]
    )
