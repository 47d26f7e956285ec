"""Converts a schedule to plain data and back: a description in JSON's types, and named arrays.

Single real numbers are stored as arrays too, so that no reader has to parse them from text.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node, Program, settings
from tensorpotential.program.schedule import Schedule

# A file names each primitive by its class. The samples in tests/formats hold these names fixed.
_PRIMITIVES = {cls.__name__: cls for cls in p.Primitive.__subclasses__()}


def to_plain_data(schedule: Schedule) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the description of a schedule, and the arrays that the description names."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[Any, str] = {}

    # Two functions, since a recursive one is a reference cycle that keeps the weights in memory.
    def encode(value: Any) -> Any:
        if isinstance(value, p.Table):
            return {"indices": named(value.indices), "factors": named(value.factors)}
        return named(value)

    def named(value: Any) -> Any:
        if not isinstance(value, (np.ndarray, float)):
            return value
        key = value.hex() if isinstance(value, float) else id(value)
        if key not in names:
            names[key] = str(len(arrays))
            dtype = np.int32 if np.asarray(value).dtype.kind == "i" else np.float64
            arrays[names[key]] = np.ascontiguousarray(value, dtype)
        return names[key]

    program = schedule.program
    number = {node: k for k, node in enumerate(program.nodes)}
    nodes = [
        {
            "op": type(node.op).__name__,
            "inputs": [number[source] for source in node.inputs],
            "domain": node.domain,
            "shape": list(node.shape),
            "double": node.double,
            **{key: encode(value) for key, value in settings(node.op).items()},
        }
        for node in number
    ]
    description = {
        "elements": list(program.elements),
        "cutoffs": encode(program.cutoffs),
        "nodes": nodes,
        "stages": [[[number[n] for n in phase] for phase in stage] for stage in schedule.stages],
        "outputs": {name: number[node] for name, node in program.outputs.items()},
    }
    return description, arrays


def from_plain_data(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Schedule:
    """Rebuild the schedule that `to_plain_data` was given."""

    def decode(kind: Any, value: Any) -> Any:
        if kind is p.Table:
            return p.Table(arrays[value["indices"]], arrays[value["factors"]])
        if kind is float:
            return arrays[value].item()
        return arrays[value] if kind is np.ndarray else value

    nodes: list[Node] = []
    for entry in description["nodes"]:
        cls: Any = _PRIMITIVES[entry["op"]]
        op = cls(**{item.name: decode(item.type, entry[item.name]) for item in fields(cls)})
        if isinstance(op, p.Constant):  # a single number is stored with an axis
            op = p.Constant(op.value.reshape(entry["shape"]))
        inputs = tuple(nodes[k] for k in entry["inputs"])
        nodes.append(Node(op, inputs, entry["domain"], tuple(entry["shape"]), entry["double"]))
    outputs = {name: nodes[k] for name, k in description["outputs"].items()}
    program = Program(outputs, tuple(description["elements"]), arrays[description["cutoffs"]])
    stages = [[[nodes[k] for k in phase] for phase in stage] for stage in description["stages"]]
    return Schedule(program, stages)
