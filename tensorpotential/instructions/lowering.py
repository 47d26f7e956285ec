"""Lowering: the translation of a list of instructions into a program of primitives.

Each instruction's `lower` method gets a `Context`, from which it takes the results of earlier
instructions and in which it declares its weights. So lowering also tells which weights a model has.
"""

import math
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tensorpotential._support import limits
from tensorpotential._support.limits import MAX_INSTRUCTIONS
from tensorpotential.errors import ModelError, errors_at, suggest
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.instructions.weights import (
    Initializer,
    LoraConfig,
    Shape,
    WeightSpec,
    equal_to,
    normal,
)
from tensorpotential.program import build as b
from tensorpotential.program.cost import multiply_adds
from tensorpotential.program.graph import Node, Program, in_order
from tensorpotential.program.inference import ENERGY
from tensorpotential.program.primitives import Constant, Einsum, Linear, Weight
from tensorpotential.symmetry.blocks import Blocks, has_twins

ENERGY_TARGET = "atomic_energy"

Resource = Literal[
    "weights", "constants", "derived weights", "terms", "pairs", "arithmetic", "nodes"
]

_LIMITS: dict[Resource, tuple[int, str]] = {
    "weights": (limits.MAX_WEIGHTS, "weights"),
    "constants": (limits.MAX_CONSTANTS, "constant numbers"),
    "derived weights": (limits.MAX_DERIVED_WEIGHTS, "numbers derived from its weights"),
    "terms": (limits.MAX_TERMS, "terms in its products and linear maps"),
    "pairs": (limits.MAX_BLOCK_PAIRS, "pairs of blocks"),
    "arithmetic": (limits.MAX_MULTIPLY_ADDS, "multiply-adds for each atom"),
    "nodes": (limits.MAX_NODES, "operations"),
}


class Budget:
    """Counts what a whole model needs, and refuses a model that is beyond the limits.

    Limits on single settings are not enough, since modest settings can multiply to a huge model.
    """

    def __init__(self) -> None:
        self.spent: Counter[Resource] = Counter()
        self._counted: set[Node] = set()

    def expect(self, resource: Resource, amount: int) -> None:
        """Raise if this amount would exceed the limit, without counting it.

        Call this before building something that could exhaust the memory all by itself.
        """
        limit, what = _LIMITS[resource]
        if self.spent[resource] + amount > limit:
            raise ModelError(
                f"with this instruction, the model has over {limit:,} {what}, which is the limit. "
                "Lower the widths, the degrees or the order."
            )

    def spend(self, resource: Resource, amount: int) -> None:
        """Count this amount, and raise if it exceeds the limit."""
        self.expect(resource, amount)
        self.spent[resource] += amount

    def spend_on(self, result: Node) -> None:
        """Count this node and all nodes that it depends on, unless they are counted already."""
        for node in in_order([result], stop=self._counted):
            if node not in self._counted:
                self._counted.add(node)
                self.spend("nodes", 1)
                self.spend("arithmetic", multiply_adds(node))
                self.spend("terms", len(getattr(node.op, "table", ())))
                if isinstance(node.op, Constant):
                    self.spend("constants", math.prod(node.shape))
                elif isinstance(node.op, Einsum):
                    self.spend("derived weights", math.prod(node.shape))


Kind = Literal[
    "bond length",
    "bond direction",
    "spherical harmonic",
    "chemical embedding",
    "radial basis",
    "radial function",
    "atomic feature",
    "target",
    "read-out",
]


@dataclass(frozen=True)
class Value:
    """The result of an instruction. `blocks` says how the rows of an equivariant one rotate."""

    kind: Kind
    node: Node
    blocks: Blocks = ()


@dataclass(frozen=True)
class Lowered:
    """A model's program for the atomic energies, with all else that lowering has found out."""

    program: Program
    weights: dict[str, WeightSpec]  # by "<instruction>/<path>"
    trace: dict[str, Value]  # each instruction's result, as it was when the instruction ended
    has_pair_cutoffs: bool
    # The bases with cutoffs by pair that end before another basis does, and that do not say in
    # `cuts_longer_bases` what is to happen then.
    undecided_bases: tuple[str, ...]
    # The instructions, such as ZBL, whose own cutoff is longer than any bond.
    truncated: tuple[str, ...]


