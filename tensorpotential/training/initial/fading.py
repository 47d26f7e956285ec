"""Makes a new model whose forces fade at the cutoff, although it has norms.

A norm computes x / sqrt(mean(x²) + ε). An atom whose only neighbours are near the cutoff has tiny
features x, and with the tiny ε of the file format the norm blows them up to full size. The energy
then jumps within 0.1 Å. ε is fixed, so we scale x down instead, which is the same as a larger ε.
Such a model is an ordinary one for upstream GRACE.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensorpotential import instructions as ins
from tensorpotential.instructions.fit_record import FitRecord, InstructionDict
from tensorpotential.instructions.instruction import Instruction, InstructionManager, Name
from tensorpotential.model import Model

_FADING_SIZE = 0.1  # features of less than this size are not magnified further
_INVARIANT_EPSILON = 1e-10
_EQUIVARIANT_EPSILON = {"float32": 1e-8, "float64": 1e-12}

_log = logging.getLogger(__name__)


def fading_model(
    instructions: Sequence[Instruction], record: FitRecord, dtype: str, seed: int
) -> Model:
    """A model with random weights, whose norms do not magnify vanishing features."""
    unscaled, factors = _with_gated_norms(instructions, dtype)
    model = Model(InstructionDict(unscaled, record), dtype=dtype, seed=seed)
    if not factors:
        return model
    _log.info("Scaling down %s, so that forces fade at the cutoff", ", ".join(factors))
    weights = dict(model.weights)
    for item in unscaled:  # the linear channel bypasses the norm, and gets its size back
        if isinstance(item, ins.InvariantLayerRMSNorm) and item.inpt in factors:
            if item.type == "sep_lin_gate":
                weights[f"{item.name}/lin_scale"] = np.array([[1 / factors[item.inpt]]])
    scaled = InstructionDict(fading_instructions(instructions, dtype), record)
    return Model(scaled, weights, dtype=dtype)


def fading_instructions(instructions: Sequence[Instruction], dtype: str) -> tuple[Instruction, ...]:
    """The instructions of `fading_model`."""
    unscaled, factors = _with_gated_norms(instructions, dtype)
    return tuple(
        item.model_copy(update={"scale": factors[item.name]}) if item.name in factors else item
        for item in unscaled
    )


def _with_gated_norms(
    instructions: Sequence[Instruction], dtype: str
) -> tuple[list[Instruction], dict[str, float]]:
    """Equivalent instructions whose linear channels have a weight, and the scale for each
    reduction that only a norm reads."""
    readers: dict[str, list[Instruction]] = {}
    for item in instructions:
        for name in _names_in(vars(item)):
            readers.setdefault(name, []).append(item)
    can_be_scaled = {
        item.name
        for item in instructions
        if isinstance(item, ins.FunctionReduceN)
        and (item.normalize, item.scale, item.init_target_value) == (True, 1, "zeros")
        and len(readers.get(item.name, ())) == 1
    }
    result, factors = [], {}
    for item in instructions:
        if (
            isinstance(item, ins.LinMLPOut2ScalarTarget)
            and item.normalize
            and len(item.origin) == 1
        ):
            if (source := item.origin[0]) in can_be_scaled:  # its own norm has no linear gate
                with InstructionManager():  # keeps it out of any manager that the caller has open
                    norm = ins.InvariantLayerRMSNorm(
                        name=f"{source}_LN", inpt=source, type="sep_lin_gate"
                    )
                result.append(norm)
                factors[source] = _factor(_INVARIANT_EPSILON)
                item = item.model_copy(update={"normalize": None, "origin": (Name(norm.name),)})
        elif isinstance(item, ins.InvariantLayerRMSNorm) and item.inpt in can_be_scaled:
            factors[item.inpt] = _factor(_INVARIANT_EPSILON)
            if item.type == "only_nonlin":
                item = item.model_copy(update={"type": "sep_lin_gate"})
        elif isinstance(item, ins.EquivariantRMSNorm) and item.input in can_be_scaled:
            if not item.normalize_l0_only:
                factors[item.input] = _factor(item.epsilon or _EQUIVARIANT_EPSILON[dtype])
        result.append(item)
    return result, factors


def _factor(epsilon: float) -> float:
    return float(f"{epsilon**0.5 / _FADING_SIZE:.3g}")


def _names_in(value: Any) -> Iterator[str]:
    """The instructions to which these settings refer."""
    if isinstance(value, Name):
        yield value
    elif isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _names_in(item)
