"""A program with forces whose weights stay variables, for a framework to differentiate by."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensorpotential.program import primitives as p
from tensorpotential.program.arrays import Array, Arrays
from tensorpotential.program.graph import Node, Program, read_in_double
from tensorpotential.program.inference import with_gradient
from tensorpotential.program.interpreter import Interpreter
from tensorpotential.program.passes.fold import share_repeats
from tensorpotential.program.passes.prune import prune_rows
from tensorpotential.program.schedule import Schedule, schedule


@dataclass(frozen=True)
class TrainableProgram:
    schedule: Schedule
    operands: list[Node]  # what atoms and bonds read of the weights

    @classmethod
    def of(cls, program: Program) -> "TrainableProgram":
        planned = schedule(share_repeats(with_gradient(prune_rows(program))), in_phases=False)
        weighted, operands = set[Node](), dict[Node, None]()
        for node in planned.program.nodes:
            if node.domain != "weight":
                operands |= dict.fromkeys(filter(weighted.__contains__, node.inputs))
            elif isinstance(node.op, p.Weight) or not weighted.isdisjoint(node.inputs):
                weighted.add(node)
        return cls(planned, list(operands))

    def operand_values(
        self, xp: Arrays, weights: Mapping[str, Array], precision: str
    ) -> dict[Node, Array]:
        """They do not depend on the structure, so they are computed once for all its chunks."""
        values = Interpreter(weights=weights, precision=precision, xp=xp).run(self.operands)
        in_double = read_in_double(self.schedule.program.nodes)
        return {
            node: xp.cast(x, "float64" if node in in_double else precision)
            for node, x in zip(self.operands, values, strict=True)
        }
