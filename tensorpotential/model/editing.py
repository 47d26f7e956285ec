"""Changes a trained model before it is fine-tuned: new elements, core repulsion and LoRA.

Each function returns a new model. Its predictions stay the same wherever the change does not act.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensorpotential import instructions as ins
from tensorpotential._support.chemistry import cohesive_energy, covalent_distance
from tensorpotential.errors import OptionError, suggest
from tensorpotential.instructions.builtin.cutoffs import cutoff_matrix
from tensorpotential.instructions.fit_record import InstructionDict
from tensorpotential.instructions.instruction import Instruction, InstructionManager
from tensorpotential.instructions.lowering import ENERGY_TARGET
from tensorpotential.instructions.weights import LoraConfig
from tensorpotential.model.model import Model


def _rebuilt(
    model: Model,
    instructions: Iterable[Instruction],
    weights: Mapping[str, np.ndarray],
    seed: int = 0,
) -> Model:
    """A model of these instructions. The weights that are not given get their initial values."""
    described = InstructionDict(instructions, model.record)
    fresh = Model(described, dtype=model.dtype, seed=seed)
    return fresh.with_weights({name: x for name, x in weights.items() if name in fresh.weights})


def most_similar(symbol: str, known: Sequence[str]) -> str:
    """The known element that is closest to this one in size and in cohesive energy."""

    def traits(x: str) -> np.ndarray:
        return np.log([covalent_distance(x, x) ** 4, cohesive_energy(x)])

    return min(known, key=lambda x: float(np.linalg.norm(traits(x) - traits(symbol))))


def with_new_elements(model: Model, added: Sequence[str]) -> Model:
    """A model with further elements. Each starts with the weights of the most similar old one."""
    old, new = model.elements, (*model.elements, *added)
    singles = np.array([old.index(x if x in old else most_similar(x, old)) for x in new])
    pairs = (singles[:, None] * len(old) + singles).ravel()
    is_new_pair = np.maximum(*np.indices((len(new),) * 2)).ravel() >= len(old)
    instructions = [item.for_elements(old, new) for item in model.instructions.values()]
    fresh, weights = _rebuilt(model, instructions, {}), {}
    for name, spec in model.lowered.weights.items():
        weights[name] = model.weights[name]
        for axis in spec.element_axes:
            is_single = not spec.is_setting and fresh.weights[name].shape[axis] == len(new)
            weights[name] = weights[name].take(singles if is_single else pairs, axis)
        if spec.is_setting and spec.element_axes:  # a cutoff of a new pair follows model.yaml
            weights[name][is_new_pair] = fresh.weights[name][is_new_pair]
    return fresh.with_weights(weights)


def core_repulsion_of(model: Model) -> np.ndarray:
    """The distance in Å below which ZBL acts, as [element, element]. It is 0 without ZBL."""
    size = len(model.elements)
    for item in model.instructions.values():
        if isinstance(item, ins.ZBLPotential):
            name = "bond_zbl_cutoff_map" if isinstance(item.cutoff, dict) else "cutoff"
            return np.resize(model.weights[f"{item.name}/{name}"], (size, size)).astype(float)
    return np.zeros((size, size))


def with_core_repulsion(model: Model, cutoffs: float | Mapping[str, float]) -> Model:
    """A model with ZBL below these distances. Pairs that are not listed keep what they have."""
    elements = model.elements
    listed = cutoffs if isinstance(cutoffs, Mapping) else {}
    given = cutoff_matrix(listed, elements, np.nan if isinstance(cutoffs, Mapping) else cutoffs)
    matrix = np.where(np.isnan(given), core_repulsion_of(model), given)
    if (matrix > model.lowered.program.cutoffs).any():
        raise OptionError(f"core repulsion must end within the cutoff, of {model.cutoff:g} Å.")
    by_pair = {
        elements[i] + elements[j]: round(float(matrix[i, j]), 6)
        for i, j in np.argwhere(np.triu(matrix)).tolist()
    }
    instructions = dict(model.instructions)
    zbl = next((x for x in instructions.values() if isinstance(x, ins.ZBLPotential)), None)
    if zbl:
        instructions[zbl.name] = zbl.model_copy(update={"cutoff": by_pair})
    else:
        lengths = next(x for x in instructions.values() if isinstance(x, ins.BondLength))
        element_map = {symbol: k for k, symbol in enumerate(elements)}
        with InstructionManager() as added:  # they come last, so that nothing scales them
            zbl = ins.ZBLPotential(
                name="ZBL", bonds=lengths, cutoff=by_pair, element_map=element_map
            )
            ins.LinearOut2Target(name="zbl_output", origin=[zbl], target=ENERGY_TARGET)
        return _rebuilt(model, [*instructions.values(), *added.values()], model.weights)
    kept = {k: x for k, x in model.weights.items() if k != f"{zbl.name}/bond_zbl_cutoff_map"}
    return _rebuilt(model, instructions.values(), kept)


def with_lora(model: Model, configs: Mapping[str, LoraConfig], seed: int) -> Model:
    """A model whose weights are frozen, and have trainable updates of low rank that start at 0.

    `configs` is by the name of an instruction, and `all` stands for every other one that has LoRA.
    """
    model = with_lora_merged(model)
    able = [name for name, x in model.instructions.items() if "lora_config" in type(x).model_fields]
    for name in sorted(configs.keys() - {*able, "all"}):
        raise OptionError(f"no instruction {name!r} can have LoRA. {suggest(name, ['all', *able])}")
    chosen = {name: config for name in able if (config := configs.get(name, configs.get("all")))}
    instructions = [
        item.model_copy(update={"lora_config": chosen[name]}) if name in chosen else item
        for name, item in model.instructions.items()
    ]
    return _rebuilt(model, instructions, model.weights, seed)


def with_lora_merged(model: Model) -> Model:
    """The same model without LoRA: each update is added to its weight."""
    factors = defaultdict(list)
    for name in model.lowered.weights:  # in the order of their axes
        if found := re.fullmatch(r"(.*)([_/])lora_tensors/\d+", name):
            base = found[1] if found[2] == "_" else f"{found[1]}/w"
            factors[base].append(model.weights[name].astype(float))
    if not factors:
        return model
    weights = dict(model.weights)
    for name, (update, *others) in factors.items():
        config = getattr(model.instructions[name.partition("/")[0]], "lora_config", None)
        if config and config.mode == "lora":  # each factor is [kept axes…, its own axis, rank]
            kept, axes = list(range(config.keep_dims)), list(range(weights[name].ndim))
            pairs = zip([update, *others], axes[len(kept) :], strict=True)
            operands = [x for factor, axis in pairs for x in (factor, [*kept, axis, len(axes)])]
            update = np.einsum(*operands, axes)
        weights[name] = weights[name] + update
    instructions = [
        item.model_copy(update={"lora_config": None})
        if getattr(item, "lora_config", None)
        else item
        for item in model.instructions.values()
    ]
    return _rebuilt(model, instructions, weights)
