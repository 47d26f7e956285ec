"""Passes that avoid repeated work: constant folding, and merging of equal nodes."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorpotential.program import build as b
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program, signature
from tensorpotential.program.interpreter import Interpreter

_LARGEST_COMPARED_CONSTANT = 4096  # entries; larger constants are weights, and never equal


def fold_weights(program: Program, weights: Mapping[str, np.ndarray]) -> Program:
    """Replace each node of the weight domain by a constant with its value."""
    interpreter = Interpreter(weights=weights)

    def fold(old: Node, node: Node) -> Node:
        return b.constant(interpreter.run([node])[0]) if node.domain == "weight" else node

    return program.rewrite(fold)


def value_of(node: Node) -> np.ndarray:
    """The array of a constant node."""
    assert isinstance(node.op, p.Constant), "the weights must be folded first"
    return node.op.value


def share_repeats(program: Program) -> Program:
    """Merge nodes that compute the same from the same inputs."""
    seen: dict[Any, Node] = {}

    def share(old: Node, node: Node) -> Node:
        if isinstance(node.op, p.Constant) and node.op.value.size > _LARGEST_COMPARED_CONSTANT:
            return node
        return seen.setdefault((signature(node), node.inputs), node)

    return program.rewrite(share)


def share_constants(program: Program) -> Program:
    """Merge equal constants, however large they are. No other nodes are merged."""
    seen: dict[Any, Node] = {}

    def share(old: Node, node: Node) -> Node:
        if not isinstance(node.op, p.Constant):
            return node
        digest = hashlib.sha256(np.ascontiguousarray(node.op.value).data).digest()
        return seen.setdefault((node.shape, digest), node)

    return program.rewrite(share)
