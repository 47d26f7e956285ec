"""Orders a program for an executor that takes a few atoms at a time through many primitives.

Each stage visits every block of atoms once. Within a stage, phases that work on the block's atoms
alternate with phases that work on each atom's bonds. A bond value is never kept beyond its phase,
so it is computed again wherever it is needed again. An atom value that a later stage needs is
either stored for all atoms or computed again, whichever costs less.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import EarliestStages, Node, Program, crosses_atoms, in_order


def source_side(capacities: Mapping[tuple[int, int], int], source: int, sink: int) -> set[int]:
    """Find a minimum cut of a small directed graph, and return the side with `source`.

    If several cuts are equally cheap, this is the smallest such side. SciPy has a maximum flow too,
    but importing it would take longer than loading a model does.
    """
    left: dict[int, dict[int, int]] = defaultdict(dict)
    for (tail, head), capacity in capacities.items():
        left[tail][head] = capacity
        left[head].setdefault(tail, 0)
    while True:
        parent, queue = {source: source}, [source]
        for tail in queue:  # the queue grows during the loop
            for head, capacity in left[tail].items():
                if capacity and head not in parent and head != sink:
                    parent[head] = tail
                    queue.append(head)
        ends = [tail for tail in queue if left[tail].get(sink)]
        if not ends:
            return set(queue)
        for end in ends:
            path = [(end, sink)]
            while path[-1][0] != source:
                path.append((parent[path[-1][0]], path[-1][0]))
            flow = min(left[tail][head] for tail, head in path)
            for tail, head in path:
                left[tail][head] -= flow
                left[head][tail] += flow


# The price of storing one number, in multiply-adds. It is set far above the true cost in time, to
# save memory: for a tenth more arithmetic, a 2-layer model stores 1 kB per atom instead of 30 kB.
# The price is lower for schedules without phases, because XLA pays more for computing twice.
_STORAGE_COST_IN_PHASES, _STORAGE_COST = 160, 64

Phase = list[Node]


@dataclass(frozen=True)
class Schedule:
    """A program, with its nodes divided into stages and phases.

    In `program`, a value that is computed twice appears as two nodes. The stages hold all its atom
    and bond nodes, with one exception: if an output is a sum of bond values from several phases,
    the executor adds those up as they appear.
    """

    program: Program
    stages: list[list[Phase]]


def schedule(
    program: Program,
    in_phases: bool = True,
    earliest: EarliestStages | None = None,
    storage_cost: int | None = None,
) -> Schedule:
    """Divide a program into stages, and decide which values are stored between them.

    With `in_phases=False`, which frameworks use, each stage is a single phase. It then keeps its
    bond values until its end, and computes nothing twice. `earliest` can hold back inputs that
    are not known from the start. `storage_cost` replaces the usual price of storing one number.
    """
    earliest = earliest or EarliestStages()
    price = storage_cost or (_STORAGE_COST_IN_PHASES if in_phases else _STORAGE_COST)

    def output_terms(output: Node) -> Sequence[Node]:
        is_bond_sum = output.domain == "bond" and isinstance(output.op, p.Add)
        spans_stages = len({earliest[term] for term in output.inputs}) > 1
        return output.inputs if is_bond_sum and spans_stages else [output]

    results: dict[int, list[Node]] = defaultdict(list)
    for output in program.outputs.values():
        for term in output_terms(output):
            results[earliest[term]].append(term)

    # Go backwards, because a value that a stage loads becomes a result of an earlier stage.
    exchanged = [source for n in program.nodes for source in n.inputs if crosses_atoms(source, n)]
    for node in exchanged:
        results[earliest[node]].append(node)
    computed: dict[int, list[Node]] = {}
    for stage in range(max(results), -1, -1):
        earlier = [node for before in range(stage) for node in results[before]]
        loaded = _cheapest_to_load(results[stage], earlier, stage, earliest, price)
        nodes = in_order(results[stage], stop=loaded)
        computed[stage] = [n for n in nodes if n not in loaded and n.domain != "weight"]
        for node in nodes:
            if node in loaded:
                results[earliest[node]].append(node)

    stored: dict[Node, Node] = {}
    stages = []
    for stage in sorted(computed):
        order = _phases(computed[stage], set(results[stage])) if in_phases else [computed[stage]]
        phases, copies = _copied(order, stored)
        stored |= {node: copies[node] for node in results[stage]}
        stages.append(phases)
    outputs = {
        name: b.add(*(stored[term] for term in output_terms(output)))
        for name, output in program.outputs.items()
    }
    return Schedule(replace(program, outputs=outputs), stages)


def _cheapest_to_load(
    results: list[Node],
    earlier_results: list[Node],
    stage: int,
    earliest: Mapping[Node, int],
    price: int,
) -> set[Node]:
    """Choose the values that a stage loads from earlier stages instead of computing them.

    The cheapest choice is a minimum cut of the graph.
    """
    if stage == 0:
        return set()
    free = {node for node in earlier_results if node.domain == "atom"}
    computed_anyway = set(in_order(earlier_results))
    nodes = [n for n in in_order(results, stop=free) if n not in free and n.domain != "weight"]

    # Node k has two vertices: 2k stands for "it is needed" and 2k + 1 for "it is computed here".
    # A statement is true if its vertex ends up on the source's side of the cut.
    needed = {node: 2 * k for k, node in enumerate(nodes)}
    source, sink, unbounded = 2 * len(nodes), 2 * len(nodes) + 1, 2**60
    edges = {(source, needed[node]): unbounded for node in results}
    for node, vertex in needed.items():
        loadable = node.domain == "atom" and earliest[node] < stage
        storage = node.rows * node.channels
        edges[vertex, vertex + 1] = storage if loadable else unbounded
        edges |= {(vertex + 1, needed[n]): unbounded for n in node.inputs if n in needed}
        if node in computed_anyway:
            edges[vertex + 1, sink] = multiply_adds(node) // price
    yes = source_side(edges, source, sink)
    return free | {node for node, k in needed.items() if k in yes and k + 1 not in yes}


def _on_bonds(node: Node) -> bool:
    return node.domain == "bond" or isinstance(node.op, p.Aggregate)


def _copied(
    phases: list[Phase], stored: Mapping[Node, Node]
) -> tuple[list[Phase], dict[Node, Node]]:
    """Copy the phases, so that each computation is a node of its own.

    Also return the last copy of each node.
    """
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        inputs = tuple(copies.get(source, stored.get(source, source)) for source in node.inputs)
        copies[node] = replace(node, inputs=inputs)
        return copies[node]

    return [list(map(copy, phase)) for phase in phases], copies


def _phases(nodes: list[Node], results: set[Node]) -> list[Phase]:
    """Divide the nodes of one stage into as few phases as possible."""
    ready: dict[Node, int] = {}  # the number of bond phases that must run before the node
    ends_of_bond_phase: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        ready[node] = max((ready.get(source, 0) for source in node.inputs), default=0)
        if _on_bonds(node) and (node.domain == "atom" or node in results):
            ends_of_bond_phase[ready[node] + 1].append(node)
            ready[node] += node.domain == "atom"

    phases = []
    for level in range(max([0, *ends_of_bond_phase]) + 1):
        phases.append(_bond_phase(ends_of_bond_phase[level]))
        phases.append([n for n in nodes if not _on_bonds(n) and ready[n] == level])
    return [phase for phase in phases if phase]


def _shared_work(node: Node) -> Hashable:
    """A key that is equal for nodes that one kernel can compute together, if they are adjacent."""
    if isinstance(node.op, p.Spline):
        return node.inputs
    if isinstance(node.op, p.Aggregate) and node.op.result != "center":
        return node.inputs[0], id(node.op.rows)
    return node


def _bond_phase(ends: list[Node]) -> Phase:
    """List the bond values that `ends` need, in an order that keeps shared work together."""
    members = list(ends)
    for node in members:  # the list grows during the loop
        members += [
            n for n in dict.fromkeys(node.inputs) if n.domain == "bond" and n not in members
        ]
    # In a second derivative, aggregates read one another's results, and cannot then run together.
    depth: dict[Node, int] = {}
    for node in in_order(ends, stop={n for m in members for n in m.inputs} - set(members)):
        on_bonds = (depth.get(source, 0) for source in node.inputs if source.domain == "bond")
        depth[node] = max(on_bonds, default=0) + isinstance(node.op, p.Aggregate)
    by_work: dict[Hashable, list[Node]] = defaultdict(list)
    for node in members:
        by_work[_shared_work(node), depth[node]].append(node)
    groups = {node: group for group in by_work.values() for node in group}
    return [node for end in ends for node in _take_in_order(end, groups)]


def _take_in_order(node: Node, groups: dict[Node, list[Node]]) -> Iterator[Node]:
    """Yield the group of `node` after its inputs, and remove what is yielded from `groups`.

    This is not a nested function: a recursive closure is a reference cycle, which would keep the
    weights in memory until the next garbage collection.
    """
    group = groups.get(node, [])
    for member in group:
        del groups[member]
    for source in (n for member in group for n in member.inputs if n.domain == "bond"):
        yield from _take_in_order(source, groups)
    yield from group
