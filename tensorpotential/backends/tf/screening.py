"""Looks through a SavedModel's graph, before it is loaded, for whatever does more than compute."""

import re
from collections.abc import Iterator
from pathlib import Path

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

# Of the operations with a state, those that touch only the graph's own variables.
_HARMLESS = re.compile(
    r"(Read|Assign|AssignAdd|AssignSub)VariableOp|VarHandleOp|VarIsInitializedOp|VariableShape"
    r"|ResourceGather(Nd)?|DisableCopyOnRead|RestoreV2|StatefulPartitionedCall|While|If|Case|Assert"
)
_SAVING = ("SaveV2", "MergeV2Checkpoints")
_WITHOUT_STATE = ("PyFuncStateless", "ReadFile", "MatchingFiles")


def side_effects(path: Path) -> Iterator[str]:
    for meta in SavedModel.FromString(path.read_bytes()).meta_graphs:
        bodies = {f.signature.name: f.node_def for f in meta.graph_def.library.function}
        # Every export has a function that saves its variables, which nothing else calls.
        called = set(meta.object_graph_def.concrete_functions)
        for node in (node for body in bodies.values() for node in body):
            called.add(node.op)
            called.update(f.name for x in node.attr.values() for f in [x.func, *x.list.func])
        for name, body in [(None, meta.graph_def.node), *bodies.items()]:
            for op in {node.op for node in body} - bodies.keys():
                if op in _SAVING and name and name not in called:
                    continue
                definition = op_def_registry.get(op)
                is_stateful = definition is not None and definition.is_stateful
                if op in _WITHOUT_STATE or (is_stateful and not _HARMLESS.fullmatch(op)):
                    yield op
