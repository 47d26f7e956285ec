"""The names under which users see the weights, which are those of upstream GRACE's variables.

A summary shows them, and `fit.trainable_variable_names` is matched against them. They are not
unique, and they play no part in loading.
"""

import re

from tensorpotential import instructions as ins
from tensorpotential.instructions.instruction import Instruction

# A rule has a class, a regular expression for the weight's path, and a template for its name. The
# first rule that fits is used. In a template, {0} and {1} are the groups of the expression, {X} is
# the instruction's name, {layer} repeats the part before the slash, and {D} is "no_decay" if weight
# decay is switched off for the instruction.
_RULES = (
    (ins.ScalarChemicalEmbedding, r"w", "{X}/ChemicalEmbedding"),
    (Instruction, r"crad", "{X}/crad_{D}"),
    (Instruction, r"w_(left|right)", "{X}/w_{0}_FC"),
    (ins.SPBF, r"lin_transform/w", "{X}_ChemIndTransf/Linear_{layer}__"),
    (Instruction, r"lin_transform/w", "{X}_ChemIndTransf/DenseLayer_{layer}__"),
    (Instruction, r"chem_linear/w", "{X}_ChemProj/Linear_{layer}__"),
    (Instruction, r"embed_transform/w", "{X}_ChemEmb_Linear/Linear_{layer}__"),
    (ins.MLPRadialFunction, r"mlp/layer(\d+)/w", "{X}_MLP_layer{0}/DenseLayer_{layer}_{D}"),
    (Instruction, r"mlp/layer(\d+)/w", "{X}_MLP_layer{0}/DenseLayer_{layer}__"),
    (ins.MLPRadialFunction_v2, r"layers/(\d+)/w", "{X}_Linear_{0}/Linear_{layer}_{D}"),
    (Instruction, r"(?:mlp_)?layers/(\d+)/w", "{X}_Linear_{0}/Linear_{layer}__"),
    (Instruction, r"mlp_layers/(\d+)/b", "{X}_Linear_{0}/Linear_{layer}___bias"),
    (Instruction, r"mlp_layers/(\d+)/(\d+)/w", "{X}_MLP_{mlp}_Linear_{1}/{kind}Linear_{layer}__"),
    (Instruction, r"lins/\d+/w", "Linear/Linear_Linear__"),
    (ins.GeneralProductFunction, r"([UVS])", "{X}/{0}_{mode}"),
    (Instruction, r"(alpha|scale)s?/(\d+)", "{X}/{0}_{1}"),
    (Instruction, r"at_shifts", "tr_atomic_shift"),
    (Instruction, r"proj", "{X}/shift_proj"),
    (ins.InvariantLayerRMSNorm, r".*", "Variable"),
    (ins.BondSpecificRadialBasisFunction, r".*", "Variable"),
    (ins.RadialBasis, r"basis_function/.*", "{X}/Variable"),
    (ins.MLPRadialFunction, r"gamma", "{X}/Variable"),
    (ins.ScalarChemicalEmbedding, r"lora_tensors/(\d+)", "{X}/w/{factor}"),
    (Instruction, r"(.*)_lora_tensors/(\d+)", "{X}/{0}/{factor}"),
)


def display_name(instruction: Instruction, path: str) -> str:
    """The name that users see for the weight with this path within the instruction."""
    folder = path.partition("/")[2].partition("/")[0]
    words = {
        "X": instruction.name,
        "D": "no_decay" if instruction.training_hints.get("no_weight_decay", True) else "_",
        "mode": getattr(instruction, "mode", ""),
        "kind": "ElementDependent" if getattr(instruction, "element_dependent", False) else "",
        "mlp": "shared" if getattr(instruction, "mlp_mode", "") == "shared" else folder,
        "factor": _lora_factor(instruction, path),
    }
    layer, is_factor, _ = path.partition("/lora_tensors/")
    if is_factor:
        return f"{display_name(instruction, f'{layer}/w').partition('/')[0]}/{words['factor']}"
    for cls, pattern, name in _RULES:
        if isinstance(instruction, cls) and (match := re.fullmatch(pattern, path)):
            layer = name.partition("/")[0].format(*match.groups(), **words)
            return name.format(*match.groups(), layer=layer, **words)
    return f"{instruction.name}/{path}"


def _lora_factor(instruction: Instruction, path: str) -> str:
    """The end of the name of a LoRA tensor, or "" for any other weight."""
    if "lora_tensors/" not in path:
        return ""
    if getattr(getattr(instruction, "lora_config", None), "mode", "lora") != "lora":
        return "ADDITIVE/delta_W"
    return f"LORA/{chr(ord('A') + int(path.rpartition('/')[2]))}"
