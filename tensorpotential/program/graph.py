"""A program as a graph of nodes, and the functions that walk and compare such graphs.

Each node is one value, which a primitive computes from other nodes. Its domain says whether the
value exists for each atom, for each bond, or only once ("weight").

A program runs in stages. One stage visits every atom once. A value that atoms exchange with their
neighbours is complete only at the end of a stage, so whatever reads it belongs to a later one.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from tensorpotential.program.primitives import Aggregate, Primitive, Table

Domain = Literal["weight", "atom", "bond"]


@dataclass(frozen=True, eq=False)
class Node:
    """One value in a program: the result of applying `op` to `inputs`.

    `shape` is (rows, channels) for one atom or bond. In the weight domain it is the whole shape. A
    `double` value is always float64. The others have the precision that the executor is given.
    """

    op: Primitive
    inputs: tuple["Node", ...] = field(repr=False)
    domain: Domain
    shape: tuple[int, ...]
    double: bool

    @property
    def rows(self) -> int:
        return self.shape[-2]

    @property
    def channels(self) -> int:
        return self.shape[-1]

    @property
    def scatters(self) -> bool:
        """Whether each atom's value is a sum of terms that its neighbours compute."""
        return isinstance(self.op, Aggregate) and self.op.result == "feature"

    @property
    def gathered(self) -> "Node | None":
        """The atom value that this node reads at the neighbours, if any."""
        if isinstance(self.op, Aggregate) and not self.scatters:
            return self.inputs[-1] if self.inputs[-1].domain == "atom" else None
        return None


def settings(op: Any) -> dict[str, Any]:
    """The fields of a primitive, by name."""
    return {item.name: getattr(op, item.name) for item in fields(op)}


def in_order(outputs: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """List the outputs and all nodes that they need, with each node after its inputs.

    The inputs of the nodes in `stop` are not followed.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in stop:
                stack.extend((source, False) for source in reversed(node.inputs))
    return order


def read_in_double(nodes: Iterable[Node]) -> set[Node]:
    """Find the values that must be float64, because a float64 atom or bond value reads them."""
    return {x for node in nodes if node.double and node.domain != "weight" for x in node.inputs}


def _comparable(value: Any) -> Any:
    if isinstance(value, Table):
        return _comparable(value.indices), _comparable(value.factors)
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def signature(node: Node) -> tuple[Any, ...]:
    """A hashable key that is equal for nodes that apply the same operation to their inputs."""
    values = map(_comparable, settings(node.op).values())
    return type(node.op), node.domain, node.shape, node.double, *values


def _brief(value: Any) -> str:
    if isinstance(value, Table):
        return f"{len(value)} terms"
    return f"array{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


@dataclass(frozen=True, eq=False)
class Program:
    """Named output nodes, with the elements and the cutoffs that define the bonds."""

    outputs: Mapping[str, Node]
    elements: tuple[str, ...]
    cutoffs: np.ndarray  # [element, element]: two atoms that are closer than this form a bond

    @property
    def nodes(self) -> list[Node]:
        """All nodes, each after its inputs."""
        return in_order(self.outputs.values())

    def use_counts(self) -> Counter[Node]:
        """Count how often each node is read, by other nodes or as an output."""
        uses = Counter(source for node in self.nodes for source in node.inputs)
        uses.update(self.outputs.values())
        return uses

    def rewrite(self, rule: Callable[[Node, Node], Node]) -> "Program":
        """Make a new program in which each node is replaced by `rule(old, new)`.

        `old` is the node of this program, and `new` is a copy of it whose inputs are already
        rewritten.
        """
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = rule(node, replace(node, inputs=tuple(new[n] for n in node.inputs)))
        return replace(self, outputs={name: new[node] for name, node in self.outputs.items()})

    def _structure(self) -> list[Any]:
        number = {node: k for k, node in enumerate(self.nodes)}
        nodes = [(signature(node), [number[n] for n in node.inputs]) for node in number]
        outputs = {name: number[node] for name, node in self.outputs.items()}
        return [nodes, outputs, self.elements, _comparable(self.cutoffs)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._structure() == other._structure()

    def __str__(self) -> str:
        name = {node: f"%{k}" for k, node in enumerate(self.nodes)}
        lines = []
        for node in name:
            arguments = [name[source] for source in node.inputs]
            arguments += [f"{key}={_brief(value)}" for key, value in settings(node.op).items()]
            kind = f"{node.domain}{list(node.shape)}{' double' if node.double else ''}"
            lines.append(f"{name[node]}: {kind} = {type(node.op).__name__}({', '.join(arguments)})")
        lines += [f"{output} = {name[node]}" for output, node in self.outputs.items()]
        return "\n".join(lines)


def crosses_atoms(source: Node, reader: Node) -> bool:
    """Whether `reader` has to wait until `source` has been computed for all atoms."""
    return source.scatters or reader.gathered is source


class EarliestStages(dict[Node, int]):
    """Maps any node to the first stage in which it can be computed. It fills on demand."""

    def __missing__(self, wanted: Node) -> int:
        for node in in_order([wanted], stop=self):
            if node not in self:
                ready = (self[source] + crosses_atoms(source, node) for source in node.inputs)
                self[node] = max(ready, default=0)
        return self[wanted]