@dataclass
class Context:
    """What `Instruction.lower` works with: the earlier results, and the weights declared so far."""

    elements: tuple[str, ...]
    dtype: str
    stored: Mapping[str, np.ndarray]
    name: str = ""  # of the instruction that is being lowered
    values: dict[str, Value] = field(default_factory=dict)
    weights: dict[str, WeightSpec] = field(default_factory=dict)
    cutoffs: list[float] = field(default_factory=list)
    pair_cutoffs: list[np.ndarray] = field(default_factory=list)
    # The value of this setting for each basis that has cutoffs by pair.
    cuts_longer_bases: dict[str, bool | None] = field(default_factory=dict)
    # Cutoffs that do not extend the bond list, such as that of ZBL.
    other_cutoffs: dict[str, np.ndarray | float] = field(default_factory=dict)
    bond_vectors: Node = field(default_factory=b.bond_vectors)
    budget: Budget = field(default_factory=Budget)

    def get(self, name: str, *kinds: Kind) -> Value:
        """The result of an earlier instruction, which must be of one of these kinds."""
        if name not in self.values:
            raise ModelError(
                f"no earlier instruction is named {name!r}. {suggest(name, self.values)}"
            )
        value = self.values[name]
        if value.kind not in kinds:
            raise ModelError(
                f"{name!r} is of the kind {value.kind!r}, where {kinds[0]!r} is needed."
            )
        return value

    def feature(self, name: str, allow_twins: bool = False) -> Value:
        """The result of an earlier instruction that is an equivariant array on the atoms.

        It is cast to the model's precision.
        """
        value = self.get(name, "atomic feature")
        if has_twins(value.blocks) and not allow_twins:
            raise ModelError(
                f"{name!r} has several blocks with one degree, parity and history. "
                "Pass it through a FunctionReduceN first."
            )
        return Value(value.kind, b.cast(value.node, double=False), value.blocks)

    def embedding(self, name: str) -> Node:
        """The matrix [element, size] of an earlier chemical embedding."""
        return self.get(name, "chemical embedding").node

    def element_axis(self, per_element: bool, declared: int | None) -> Shape:
        """The first axis of a weight's shape: (elements,) if it is `per_element`, and else ().

        `declared` is the instruction's `number_of_atom_types`, which is checked.
        """
        if per_element and declared not in (None, len(self.elements)):
            raise ModelError(
                f"number_of_atom_types is {declared}, but element_map lists {len(self.elements)}."
            )
        return (len(self.elements),) if per_element else ()

    def per_element(self, key: str, values: Mapping[int, float]) -> np.ndarray:
        """Turn the setting `key`, which maps each element's index to a number, into an array."""
        if sorted(values) != list(range(len(self.elements))):
            raise ModelError(
                f"{key} has the keys {sorted(values)}. "
                f"Give one for each element index from 0 to {len(self.elements) - 1}."
            )
        return np.array([values[k] for k in sorted(values)])

    def weight(
        self,
        path: str,
        shape: Shape,
        initializer: Initializer | None = None,
        *,
        per_element: bool = False,
        trainable: bool = True,
        lora: LoraConfig | None = None,
    ) -> Node:
        """Declare a weight. Its initial values are from N(0, 1), unless `initializer` is given.

        With `lora`, the weight is frozen, and the result is its sum with a trainable update.
        """
        if per_element and tuple(shape[:1]) != (len(self.elements),):
            raise ModelError(
                f"the weight {path!r} is per element, so its shape must begin with the "
                f"{len(self.elements)} elements, and not be {list(shape)}."
            )
        axes = (0,) if per_element else ()
        spec = WeightSpec(tuple(shape), initializer or normal(), trainable and not lora, axes)
        weight = self._declare(path, spec)
        return b.add(weight, self._lora_update(path, spec, lora)) if lora else weight

    def fixed(
        self, path: str, default: Any, *, per_pair: bool = False, always_double: bool = False
    ) -> np.ndarray:
        """Declare a setting that checkpoints store too, such as a cutoff, and return its value.

        It is never trained. As in upstream GRACE, a stored value overrides `default`.
        """
        default = np.asarray(default, "float64" if always_double else self.dtype)
        axes = (0,) if per_pair else ()
        self._declare(
            path, WeightSpec(default.shape, equal_to(default), False, axes, always_double, True)
        )
        stored = self.stored.get(f"{self.name}/{path}", default)
        value = stored if stored.shape == default.shape else default
        return value.astype(default.dtype).astype(np.float64)  # rounded as it will be in a file

    def identity(self, size: int, factor: float = 1.0) -> np.ndarray:
        """An identity matrix times a factor, made only if it is within the limit on constants."""
        self.budget.expect("constants", size**2)
        return np.diag(np.full(size, factor))

    def _declare(self, path: str, spec: WeightSpec) -> Node:
        name = f"{self.name}/{path}"
        if name in self.weights:
            raise ModelError(f"it would have two weights named {path!r}. List each input once.")
        self.budget.spend("weights", math.prod(spec.shape))
        self.weights[name] = spec
        return b.weight(name, spec.shape)

    def _lora_update(self, path: str, base: WeightSpec, lora: LoraConfig) -> Node:
        """Declare the trainable update ΔW of a frozen weight: as a whole, or as low-rank factors.

        ΔW[z…, i, j, …] = Σ_r F0[z…, i, r] · F1[z…, j, r] ⋯
        """
        is_layer = path.rpartition("/")[2] == "w"
        folder = f"{path[:-1]}lora_tensors" if is_layer else f"{path}_lora_tensors"
        if lora.mode != "lora":
            whole = WeightSpec(base.shape, equal_to(0), element_axes=base.element_axes)
            return self._declare(f"{folder}/0", whole)
        kept, factored = base.shape[: lora.keep_dims], base.shape[lora.keep_dims :]
        if lora.rank is None or not factored:
            raise ModelError(f"lora_config needs a rank, and keep_dims below {len(base.shape)}.")
        sigma = abs(lora.alpha / lora.rank) ** (1 / max(len(factored) - 1, 1))
        factors = []
        for k, size in enumerate(factored):
            start = equal_to(0) if k == len(factored) - 1 else normal(sigma)
            axes = base.element_axes if kept or k == 0 else ()
            spec = WeightSpec((*kept, size, lora.rank), start, element_axes=axes)
            factors.append(self._declare(f"{folder}/{k}", spec))
        letters = string.ascii_lowercase[: len(base.shape)]
        operands = ",".join(f"{letters[: len(kept)]}{axis}r" for axis in letters[len(kept) :])
        return b.einsum(f"{operands}->{letters}", *factors)


