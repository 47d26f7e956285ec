"""Writes the runtime files beside it. They have every primitive, and are small enough that a
fuzzer can load hundreds in a second."""

from pathlib import Path

import numpy as np

from tensorpotential.model.formats.runtime_file import encode
from tensorpotential.program import build as b
from tensorpotential.program.graph import Node, Program
from tensorpotential.program.inference import ENERGY, for_inference, force_as_energy
from tensorpotential.program.primitives import SPLINE_TERMS, Chebyshev, Spline, Table

rng = np.random.default_rng(0)


def weights(*shape: int) -> Node:
    return b.constant(rng.normal(size=shape) / 2)


def table(*limits: int) -> Table:
    return Table(rng.integers(0, limits, (7, len(limits))), rng.normal(size=7) / 2)


def network(layers: int, width: int, tabulated: bool) -> Program:
    vectors = b.bond_vectors()
    r = b.power(b.dot(vectors, vectors), 0.5)
    y = b.harmonics(b.multiply(vectors, b.power(r, -1)), 1)
    s = b.affine(r, 1 / 4)
    if tabulated:
        coefficients = weights(4, 2, SPLINE_TERMS, 2, width)
        radial = Node(Spline(), (s, coefficients), "bond", (2, width), False)
    else:
        basis = b.cast(Node(Chebyshev(), (s,), "bond", (1, 3), True), False)
        radial = b.linear(basis, weights(1, 2, 3, width), table(2, 1, 2), 2)
        radial = b.multiply(radial, b.lookup(weights(4, 1, width), "pair", "bond"))
    rows = [(0, 0, 0), (1, 1, 1), (1, 2, 1), (1, 3, 1)]
    x = weights(2, 2, width)
    for _ in range(layers):
        x = b.aggregate(radial, y, x, rows)
        x = b.linear(x, weights(2, 2, width, width), table(3, 4, 2), 3)
        x = b.function(b.add(b.couple(x, x, table(2, 3, 3), 2), b.mix(x, table(2, 3), 2)), "tanh")
    first = b.window(x, 0, 1)
    outputs = {ENERGY: b.cast(b.dot(first, first), True), "further": b.cast(x, True)}
    return for_inference(Program(outputs, ("H", "He"), np.array([[3, 3.5], [3.5, 4]])), {})


if __name__ == "__main__":
    for name, program in {
        "one_layer": network(1, 3, tabulated=False),
        "two_layers": network(2, 5, tabulated=True),
        "second_derivative": force_as_energy(network(1, 1, tabulated=False), 0),
    }.items():
        Path(__file__).with_name(f"{name}.grace").write_bytes(encode(program, "float64"))
