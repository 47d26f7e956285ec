"""The kernels at the end of a backward stage, which deal with the sums across atoms."""

from tensorpotential.execution.cuda.generator.geometry import BondLane
from tensorpotential.execution.cuda.generator.lanes import Variable, fold_lanes
from tensorpotential.execution.cuda.generator.plan import TILE, Buffer, Launch
from tensorpotential.execution.cuda.generator.source import Code, Context, Kernel
from tensorpotential.program.graph import Node

# For one row of an adjoint on bonds, the buffers and fields whose sum it is. Each warp that has
# worked on the bond leaves its own part.
Partials = dict[tuple[Node, int], list[tuple[Buffer, int]]]


class _AdjointLane(BondLane):
    """Continues the backward pass from the adjoints that have come down to a single channel."""

    def __init__(self, kernel: Kernel, partials: Partials) -> None:
        super().__init__(kernel)
        self._partials, self._reduced = partials, {node for node, _ in partials}

    def compute(self, node: Node, row: int, turn: int) -> Variable:
        if node not in self._reduced:
            return super().compute(node, row, turn)
        fields = self._partials.get((node, row), [])
        return self.sum(node, [(1, self.let(node, self.field(*x))) for x in fields])


def forces_kernel(context: Context, gradients: list[Node], partials: Partials) -> Launch:
    """Finish dE/d(bond vector), and add it to the forces and virials at both ends of each bond.

    A warp takes an atom, and each lane one of its bonds.
    """
    kernel = Kernel(context, "forces")
    sums, overflow = kernel.given("force_sums", True, whole=True), kernel.given("overflow", True)
    lane, after = _AdjointLane(kernel, partials), Code(prefix="f")
    rows = [lane.sum(gradients[0], [(1, lane.value(x, k)) for x in gradients]) for k in range(3)]
    lane.code.add(
        f"const double gradient[3] = {{{', '.join(x or '0' for x in rows)}}};",
        f"add_bond(own, {sums}, neighbor, x, gradient, {overflow});",
    )
    (total,) = fold_lanes(after, "double", [f"own[{k}]" for k in range(9)], 32)
    after.add(f"if (lane < 9) add_force({sums}, first_slot + slot, lane, {total}, {overflow});")
    return kernel.launch(["double own[9] = {};", *lane.loop(), *after.lines])


def settle_kernel(context: Context, node: Node, sums: Buffer) -> Launch:
    """Convert a chunk of a sum across atoms from fixed point. Readers of the node then get that."""
    kernel = Kernel(context, f"settle {list(node.shape)}")
    context.values[node] = Buffer(context.ctype(node), "chunk", sums.count)
    body = [
        "const long long i = block * 128ll + threadIdx.x;",
        f"{kernel.value(node, write=True)}[i] = settled({kernel.pointer(sums)}[i]);",
    ]
    return kernel.launch(body, group=TILE, blocks=TILE * sums.count // 128)
