"""A stage is one visit to every atom. What neighbours exchange is complete only after it."""

from tensorpotential.program.graph import Node, in_order


def crosses_atoms(source: Node, reader: Node) -> bool:
    """Whether `reader` has to wait until `source` has been computed for all atoms."""
    return source.scatters or reader.gathered is source


class EarliestStages(dict[Node, int]):
    """For any node, the first stage in which it can be computed."""

    def __missing__(self, wanted: Node) -> int:
        for node in in_order([wanted], stop=self):
            if node not in self:
                ready = (self[source] + crosses_atoms(source, node) for source in node.inputs)
                self[node] = max(ready, default=0)
        return self[wanted]
