"""Writes a model as an FS file, in which its products are multiplied out into polynomials.

Only linear and Finnis-Sinclair models can be written in this format. All others are refused.
"""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorpotential import instructions as ins
from tensorpotential._support.progress import tracked
from tensorpotential.errors import ModelError
from tensorpotential.instructions.builtin.polynomials import FSPolynomials
from tensorpotential.instructions.lowering import ENERGY_TARGET
from tensorpotential.model.formats.fs_reader import EMBEDDING
from tensorpotential.model.model import Model
from tensorpotential.program import primitives as p
from tensorpotential.program.graph import Node
from tensorpotential.program.interpreter import Interpreter

Polynomial = dict[tuple[int, ...], float]  # by the rows of the factors, in ascending order
Place = tuple[Node, int, int]  # a node, its row and its channel

_DENSITY = ins.SingleParticleBasisFunctionScalarInd
_SINGLE = (ins.RadialBasis, ins.LinearRadialFunction, _DENSITY, ins.CreateOutputTarget)
_READ_OUTS = (ins.FSOut2ScalarTarget, ins.LinearOut2Target)
_GEOMETRY = (ins.BondLength, ins.ScaledBondVector, ins.SphericalHarmonic)
_PRODUCTS = (ins.ProductFunction, ins.CropProductFunction, FSPolynomials)
_LINEAR = (ins.ScalarChemicalEmbedding, ins.FunctionReduceN, ins.FunctionReduce)
_SHIFTS = (ins.ConstantScaleShiftTarget, ins.TrainableShiftTarget)
_EXPRESSIBLE = _SINGLE + _READ_OUTS + _GEOMETRY + _PRODUCTS + _LINEAR + _SHIFTS


def _refusal(reason: str) -> ModelError:
    return ModelError(
        f"the FS format cannot express this model: {reason}. "
        "Export it with --format native, which works for every model in ASE and LAMMPS."
    )


def _only(model: Model, *classes: type) -> Any:
    """The model's single instruction of one of these classes."""
    found = [item for item in model.instructions.values() if isinstance(item, classes)]
    if len(found) != 1:
        names = " or ".join(cls.__name__ for cls in classes)
        raise _refusal(f"it has {len(found)} instructions of the class {names}, instead of one")
    return found[0]


def _value(model: Model, node: Node) -> np.ndarray:
    return Interpreter(weights=model.weights).run([node])[0]


def _check_expressible(model: Model) -> None:
    for item in model.instructions.values():
        if type(item) not in _EXPRESSIBLE:  # A user's subclass may compute something else.
            raise _refusal(f"its instruction {item.name!r} is a {type(item).__name__}")
    basis, _, density, _ = (_only(model, cls) for cls in _SINGLE)
    if basis.basis_type != "SBessel":
        raise _refusal(f"its radial basis is {basis.basis_type}, and not SBessel")
    if density.indicator_l_depend or isinstance(density.avg_n_neigh, dict):
        raise _refusal(f"{density.name!r} has factors for each degree or each central element")
    if getattr(_only(model, *_READ_OUTS), "trainable", False):
        raise _refusal("its read-out has weights")


def _components(
    model: Model, total: Node, density: Node
) -> Iterator[tuple[Polynomial, np.ndarray, Node, int]]:
    """List the invariants whose linear combination is `total`, as polynomials in `density`.

    Each comes with its coefficients [element, channel, density], and the node and row that hold it.
    """

    @cache
    def expanded(node: Node, row: int) -> Polynomial:
        if node is density:
            return {(row,): 1.0}
        if isinstance(node.op, p.Window):
            return expanded(node.inputs[0], row)
        if not isinstance(node.op, (p.Mix, p.Couple)):
            raise _refusal("it mixes channels before its last reduction")
        table = node.op.table.select(node.op.table.indices[:, 0] == row)
        sums: Polynomial = defaultdict(float)
        for (_, *rows), factor in zip(table.indices.tolist(), table.factors.tolist(), strict=True):
            for terms in itertools.product(*(x.items() for x in map(expanded, node.inputs, rows))):
                monomial = tuple(sorted(k for some, _ in terms for k in some))
                sums[monomial] += factor * math.prod(c for _, c in terms)
        return {monomial: c for monomial, c in sums.items() if abs(c) > 1e-14}

    if isinstance(total.op, p.Add):
        for term in total.inputs:
            yield from _components(model, term, density)
    elif isinstance(total.op, p.Linear) and total.rows == 1:
        matrices = _value(model, total.inputs[1])
        table = total.op.table
        for (_, row, number), factor in zip(table.indices.tolist(), table.factors, strict=True):
            if polynomial := expanded(total.inputs[0], row):
                shape = (len(model.elements), *matrices.shape[2:])
                weights = np.broadcast_to(factor * matrices[:, number], shape)
                yield polynomial, weights, total.inputs[0], row
    else:
        raise _refusal("its read-out does not take a plain reduction to scalars")


def _written_out(polynomial: Polynomial) -> dict[str, list[Any]]:
    """The keys that describe a polynomial in the file.

    Factors and terms are sorted as in upstream GRACE's exports, which compare m as text.
    """

    def name(row: int) -> tuple[int, str]:
        return math.isqrt(row), str(row - math.isqrt(row) * (math.isqrt(row) + 1))

    terms = sorted(
        ((sorted(map(name, monomial)), c) for monomial, c in polynomial.items()),
        key=lambda term: [(x, len(list(same))) for x, same in itertools.groupby(term[0])],
    )
    return {
        "ls": [l for l, _ in terms[0][0]],
        "ms_combs": [int(m) for factors, _ in terms for _, m in factors],
        "gen_cgs": [c for _, c in terms],
    }


