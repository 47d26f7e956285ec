"""The names under which users know the weights: those of a summary and of a fit's options.

They are not unique, and play no part in loading.
"""

import re

from tensorpotential.instructions.instruction import Instruction

# Class, path, name; the first rule that fits counts. X is the instruction, and the second half of
# a layer's name repeats the first. D says whether weight decay spares the weight.
_RULES = (
    (r".*Embedding", r"w", "{X}/ChemicalEmbedding"),
    (r".*", r"crad", "{X}/crad_{D}"),
    (r".*", r"w_(left|right)", "{X}/w_{0}_FC"),
    (r"SPBF", r"lin_transform/w", "{X}_ChemIndTransf/Linear_{layer}__"),
    (r".*", r"lin_transform/w", "{X}_ChemIndTransf/DenseLayer_{layer}__"),
    (r".*", r"chem_linear/w", "{X}_ChemProj/Linear_{layer}__"),
    (r".*", r"embed_transform/w", "{X}_ChemEmb_Linear/Linear_{layer}__"),
    (r"MLPRadial.*", r"mlp/layer(\d+)/w", "{X}_MLP_layer{0}/DenseLayer_{layer}_{D}"),
    (r".*", r"mlp/layer(\d+)/w", "{X}_MLP_layer{0}/DenseLayer_{layer}__"),
    (r"MLPRadial.*", r"layers/(\d+)/w", "{X}_Linear_{0}/Linear_{layer}_{D}"),
    (r".*", r"(?:mlp_)?layers/(\d+)/w", "{X}_Linear_{0}/Linear_{layer}__"),
    (r".*", r"mlp_layers/(\d+)/b", "{X}_Linear_{0}/Linear_{layer}___bias"),
    (r".*", r"mlp_layers/(\d+)/(\d+)/w", "{X}_MLP_{mlp}_Linear_{1}/{kind}Linear_{layer}__"),
    (r".*", r"lins/\d+/w", "Linear/Linear_Linear__"),
    (r"GeneralProduct.*", r"([UVS])", "{X}/{0}_{mode}"),
    (r".*", r"(alpha|scale)s?/(\d+)", "{X}/{0}_{1}"),
    (r".*", r"at_shifts", "tr_atomic_shift"),
    (r".*", r"proj", "{X}/shift_proj"),
    (r"InvariantLayerRMSNorm|BondSpecific.*", r".*", "Variable"),
    (r"RadialBasis|MLPRadialFunction", r"basis_function/.*|gamma", "{X}/Variable"),
    (r".*Embedding", r"lora_tensors/(\d+)", "{X}/w/{factor}"),
    (r".*", r"(.*)_lora_tensors/(\d+)", "{X}/{0}/{factor}"),
)


def display_name(instruction: Instruction, path: str) -> str:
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
        if re.fullmatch(cls, type(instruction).__name__) and (match := re.fullmatch(pattern, path)):
            layer = name.partition("/")[0].format(*match.groups(), **words)
            return name.format(*match.groups(), layer=layer, **words)
    return f"{instruction.name}/{path}"


def _lora_factor(instruction: Instruction, path: str) -> str:
    if "lora_tensors/" not in path:
        return ""
    if getattr(getattr(instruction, "lora_config", None), "mode", "lora") != "lora":
        return "ADDITIVE/delta_W"
    return f"LORA/{chr(ord('A') + int(path.rpartition('/')[2]))}"
