"""A model's weights as a TensorFlow checkpoint: a tree of objects with the variables as leaves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorpotential.formats.checkpoint import COUNTERS
from tensorpotential.formats.protobuf import field
from tensorpotential.formats.tensor_bundle import encode_bundle
from tensorpotential.instructions.codec import listed_elements
from tensorpotential.instructions.display_names import display_name
from tensorpotential.model import Model

_WITH_ELEMENT_TABLE = ("ScalarChemicalEmbedding", "ZBLPotential")


def stored_variables(model: Model) -> dict[str, dict[str, np.ndarray]]:
    """By instruction and path: the weights, and the element tables that files hold beside them."""
    variables: dict[str, dict[str, np.ndarray]] = {name: {} for name in model.instructions}
    for name, array in model.weights.items():
        instruction, path = name.split("/", 1)
        variables[instruction][path] = array
    for name, item in model.instructions.items():
        if type(item).__name__ in _WITH_ELEMENT_TABLE:
            listed = listed_elements(item)
            variables[name]["element_map_symbols"] = np.array([s.encode() for s in listed], object)
            variables[name]["element_map_index"] = np.array(list(listed.values()), np.int32)
    return variables


class _Tree:
    def __init__(self) -> None:
        self._numbers: dict[tuple[str, ...], int] = {(): 0}
        self._nodes = [b""]
        self._tensors: dict[str, np.ndarray] = {}

    def _node(self, path: tuple[str, ...]) -> int:
        if path not in self._numbers:
            parent = self._node(path[:-1])
            self._numbers[path] = len(self._nodes)
            self._nodes[parent] += field(1, field(1, len(self._nodes)) + field(2, path[-1]))
            self._nodes.append(b"")
        return self._numbers[path]

    def add(self, path: tuple[str, ...], array: np.ndarray, shown: str) -> None:
        key = "/".join(edge.replace(".", "..") for edge in path) + "/.ATTRIBUTES/VARIABLE_VALUE"
        number = self._node(path)
        self._nodes[number] += field(
            2, field(1, "VARIABLE_VALUE") + field(2, shown) + field(3, key)
        )
        self._tensors[key] = array

    def add_alias(self, path: tuple[str, ...], edge: str) -> None:
        child = self._node(path)
        self._nodes[self._node(path[:-1])] += field(1, field(1, child) + field(2, edge))

    def tensors(self) -> dict[str, np.ndarray]:
        graph = b"".join(field(1, node) for node in self._nodes)
        return {**self._tensors, "_CHECKPOINTABLE_OBJECT_GRAPH": np.array(graph, object)}


def checkpoint_tensors(
    model: Model,
    keyed_by_position: bool = False,
    counters: Mapping[str, int] = {},
    beside: Mapping[str, np.ndarray] = {},
) -> dict[str, np.ndarray]:
    """`beside` holds further variables, by their paths from the root."""
    tree = _Tree()
    for position, (name, variables) in enumerate(stored_variables(model).items()):
        owner = ("model", "instructions", str(position) if keyed_by_position else name)
        if keyed_by_position and not name.isdigit():  # it then fits its model.yaml in either form
            tree.add_alias(owner, name)
        for path, array in variables.items():
            tree.add(
                (*owner, *path.split("/")), array, display_name(model.instructions[name], path)
            )
    for name in COUNTERS:
        tree.add((name,), np.array(counters.get(name, 0), np.int32), name)
    for path, array in {"intra_epoch_save": np.array(False), **beside}.items():
        tree.add(tuple(path.split("/")), array, path)
    return tree.tensors()


def encode_checkpoint(
    model: Model, prefix: Path, keyed_by_position: bool = False
) -> dict[Path, bytes]:
    return encode_bundle(prefix, checkpoint_tensors(model, keyed_by_position))
