"""Runs a program on a whole batch of PyTorch tensors, in a way that autograd can differentiate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from tensorpotential.execution.chunked.chunks import Chunk, even_shape, most_slots
from tensorpotential.execution.chunked.dense import DenseAtoms, DenseRun, Visit
from tensorpotential.execution.chunked.stages import Stage
from tensorpotential.execution.chunked.unfused import UnfusedInterpreter
from tensorpotential.execution.torch.arrays import TorchArrays
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.schedule import Schedule


def traced(
    stage: Stage, precision: str, elements: int, operands: Sequence[Node], device: torch.device
) -> Callable[..., list[Array]]:
    """Record a stage with torch.fx, so that later calls skip the interpreter's work on tables.

    The result takes the values of `operands`, a chunk, and the stored values of its atoms and of
    their neighbours.
    """
    graph, holder = torch.fx.Graph(), torch.nn.Module()
    tracer = torch.fx.Tracer()
    tracer.root, tracer.graph, tracer.tensor_attrs = holder, graph, {}

    def inputs(name: str, count: int) -> list[Array]:
        whole: Array = torch.fx.Proxy(graph.placeholder(name), tracer)
        return [whole[k] for k in range(count)]

    with torch.inference_mode(False):  # otherwise autograd could not use the constants later
        results = stage.run(
            *(TorchArrays(device), precision, elements),
            dict(zip(operands, inputs("operands", len(operands)), strict=True)),
            Chunk(*inputs("chunk", len(Chunk._fields))),
            inputs("own", len(stage.at_centers)),
            inputs("gathered", len(stage.at_neighbors)),
            UnfusedInterpreter,
        )
    graph.output(tracer.create_arg(results))
    graph.eliminate_dead_code()
    return torch.fx.GraphModule(holder, graph).forward


@dataclass
class TorchRun(DenseRun):
    """Loops over the chunks in Python. Each stage is recorded when it is first run."""

    schedule: Schedule
    precision: str
    xp: TorchArrays
    constants: Mapping[Node, Array] = field(default_factory=dict)
    traces: dict[tuple[Node, ...], Callable[..., list[Array]]] = field(default_factory=dict)

    def run_stage(
        self, stage: Stage, chunk: Chunk, own: Sequence[Array], gathered: Sequence[Array]
    ) -> list[Array]:
        if (key := tuple(stage.results)) not in self.traces:
            settings = self.precision, len(self.schedule.program.elements), list(self.constants)
            self.traces[key] = traced(stage, *settings, self.xp.device)
        return self.traces[key](list(self.constants.values()), chunk, own, gathered)

    def over_chunks(
        self, visit: Visit, results: Sequence[Node], atoms: DenseAtoms, own: Sequence[Array]
    ) -> list[Array]:
        count, width = atoms.used.shape
        slots = most_slots(self.schedule.program, self.xp.device.type == "cpu")
        size = even_shape(count, width, slots).atoms
        parts: list[list[Array]] = [[] for _ in results]
        for arrays in zip(*(x.split(size) for x in (*atoms, *own)), strict=True):
            some = DenseAtoms(*arrays[: len(atoms)])
            found = visit(some, arrays[len(atoms) :])
            for node, part, x in zip(results, parts, found, strict=True):
                if not node.scatters:
                    part.append(x)
                elif part:
                    part[0].index_add_(0, some.neighbors.ravel(), x)
                else:
                    part.append(self.xp.segment_sum(x, some.neighbors.ravel(), count))
        return [torch.cat(part) for part in parts]