def _elements(instructions: Sequence[Instruction]) -> tuple[str, ...]:
    """The model's elements by index, on which all instructions with an element_map must agree."""
    maps = {i.name: found for i in instructions if (found := getattr(i, "element_map", None))}
    if not maps:
        raise ModelError("no instruction has an element_map. Add a ScalarChemicalEmbedding.")
    (first, element_map), *others = maps.items()
    for name, other in others:
        if other != element_map:
            raise ModelError(f"{first!r} and {name!r} differ in element_map. Make them equal.")
    return tuple(sorted(element_map, key=element_map.__getitem__))


def check_count(instructions: int) -> None:
    """Refuse a model that has more instructions than the limit."""
    if instructions > MAX_INSTRUCTIONS:
        raise ModelError(
            f"it has {instructions:,} instructions. The limit is {MAX_INSTRUCTIONS:,}."
        )


def _check_element_axes(result: Node, ctx: Context) -> None:
    """Refuse a weight that is used for each element, but is not declared `per_element`.

    `reduce_elements` would not reorder such a weight, and the results would be wrong.
    """
    for node in in_order([result], stop={value.node for value in ctx.values.values()}):
        if isinstance(node.op, Linear) and (matrices := node.inputs[1]).shape[0] > 1:
            names = [x.op.name for x in in_order([matrices]) if isinstance(x.op, Weight)]
            if names and not any(ctx.weights[name].element_axes for name in names):
                raise ModelError(
                    f"{names[0]!r} is used as a matrix for each element. Declare it with "
                    "per_element=True, or give it two axes."
                )


