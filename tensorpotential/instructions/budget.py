"""Limits on a whole model, whose settings may each be modest and yet multiply to the absurd."""

import math
from collections import Counter
from typing import Literal

from tensorpotential import limits
from tensorpotential.errors import ModelError
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, in_order
from tensorpotential.program.primitives import Constant, Einsum

Resource = Literal[
    "weights", "constants", "derived weights", "terms", "pairs", "arithmetic", "nodes"
]

_LIMITS: dict[Resource, tuple[int, str]] = {
    "weights": (limits.MAX_WEIGHTS, "weights"),
    "constants": (limits.MAX_CONSTANTS, "constant numbers"),
    "derived weights": (limits.MAX_DERIVED_WEIGHTS, "numbers derived from its weights"),
    "terms": (limits.MAX_TERMS, "terms in its products and linear maps"),
    "pairs": (limits.MAX_BLOCK_PAIRS, "pairs of blocks"),
    "arithmetic": (limits.MAX_MULTIPLY_ADDS, "multiply-adds for each atom"),
    "nodes": (limits.MAX_NODES, "operations"),
}


class Budget:
    def __init__(self) -> None:
        self.spent: Counter[Resource] = Counter()
        self._counted: set[Node] = set()

    def expect(self, resource: Resource, amount: int) -> None:
        """To be called before building what could exhaust the memory all by itself."""
        limit, what = _LIMITS[resource]
        if self.spent[resource] + amount > limit:
            raise ModelError(
                f"with it, the model has over {limit:,} {what}, which is the limit. "
                "Lower the widths, the degrees or the order."
            )

    def spend(self, resource: Resource, amount: int) -> None:
        self.expect(resource, amount)
        self.spent[resource] += amount

    def spend_on(self, result: Node) -> None:
        """For all nodes behind this one that are new."""
        for node in in_order([result], stop=self._counted):
            if node not in self._counted:
                self._counted.add(node)
                self.spend("nodes", 1)
                self.spend("arithmetic", multiply_adds(node))
                self.spend("terms", len(getattr(node.op, "table", ())))
                if isinstance(node.op, (Constant, Einsum)):
                    is_given = isinstance(node.op, Constant)
                    self.spend(
                        "constants" if is_given else "derived weights", math.prod(node.shape)
                    )
