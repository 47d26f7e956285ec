"""Splits a sum over neighbours in two, if most of its rows are read only in their first channels.

This helps FS models, whose products use fewer radial functions than their first-order terms. After
the split, `prune_rows` drops the unread rows from the sum over the remaining channels.
"""

from dataclasses import replace

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.passes.fold import value_of
from tensorpotential.program.passes.prune import prune_rows

# A second sum has overheads, so a split must reduce the sums' arithmetic to below this fraction.
_MAX_COST_RATIO = 0.9


def _is_sum(node: Node) -> bool:
    return isinstance(node.op, p.Aggregate) and node.op.result == "center"


def _behind_mixes(node: Node) -> Node:
    """The node that a chain of `Mix` nodes starts from."""
    return _behind_mixes(node.inputs[0]) if isinstance(node.op, p.Mix) else node


def _some_channels(node: Node, first: int, count: int) -> Node:
    """The same sum over neighbours, for `count` channels from `first` on."""
    radial, angular, feature = node.inputs
    some = b.constant(value_of(feature)[:, :, first : first + count])
    inputs = b.window(radial, first, count), angular, some
    return replace(node, inputs=inputs, shape=(node.rows, count))


def _split(program: Program) -> Program:
    read: dict[Node, int] = {}
    for node in program.nodes:
        if isinstance(node.op, p.Window) and _is_sum(whole := _behind_mixes(node.inputs[0])):
            read[whole] = max(read.get(whole, 0), node.op.source + node.op.count)
    narrow: dict[Node, Node] = {}  # from an old node to the new one with its first channels

    def rewrite(old: Node, node: Node) -> Node:
        if 1 < read.get(old, 0) < node.channels - 1 and node.inputs[-1].domain == "weight":
            count, rest = read[old], node.channels - read[old]
            narrow[old] = _some_channels(node, 0, count)
            return b.concatenate_channels(narrow[old], _some_channels(node, count, rest))
        if isinstance(node.op, p.Mix) and old.inputs[0] in narrow:
            narrow[old] = b.mix(narrow[old.inputs[0]], node.op.table, node.rows)
        if isinstance(op := node.op, p.Window) and old.inputs[0] in narrow:
            return b.window(narrow[old.inputs[0]], op.source, op.count, op.target, node.channels)
        return node

    changed = program.rewrite(rewrite)
    return prune_rows(changed) if narrow else program


def _cost_of_sums(program: Program) -> int:
    return sum(multiply_adds(node) for node in program.nodes if _is_sum(node))


def narrow_sums(program: Program) -> Program:
    """Split the sums over neighbours if that saves enough. The weights must be folded first."""
    split = _split(program)
    return split if _cost_of_sums(split) < _MAX_COST_RATIO * _cost_of_sums(program) else program