def _lower_one(instruction: Instruction, ctx: Context) -> Value:
    try:
        with np.errstate(all="raise", under="ignore"):
            value = instruction.lower(ctx)
    except ArithmeticError as error:
        raise ModelError("one of its numbers is too large or too small. Correct it.") from error
    if not isinstance(value, Value):
        raise ModelError("lower() must return a value, such as replace(ctx.feature(…), node=…).")
    ctx.budget.spend_on(value.node)
    _check_element_axes(value.node, ctx)
    return value


def _exceeds(cutoffs: np.ndarray | float, limits: np.ndarray) -> bool:
    return bool((cutoffs > limits * (1 + 1e-6)).any())  # stored cutoffs may be rounded to float32


def _bond_cutoffs(ctx: Context) -> tuple[np.ndarray, tuple[str, ...]]:
    """The distance up to which each pair of elements has bonds, and `Lowered.undecided_bases`.

    It is as far as any radial basis reaches. Upstream GRACE stops at the cutoffs by pair, even
    where another basis reaches further, and `cuts_longer_bases: true` does the same.
    """
    if not ctx.pair_cutoffs and not ctx.cutoffs:
        raise ModelError("no instruction sets a cutoff. Add a RadialBasis.")
    common = np.full((len(ctx.elements),) * 2, max(ctx.cutoffs, default=0.0))
    if not ctx.pair_cutoffs:
        return common, ()
    by_pair = np.max(ctx.pair_cutoffs, axis=0)
    answers = set(ctx.cuts_longer_bases.values()) - {None}
    if len(answers) > 1:
        raise ModelError("cuts_longer_bases is both true and false. Give it once.")
    if True in answers or not _exceeds(common, by_pair):
        return by_pair, ()
    return np.maximum(by_pair, common), () if answers else tuple(ctx.cuts_longer_bases)


def lower(
    instructions: Sequence[Instruction], dtype: str, stored: Mapping[str, np.ndarray] = {}
) -> Lowered:
    """Lower all instructions of a model, and check that they fit together.

    `stored` holds the model's weights, if it has any yet. Only the stored settings are read from
    it.
    """
    check_count(len(instructions))
    ctx = Context(_elements(instructions), dtype, stored)
    trace: dict[str, Value] = {}
    for instruction in instructions:
        ctx.name = instruction.name
        with errors_at(f"instruction {instruction.name!r} ({type(instruction).__name__})"):
            if ctx.name in trace:
                raise ModelError("an earlier instruction has this name. Rename one of them.")
            trace[ctx.name] = ctx.values[ctx.name] = _lower_one(instruction, ctx)

    energy = ctx.values.get(ENERGY_TARGET)
    if energy is None or energy.kind != "target" or energy.node.shape != (1, 1):
        raise ModelError(
            f"the model needs a CreateOutputTarget named {ENERGY_TARGET!r} with a number per atom."
        )
    if not any(getattr(i, "target", None) == ENERGY_TARGET for i in instructions):
        raise ModelError(f"no instruction writes to {ENERGY_TARGET!r}. Add a read-out.")
    cutoffs, undecided = _bond_cutoffs(ctx)
    truncated = tuple(name for name, x in ctx.other_cutoffs.items() if _exceeds(x, cutoffs))
    program = Program({ENERGY: energy.node}, ctx.elements, cutoffs)
    return Lowered(program, ctx.weights, trace, bool(ctx.pair_cutoffs), undecided, truncated)
