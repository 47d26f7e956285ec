"""Groups the nodes of a stage into kernels, and orders those.

First the nodes are joined into *units*: a phase on bonds, a sum of matrix products, a sum of
products, or a single cheap node. Then units that are ready at the same time share a kernel.
"""

from collections.abc import Iterator, Mapping

from tensorpotential.execution.cuda.generator.linear import LinearSum
from tensorpotential.execution.cuda.generator.phase import BondPhase
from tensorpotential.execution.cuda.generator.products import ProductSum
from tensorpotential.execution.cuda.generator.source import Context
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node

Unit = BondPhase | LinearSum | ProductSum | Node  # a bare node goes into a small kernel


def _inputs(unit: Unit) -> list[Node]:
    return [x for x in unit.inputs if x.domain == "atom"]


def _results(unit: Unit) -> list[Node]:
    if isinstance(unit, BondPhase):
        return unit.results
    return [unit] if isinstance(unit, Node) else [unit.result]


def _is_product(node: Node) -> bool:
    """Whether a node works channel by channel, and sums over no channels."""
    within = all(x.channels <= node.channels for x in node.inputs)
    return isinstance(node.op, (p.Couple, p.Mix)) and within


def _sum(node: Node, private: set[Node], heavy: int) -> tuple[Unit, list[Node]]:
    """Make the unit that ends in this node. Also return the nodes that it takes in.

    It may take in only `private` nodes, which have a single reader.
    """
    is_add = isinstance(node.op, p.Add)
    terms = list(node.inputs) if is_add else [node]
    own = [x for x in terms if x is node or x in private]
    if all(x.double == node.double for n in [node, *own] for x in n.inputs if x.domain == "atom"):
        linears = [x for x in own if isinstance(x.op, p.Linear)]
        products = list(filter(_is_product, own))
        if linears and sum(map(multiply_adds, linears)) >= heavy:
            return LinearSum(node, linears, [x for x in terms if x not in linears]), linears
        if (products or is_add) and sum(map(multiply_adds, {node, *products})) >= 2 * heavy:
            return ProductSum(node, products, [x for x in terms if x not in products]), products
    return node, []


def _units(
    context: Context, phases: list[list[Node]], readers: Mapping[Node, list[Node]]
) -> list[Unit]:
    position = {node: k for k, node in enumerate(n for phase in phases for n in phase)}
    units: dict[Node, Unit] = {}
    taken: set[Node] = set()
    for phase in phases:
        if any(isinstance(node.op, p.Aggregate) for node in phase):
            units[phase[0]] = item = BondPhase(phase)
            item.take_mixes(set(position), readers)
            taken |= {*phase, *item.mixes_after.values(), *item.mixes_before}
    private = {node for node in position if len(readers[node]) == 1} - taken
    for node in reversed(position):
        if node.domain == "atom" and node not in taken:
            units[node], members = _sum(node, private, context.tuning.heavy)
            taken.update(members)
    return [units[node] for node in sorted(units, key=position.__getitem__)]


def _together(context: Context, first: Unit, other: Unit) -> bool:
    """Whether two units gain from one kernel: they have one shape, or share their largest input."""
    if isinstance(first, LinearSum) and isinstance(other, LinearSum):
        return first.shape(context) == other.shape(context)
    if isinstance(first, ProductSum) and isinstance(other, ProductSum):
        largest = max(first.inputs, key=lambda x: x.rows * x.channels)
        a, b = first.result, other.result
        alike = (a.channels, a.double) == (b.channels, b.double)
        return alike and largest in other.inputs and largest.rows > max(a.rows, b.rows)
    return False


def kernel_groups(
    context: Context, phases: list[list[Node]], readers: Mapping[Node, list[Node]]
) -> Iterator[list[Unit]]:
    """Yield the units of each kernel, in an order in which they can run.

    Cheap nodes wait until nothing else can run, so that many of them share a kernel.
    """
    waiting = _units(context, phases, readers)
    missing = {node for unit in waiting for node in _results(unit) if not node.scatters}
    while waiting:
        ready = [unit for unit in waiting if missing.isdisjoint(_inputs(unit))]
        kinds = (BondPhase, LinearSum, ProductSum, Node)
        first = min(ready, key=lambda unit: kinds.index(type(unit)))
        if isinstance(first, Node):
            group: list[Unit] = []
            for unit in waiting:
                if isinstance(unit, Node) and missing.isdisjoint(_inputs(unit)):
                    group.append(unit)
                    missing.remove(unit)
        else:
            group = [unit for unit in ready if unit is first or _together(context, first, unit)]
            missing.difference_update(*map(_results, group))
        waiting = [unit for unit in waiting if not any(unit is x for x in group)]
        yield group
