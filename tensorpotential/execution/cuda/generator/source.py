"""The tools with which all kinds of kernel write their source: text, buffers and parameters."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from string import Template

import numpy as np

from tensorpotential.execution.cuda.generator.plan import (
    TILE,
    Argument,
    Buffer,
    Launch,
    UnsupportedError,
    ceil_div,
    padded,
)
from tensorpotential.execution.cuda.generator.settings import Tuning
from tensorpotential.program.graph import Node

WARPS = 4  # in a block, unless a kernel says otherwise
_REGISTERS_PER_MULTIPROCESSOR = 65536
_MOST_LINES = 60_000  # of one kernel. NVRTC would take many minutes for a longer one.
_DTYPES = {"float": np.float32, "double": np.float64}

# The launcher's buffers: the type, the entries, and whether these are for each batch of bonds.
# cpp_export/runtime/cuda/executor.cpp knows the same names.
_GIVEN = {
    "species": ("int", 1, False),  # of each slot
    "weights": ("double", 1, False),  # of each slot's energy
    "counts": ("int", 1, False),  # of each slot's bonds
    "neighbors": ("int", 32, True),  # the slot at the other end of each bond
    "vectors": ("double", 96, True),  # of the bonds
    "force_sums": ("Fixed", 18, False),  # see add_force in device.cuh
    "overflow": ("int", 0, False),  # a flag that a term does not fit into a sum
}


def literal(x: float, ctype: str) -> str:
    """Write a number as a C++ literal of this type."""
    return f"{np.float32(x)!s}f" if ctype == "float" else repr(float(x))


def weighted_sum(terms: Iterable[tuple[float, str]], ctype: str) -> str:
    """Write the sum of these expressions, each times its factor."""
    text = ""
    for factor, term in terms:
        scaled = term if abs(factor) == 1 else f"{literal(abs(factor), ctype)} * {term}"
        text += f" {'-' if factor < 0 else '+'} {scaled}"
    return text.removeprefix(" + ").strip()


def braced(head: str, lines: Iterable[str]) -> list[str]:
    """Write a block: its head, such as an `if`, and its lines in braces."""
    return [f"{head} {{".lstrip(), *("  " + line for line in lines), "}"]


def filled(template: str, **pieces: str | list[str]) -> list[str]:
    """Fill in a template. A $name stands for some text or, alone on its line, for several lines."""
    lines = []
    for line in template.strip().splitlines():
        piece = pieces.get(line.strip()[1:])
        if isinstance(piece, list):
            lines += [line[: line.index("$")] + x for x in piece]
        else:
            lines.append(Template(line).substitute(pieces))
    return lines


def place(node: Node, slot: str) -> str:
    """Write the index at which row 0 of a slot starts in a value of atoms."""
    return f"place<{node.rows}, {padded(node.channels)}>({slot})"


def row_stride(node: Node) -> int:
    """The distance between two rows of a slot in a value of atoms."""
    return TILE * padded(node.channels)


class Code:
    """Straight-line code, in which equal expressions are computed once."""

    def __init__(self, prefix: str = "v") -> None:
        self.lines: list[str] = []
        self._prefix = prefix
        self._names: dict[tuple[str, str], str] = {}

    def let(self, ctype: str, expression: str) -> str:
        """Return the name of a variable that holds this expression."""
        if (ctype, expression) not in self._names:
            name = self._names[ctype, expression] = f"{self._prefix}{len(self._names)}"
            self.lines.append(f"{ctype} const {name} = {expression};")
            _require_few(self.lines)
        return self._names[ctype, expression]

    def add(self, *lines: str) -> None:
        self.lines += lines


def _require_few(lines: list[str]) -> None:
    if len(lines) > _MOST_LINES:
        raise UnsupportedError(f"kernels of more than {_MOST_LINES} lines")


class Context:
    """What all kernels of one plan share: the target, and the buffers.

    `real` is the C++ type of the network's numbers. `kept` are the nodes that outlive their stage.
    """

    def __init__(self, real: str, architecture: int, tuning: Tuning, kept: set[Node]) -> None:
        self.real, self.architecture, self.tuning = real, architecture, tuning
        self.values: dict[Node, Buffer] = {}
        self.ran_backwards = False  # whether the last kernel did; see Kernel.launch
        self._kept = kept
        self._buffers: dict[Hashable, Buffer] = {}

    def ctype(self, node: Node) -> str:
        return "double" if node.double else self.real

    def stored(self, node: Node) -> Buffer:
        """The buffer that holds a value of atoms."""
        if node not in self.values:
            count = node.rows * padded(node.channels)
            if node.scatters:
                self.values[node] = Buffer("Fixed", "summed", count)
            elif node in self._kept:
                self.values[node] = Buffer(self.ctype(node), "kept", count)
            else:
                self.values[node] = Buffer(self.ctype(node), "chunk", count)
        return self.values[node]

    def constant(self, key: Hashable, ctype: str, make: Callable[[], np.ndarray]) -> Buffer:
        """The buffer of weights for this key. `make` is called only the first time."""
        if (key, ctype) not in self._buffers:
            data = np.ascontiguousarray(make(), _DTYPES[ctype])
            self._buffers[key, ctype] = Buffer(ctype, "constant", data=data)
        return self._buffers[key, ctype]

    def given(self, name: str) -> Buffer:
        """One of the launcher's buffers."""
        ctype, count, per_batch = _GIVEN[name]
        return self._buffers.setdefault(name, Buffer(ctype, "given", count, per_batch, name))


