"""The generator's entry point: from a scheduled program to a plan of kernels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import cast

from tensorpotential.execution.chunked.stages import output_terms
from tensorpotential.execution.cuda.generator.aggregates import aggregate_kernel
from tensorpotential.execution.cuda.generator.forces import Partials, forces_kernel, settle_kernel
from tensorpotential.execution.cuda.generator.geometry import Geometry
from tensorpotential.execution.cuda.generator.grouping import Unit, kernel_groups
from tensorpotential.execution.cuda.generator.linear import LinearSum, linear_kernel
from tensorpotential.execution.cuda.generator.phase import BondPhase
from tensorpotential.execution.cuda.generator.plan import (
    Launch,
    Plan,
    Stage,
    UnsupportedError,
    Value,
)
from tensorpotential.execution.cuda.generator.products import ProductSum, product_kernel
from tensorpotential.execution.cuda.generator.settings import Tuning
from tensorpotential.execution.cuda.generator.small import small_kernel
from tensorpotential.execution.cuda.generator.source import Context
from tensorpotential.program.graph import Node, in_order
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.schedule import Schedule

_CTYPES = {"float32": "float", "float64": "double"}


@cache
def device_header() -> str:
    """The functions that all kernels may call."""
    return (Path(__file__).parent / "device.cuh").read_text(encoding="utf-8")


def generate(
    schedule: Schedule, output: str, precision: str, architecture: int, tuning: Tuning
) -> Plan:
    """Write the kernels for one output of a program. Those for the energy give its gradient too.

    `architecture` is 90 for sm_90. This raises `UnsupportedError` for what it cannot write.
    """
    result = schedule.program.outputs[output]
    gradients = output_terms(schedule, BOND_GRADIENT) if output == ENERGY else []
    return _Generator(schedule, result, gradients, precision, architecture, tuning).plan()


class _Generator:
    """Goes through the stages that `result` and `gradients` need."""

    def __init__(
        self,
        schedule: Schedule,
        result: Node,
        gradients: Sequence[Node],
        precision: str,
        architecture: int,
        tuning: Tuning,
    ) -> None:
        needed = set(in_order([result, *gradients]))
        pruned = ([[n for n in phase if n in needed] for phase in x] for x in schedule.stages)
        self._stages = [list(filter(None, stage)) for stage in pruned if any(stage)]
        self._stage_of = stage_of = {
            node: k for k, stage in enumerate(self._stages) for phase in stage for node in phase
        }
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in stage_of:
            for source in node.inputs:
                self._readers[source].append(node)
        self._gathered = [x for x in stage_of if any(n.gathered is x for n in self._readers[x])]
        if any(node.scatters for node in self._gathered):
            raise UnsupportedError("second derivatives")
        # A value that the host reads counts as having a reader, so that no kernel fuses it away.
        self._readers[result] += [result, result]
        self._kept = {result} | {
            x for x in stage_of if any(stage_of[n] != stage_of[x] for n in self._readers[x])
        }
        self._result, self._gradients = result, gradients
        self._context = Context(_CTYPES[precision], architecture, tuning, self._kept)
        self._geometry = Geometry(self._context)
        self._sums: dict[Node, Value] = {}  # that neighbours have added to, in fixed point

    def plan(self) -> Plan:
        stages = [self._stage(number) for number in range(len(self._stages))]
        geometry = self._geometry.launch()
        header = device_header() + f"\nconstexpr int kRecords = {self._geometry.records.count};\n"
        return Plan(header, geometry, stages, self._value(self._result))

    def _value(self, node: Node) -> Value:
        context = self._context
        return Value(context.stored(node), context.ctype(node), node.rows, node.channels)

    def _stage(self, number: int) -> Stage:
        def own(nodes: Sequence[Node]) -> list[Node]:
            return [node for node in nodes if self._stage_of[node] == number]

        launches = [
            settle_kernel(self._context, node, sums.buffer)
            for node, sums in self._sums.items()
            if own(self._readers[node])
        ]
        partials: Partials = {}
        for group in kernel_groups(self._context, self._stages[number], self._readers):
            launches.append(self._kernel(group, partials))
        if gradients := own(self._gradients):
            launches.append(forces_kernel(self._context, gradients, partials))
        scattered = {x: self._value(x) for x in own(list(self._stage_of)) if x.scatters}
        self._sums |= scattered
        return Stage(launches, list(map(self._value, own(self._gathered))), [*scattered.values()])

    def _kernel(self, group: list[Unit], partials: Partials) -> Launch:
        context = self._context
        match group[0]:
            case BondPhase() as phase:
                return aggregate_kernel(context, self._geometry, phase, partials)
            case LinearSum():
                return linear_kernel(context, cast(list[LinearSum], group))
            case ProductSum():
                return product_kernel(context, cast(list[ProductSum], group))
        nodes = cast(list[Node], group)
        inside = set(nodes)
        results = [n for n in nodes if n in self._kept or not inside.issuperset(self._readers[n])]
        return small_kernel(context, nodes, results)
