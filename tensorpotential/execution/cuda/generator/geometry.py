"""The kernel that turns bond vectors into the few numbers that the sums over neighbours read.

A warp takes an atom, and each lane one of its bonds. Every value of bonds that has a single channel
is computed here, such as the harmonics and the position in a spline table. That happens in float64
where the program says so.
"""

from tensorpotential.execution.cuda.generator.lanes import Lanes, Variable
from tensorpotential.execution.cuda.generator.plan import Buffer, Launch
from tensorpotential.execution.cuda.generator.source import Code, Context, Kernel, filled
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node

_FOR_EACH_BOND = """
const int lane = threadIdx.x & 31, slot = block * 4 + (threadIdx.x >> 5), count = counts[slot];
for (int number = lane; number < count; number += 32) {
  const long long batch = (long long)slot * depth + number / 32;
  const int neighbor = neighbors[batch * 32 + lane];
  double x[3];
  for (int k = 0; k < 3; ++k) x[k] = vectors[batch * 96 + 32 * k + lane];
  $lines
}
"""


class BondLane(Lanes):
    """Writes the code of a thread that has one bond to itself."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel, Code(), 1)

    def key(self, by: p.LookupKey) -> str:
        if by == "pair":
            pair = f"{self.key('center')} * element_count + {self.key('neighbor')}"
            return self.code.let("int", pair)
        if by == "center":
            return self.code.let("int", self.kernel.species())
        return self.code.let("int", self.kernel.species("neighbor", whole=True))

    def field(self, buffer: Buffer, k: int, write: bool = False) -> str:
        """Write the place of this bond's k-th number in a buffer of bonds."""
        return f"{self.kernel.pointer(buffer, write)}[batch * {buffer.count} + lane + {32 * k}]"

    def loop(self) -> list[str]:
        """Put the code so far into a loop over the bonds of the warp's atom."""
        for name in ("counts", "neighbors", "vectors"):
            self.kernel.given(name)
        return filled(_FOR_EACH_BOND, lines=self.code.lines)

    def _bondvectors(self, node: Node, op: p.BondVectors, row: int, turn: int) -> Variable:
        return self.let(node, f"x[{row}]")


class Geometry:
    """The one geometry kernel of a plan.

    The other kernels ask it for the *fields* of each bond's *record*. Equal expressions get the
    same field.
    """

    def __init__(self, context: Context) -> None:
        self.lane = BondLane(Kernel(context, "geometry"))
        self.records = Buffer(context.real, "chunk", 0, per_batch=True, name="records")
        self._fields: dict[tuple[str, bool], int] = {}

    def field_of(self, variable: str, is_integer: bool = False) -> int:
        """The number of the field that holds a variable of `lane`."""
        return self._fields.setdefault((variable, is_integer), len(self._fields))

    def launch(self) -> Launch:
        """Finish the kernel. Call this last, when all fields are known."""
        self.records.count = 32 * max(1, len(self._fields))
        for (variable, is_integer), k in self._fields.items():
            field = self.lane.field(self.records, k, write=True)
            self.lane.code.add(
                f"put_int({field}, {variable});" if is_integer else f"{field} = {variable};"
            )
        return self.lane.kernel.launch(self.lane.loop())