class Kernel:
    """One kernel that is being written. It collects the pointers that its body asks for."""

    def __init__(self, context: Context, label: str) -> None:
        self.context, self.label = context, label
        self.tables: list[str] = []  # declarations before the kernel; @ stands for its name
        self._names: dict[Argument, str] = {}
        self._written: set[Buffer] = set()

    def pointer(self, buffer: Buffer, write: bool = False, whole: bool = False) -> str:
        """Make a buffer a parameter, and return that parameter's name."""
        if write:
            self._written.add(buffer)
        name = buffer.name + "_all" * whole if buffer.name else f"p{len(self._names)}"
        return self._names.setdefault(Argument(buffer, whole), name)

    def value(self, node: Node, write: bool = False, whole: bool = False) -> str:
        """The same for a value of atoms."""
        return self.pointer(self.context.stored(node), write, whole)

    def given(self, name: str, write: bool = False, whole: bool = False) -> str:
        """The same for one of the launcher's buffers."""
        return self.pointer(self.context.given(name), write, whole)

    def species(self, slot: str = "slot", whole: bool = False) -> str:
        """Write the index of a slot's element."""
        return f"{self.given('species', whole=whole)}[{slot}]"

    def launch(
        self,
        body: list[str],
        threads: int = 32 * WARPS,
        group: int = WARPS,
        blocks: int = 1,
        registers: int = 128,
    ) -> Launch:
        """Finish the kernel. Each thread may use at least `registers`.

        Kernels go through the chunk forwards and backwards in turn. So each begins with the atoms
        that the last one has left in the cache.
        """
        _require_few(body)
        per_block = threads * 8 * ceil_div(registers, 8)
        resident = max(1, min(_REGISTERS_PER_MULTIPROCESSOR // per_block, 1024 // threads))
        parameters = ["int slots", "int first_slot", "int depth", "int element_count"] + [
            f"{'const ' * (x.buffer not in self._written)}{x.buffer.ctype}* __restrict__ {name}"
            for x, name in self._names.items()
        ]
        self.context.ran_backwards ^= True
        block = "gridDim.x - 1 - blockIdx.x" if self.context.ran_backwards else "blockIdx.x"
        head = f'extern "C" __global__ void __launch_bounds__({threads}, {resident})'
        function = braced(f"@({', '.join(parameters)})", [f"const int block = {block};", *body])
        text = "\n".join([*self.tables, head, *function, ""])
        name = f"{self.label.split()[0]}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        pointers = tuple(self._names), frozenset(self._written)
        return Launch(name, self.label, text.replace("@", name), *pointers, threads, group, blocks)
