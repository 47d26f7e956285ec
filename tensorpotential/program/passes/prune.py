"""Removes the rows that nothing reads, and the terms that read rows which are always zero."""

from dataclasses import replace

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.primitives import Table

_ROW_BY_ROW = (p.Add, p.Cast, p.Function, p.Window)
Masks = dict[Node, np.ndarray]


def _terms(node: Node) -> Table | None:
    """The terms of a node that is a sparse sum, or None for any other node.

    In the table, column 0 is the row of the node, and column k + 1 is the row of its input k.
    """
    if isinstance(node.op, (p.Mix, p.Couple, p.Linear)):
        return node.op.table
    if isinstance(node.op, p.Aggregate) and node.op.result == "center":
        count = len(node.op.rows)
        return Table(np.column_stack([np.arange(count), node.op.rows]), np.ones(count))
    return None


def _row_inputs(node: Node) -> list[tuple[int, Node]]:
    """The inputs on atoms or bonds, each after its column in the table of terms."""
    return [(k + 1, source) for k, source in enumerate(node.inputs) if source.domain != "weight"]


def _mask(count: int, rows: np.ndarray) -> np.ndarray:
    return np.bincount(rows, minlength=count) > 0


def _nonzero_terms(nodes: list[Node]) -> dict[Node, Table]:
    """For each sparse sum, the terms that do not read a row which is always zero."""
    written: Masks = {}
    tables = {}
    for node in nodes:
        written[node] = np.ones(node.rows, bool)
        if isinstance(node.op, (p.Mix, p.Couple, p.Linear)):
            table = node.op.table
            for column, source in _row_inputs(node):
                table = table.select(written[source][table.indices[:, column]])
            written[node] = _mask(node.rows, table.indices[:, 0])
            tables[node] = table
        elif isinstance(node.op, (p.Add, p.Cast, p.Window)):
            written[node] = np.any([written[source] for source in node.inputs], axis=0)
        elif (terms := _terms(node)) is not None:
            tables[node] = terms
    return tables


def prune_rows(program: Program) -> Program:
    """Return the program without unread rows and without terms that are zero."""
    nodes = [node for node in program.nodes if node.domain != "weight"]
    tables = _nonzero_terms(nodes)

    outputs = set(program.outputs.values())
    kept: Masks = {node: np.full(node.rows, node in outputs) for node in nodes}
    for node in reversed(nodes):
        if node in tables:
            tables[node] = tables[node].select(kept[node][tables[node].indices[:, 0]])
            for column, source in _row_inputs(node):
                kept[source] |= _mask(source.rows, tables[node].indices[:, column])
        elif isinstance(node.op, _ROW_BY_ROW):
            for source in node.inputs:
                kept[source] |= kept[node]
        elif kept[node].any():
            for whole in [node, *(source for _, source in _row_inputs(node))]:
                kept[whole][:] = True

    def compact(old: Node, node: Node) -> Node:
        if old not in kept or not kept[old].any():
            return node
        shape = (int(kept[old].sum()), node.channels)
        if isinstance(node.op, _ROW_BY_ROW):
            inputs = tuple(
                b.take_rows(new, np.flatnonzero(kept[old][kept[source]]).tolist())
                for source, new in zip(old.inputs, node.inputs, strict=True)
            )
            return replace(node, inputs=inputs, shape=shape)
        if old not in tables:
            return node
        if not len(tables[old]):
            return b.filled(0, node.domain, shape, node.double)
        indices = tables[old].indices.astype(np.int32)
        for column, source in [(0, old), *_row_inputs(old)]:
            indices[:, column] = (np.cumsum(kept[source]) - 1)[indices[:, column]]
        if isinstance(node.op, (p.Mix, p.Couple, p.Linear)):
            table = Table(indices, tables[old].factors)
            return replace(node, op=replace(node.op, table=table), shape=shape)
        return replace(node, op=p.Aggregate(indices[:, 1:]), shape=shape)

    return program.rewrite(compact)