def _output(model: Model) -> dict[str, Any]:
    """Combine all scales and shifts of the energy into the form scale · read-out + shift + E0."""
    scale, shift, shifts = 1.0, _only(model, ins.CreateOutputTarget).initial_value, None
    instructions: list[Any] = list(model.instructions.values())
    for item in (i for i in instructions if getattr(i, "target", None) == ENERGY_TARGET):
        added = None
        if isinstance(item, _READ_OUTS):
            scale = 1.0
        elif isinstance(item, ins.TrainableShiftTarget):
            added = model.weights[f"{item.name}/at_shifts"].ravel().astype(float)
        elif item.chemical_embedding:
            raise _refusal(f"{item.name!r} takes shifts from the embedding")
        else:
            scale, shift = scale * item.scale, shift * item.scale + item.shift
            shifts = None if shifts is None else shifts * item.scale
            if item.atomic_shift_map is not None:
                added = np.array([value for _, value in sorted(item.atomic_shift_map.items())])
        if added is not None:
            shifts = added if shifts is None else shifts + added
    per_element = {} if shifts is None else {"E0": shifts.tolist()}
    return {"shift": float(shift), "scale": float(scale), **per_element}


def _radial_basis(model: Model) -> dict[str, Any]:
    density = _only(model, _DENSITY)
    crad = model.weights[f"{density.radial}/crad"].astype(float)
    z = _value(model, model.lowered.trace[density.name].node.inputs[-1])[:, 0] * density.avg_n_neigh
    if getattr(model.instructions[density.angular], "norm", False):
        z = z / math.sqrt(4 * math.pi)
    arrays = {"Z": z, "crad": crad}
    return {
        **{key: array.ravel().tolist() for key, array in arrays.items()},
        **{f"{key}_shape": list(array.shape) for key, array in arrays.items()},
        "cutoff": model.cutoff,
        "n_rad_base": crad.shape[2],
        "nradmax": crad.shape[0],
        "radbasename": "SBessel",
    }


def _flow(value: Any) -> str:
    """Write a value as YAML on one line. This is much faster than PyYAML for a large file."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(x)}" for key, x in value.items()) + "}"
    if isinstance(value, str):
        return value
    return re.sub(r"(?<![\d.])(\d+)e", r"\1.0e", json.dumps(value))  # YAML 1.1 needs the dot


def _functions(model: Model) -> list[tuple[tuple[Any, ...], str, np.ndarray, Place]]:
    """List the basis functions in the order of the file.

    Each is its sort key (rank, ns, ls), its terms as text, its coefficients, and its place in the
    program.
    """
    _check_expressible(model)
    trace, functions = model.lowered.trace, []
    density = trace[_only(model, _DENSITY).name].node
    for name in _only(model, *_READ_OUTS).origin:
        for polynomial, weights, node, row in _components(model, trace[name].node, density):
            terms = _written_out(polynomial)
            text = _flow(terms)[1:-1]
            keys = [(len(terms["ls"]), n + 1, terms["ls"]) for n in range(weights.shape[1])]
            functions += [(key, text, weights[:, n], (node, row, n)) for n, key in enumerate(keys)]
    return sorted(functions, key=lambda function: function[0])  # active sets depend on this order


def listed_functions(model: Model) -> dict[str, Sequence[Place]]:
    """For each element, the places in the program of its basis functions.

    They are in the order of the FS file that the model was read from, or else of the one that we
    would write. An active set depends on this order.
    """
    for item in model.instructions.values():
        if isinstance(item, FSPolynomials) and item._file_order:
            total = model.lowered.trace[item.name].node
            terms = total.inputs if isinstance(total.op, p.Add) else [total]
            rows = {
                number: (term.inputs[0], row)
                for term, numbers in zip(terms, item.groups().values(), strict=True)
                for row, number in enumerate(numbers)
            }
            return {e: [(*rows[k], n) for k, n in item._file_order[e]] for e in model.elements}
    return dict.fromkeys(model.elements, tuple(function[-1] for function in _functions(model)))


def encode_fs_file(model: Model) -> bytes:
    """The bytes of the model's FS file."""
    functions = _functions(model)
    density, read_out = _only(model, _DENSITY), _only(model, *_READ_OUTS)
    parameters = [(1.0, 1.0)]
    if isinstance(read_out, ins.FSOut2ScalarTarget):
        parameters = read_out.fs_parameters or [(1.0, 1.0), (1.0, 0.5)]

    head = {
        "elements": list(model.elements),
        "nnorm": 1 / density.avg_n_neigh,
        **_output(model),
        "radial_basis": _radial_basis(model),
    }
    lines = [*(f"{key}: {_flow(value)}" for key, value in head.items()), "functions:"]
    for element in tracked(range(len(model.elements)), len(model.elements), "Writing the FS file"):
        lines.append(f"  {element}:")
        lines += [
            f"  - {{mu0: {element}, ns: {ns}, {text}, ndensity: {len(parameters)}, "
            f"coeff: {_flow(weights[element].tolist())}, rank: {rank}}}"
            for (rank, ns, _), text, weights, _ in functions
        ]
    embedding = {"params": [x for pair in parameters for x in pair], "type": EMBEDDING}
    lines.append(f"emb_spec: {_flow(embedding)}")  # A required key is last, so a cut copy fails.
    return "\n".join([*lines, ""]).encode()
