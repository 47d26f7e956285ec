"""Dense layers, activations and norms, which several instructions share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorpotential.errors import ModelError
from tensorpotential.instructions.instruction import Activation
from tensorpotential.instructions.lowering import Context
from tensorpotential.instructions.weights import (
    Distribution,
    LoraConfig,
    drawn_from,
    scale_and_spread,
)
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node
from tensorpotential.program.primitives import Table

_UNIT_VARIANCE_SILU = 1.6759


def activate(x: Node, activation: Activation | None) -> Node:
    """Apply an activation. None means SiLU scaled to unit variance, as in the oldest classes."""
    if activation in ("tanh", "sigmoid"):
        return b.function(x, activation)
    silu = b.multiply(x, b.function(x, "sigmoid"))
    return silu if activation else b.affine(silu, _UNIT_VARIANCE_SILU)


def scaled(weight: Node, factor: float) -> Node:
    """Multiply a weight by a number."""
    letters = "abcdef"[: len(weight.shape)]
    return b.einsum(f"{letters},->{letters}", weight, b.constant(factor))


def by_degree(columns: Node, degrees: int) -> Node:
    """Split the columns of a matrix by degree: [a, n · degrees + l] becomes [a, l, n]."""
    return b.einsum("anl->aln", b.reshape(columns, columns.shape[0], -1, degrees))


def spread_over_degrees(x: Node, matrices: Node) -> Node:
    """Map an x of one row to a row for each degree: out[l, n] = Σ_a x[a] · matrices[a, l, n]."""
    inputs, degrees, width = matrices.shape
    stacked = b.reshape(b.einsum("aln->lan", matrices), 1, degrees, inputs, width)
    return b.linear(x, stacked, Table.of(((l, 0, l, 1) for l in range(degrees)), 3), degrees)


def project_embedding(
    ctx: Context, embedding: str, layer: str, width: int, lora: LoraConfig | None = None
) -> Node:
    """Compute dense(Z)[element, width]: a dense layer on the chemical embedding Z."""
    z = ctx.embedding(embedding)
    matrix = ctx.weight(f"{layer}/w", (z.shape[1], width), lora=lora)
    return scaled(b.einsum("ed,dn->en", z, matrix), z.shape[1] ** -0.5)


def rms_normalized(x: Node, epsilon: float) -> Node:
    """Divide x by its root mean square over all rows and channels."""
    mean_square = b.dot(x, x, 1 / (x.rows * x.channels))
    return b.multiply(x, b.power(b.affine(mean_square, 1, epsilon), -0.5))


def channel_mean(ctx: Context, x: Node) -> Node:
    """Replace every channel of x with the mean over the channels."""
    ctx.budget.expect("constants", x.channels**2)
    return b.matmul(x, b.constant(np.full((x.channels,) * 2, 1 / x.channels)))


def split_first_channel(x: Node) -> tuple[Node, Node]:
    """Split x into its first channel, which read-outs keep linear, and the other channels."""
    if x.channels < 2:
        raise ModelError("its input has one channel, and it needs at least two.")
    return b.window(x, 0, 1), b.window(x, 1, x.channels - 1)


@dataclass(frozen=True)
class MLP:
    """A multilayer perceptron, with an activation after each layer but the last.

    Each layer computes dense(x) = (x · w + b) / √inputs.
    """

    layer_path: str  # with {} for the layer's number
    hidden: Sequence[int]
    activation: Activation | Sequence[Activation] | None
    biases: bool = False  # in the hidden layers
    normalize: bool = True
    init: Distribution = "normal"
    element_axis: tuple[int, ...] = ()
    lora: LoraConfig | None = None

    def __call__(
        self,
        ctx: Context,
        x: Node,
        width: int,
        degrees: int = 1,
        embeddings: Sequence[tuple[Node, str]] = (),
    ) -> Node:
        """Declare the weights, and apply the network to x.

        Each of the `embeddings`, taken at the bond's "center" or "neighbor", is appended to the
        input. The output column n · degrees + l becomes row l, channel n.
        """
        x = b.cast(x, double=False)
        for k, activation in enumerate(self._activations()):
            x = activate(self._dense(ctx, k, x, self.hidden[k], 1, embeddings), activation)
            ctx.budget.spend_on(x)
            embeddings = ()
        return self._dense(ctx, len(self.hidden), x, width, degrees, embeddings)

    def _activations(self) -> Sequence[Activation | None]:
        if self.activation is None or isinstance(self.activation, str):
            return [self.activation] * len(self.hidden)  # type: ignore[list-item]
        if len(self.activation) != len(self.hidden):
            raise ModelError("give one activation, or one for each of the hidden_layers.")
        return self.activation

    def _dense(
        self,
        ctx: Context,
        number: int,
        x: Node,
        width: int,
        degrees: int,
        embeddings: Sequence[tuple[Node, str]],
    ) -> Node:
        path = self.layer_path.format(number)
        sizes = [x.channels, *(z.shape[1] for z, _ in embeddings)]
        factor, sigma = scale_and_spread(self.normalize, sum(sizes))
        shape = (*self.element_axis, sum(sizes), width * degrees)
        start = drawn_from(self.init, sigma)
        w = ctx.weight(f"{path}/w", shape, start, per_element=len(shape) > 2, lora=self.lora)
        if self.element_axis:
            return b.matmul(x, w, factor)

        # The rows of w that belong to an embedding give the same result for all bonds of an
        # element, so that part is computed once for each element.
        selectors = np.split(ctx.identity(sum(sizes), factor), np.cumsum(sizes)[:-1])
        shares = [by_degree(b.einsum("ab,bc->ac", b.constant(s), w), degrees) for s in selectors]
        terms = [spread_over_degrees(x, shares[0])]
        for (z, end), share in zip(embeddings, shares[1:], strict=True):
            by_element = b.einsum("ed,dln->eln", z, share)
            terms.append(b.lookup(by_element, "center" if end == "center" else "neighbor", "bond"))
        if self.biases and number < len(self.hidden):
            terms.append(b.shared(scaled(ctx.weight(f"{path}/b", (1, width)), factor), x))
        return b.add(*terms)
