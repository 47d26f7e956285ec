"""Records a stage once, so that its calls cost none of the interpreter's work on tables."""

from collections.abc import Callable, Sequence

import torch

from tensorpotential.backends.chunks import Chunk
from tensorpotential.backends.stages import Stage
from tensorpotential.backends.torch.arrays import TorchArrays
from tensorpotential.program.arrays import Array
from tensorpotential.program.graph import Node
from tensorpotential.program.unfused import UnfusedInterpreter


def traced(
    stage: Stage, precision: str, elements: int, operands: Sequence[Node], device: torch.device
) -> Callable[..., list[Array]]:
    """A function of the values of `operands`, a chunk, its atoms' and its neighbours' values."""
    graph, holder = torch.fx.Graph(), torch.nn.Module()
    tracer = torch.fx.Tracer()
    tracer.root, tracer.graph, tracer.tensor_attrs = holder, graph, {}

    def inputs(name: str, count: int) -> list[Array]:
        whole: Array = torch.fx.Proxy(graph.placeholder(name), tracer)
        return [whole[k] for k in range(count)]

    with torch.inference_mode(False):  # or its constants could never enter a fit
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
