"""model.yaml in its three generations: a list, a flat mapping, and a mapping with metadata."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from tensorpotential import __version__
from tensorpotential.errors import MissingFileError, ModelError, suggest
from tensorpotential.instructions import shortest_distances
from tensorpotential.instructions.catalog import class_path, find_class
from tensorpotential.instructions.instruction import Instruction, Name, Settings
from tensorpotential.instructions.manager import InstructionManager
from tensorpotential.limits import MAX_YAML_BYTES, MAX_YAML_VALUES
from tensorpotential.precision import PRECISIONS

_LINE = object()  # the key under which a mapping remembers where it began


@dataclass(frozen=True)
class ModelYaml:
    instructions: tuple[Instruction, ...]
    keyed_by_position: bool  # how the checkpoint of a list file names the instructions


if TYPE_CHECKING or not yaml.__with_libyaml__:
    _SafeLoader = yaml.SafeLoader
else:

    class _SafeLoader(yaml.composer.Composer, yaml.CSafeLoader):
        """Parses in C, but nests in Python, where too deep a file is an error and no crash."""

        def __init__(self, stream: bytes) -> None:
            yaml.CSafeLoader.__init__(self, stream)
            yaml.composer.Composer.__init__(self)


class _Loader(_SafeLoader):
    """No is nobelium, not false; and a repeated key is an error, not an overwritten value."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        if tag.endswith(":timestamp") or (
            tag.endswith(":bool") and not re.fullmatch("true|false", value.lower())
        ):
            return "tag:yaml.org,2002:str"
        return tag

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise ModelError(f"line {line}: {key.value!r} is given twice. Remove one.")
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        if "__cls__" in mapping:
            mapping[_LINE] = node.start_mark.line + 1
        return mapping


def _check_expanded_size(root: yaml.Node) -> None:
    """Aliases let a short text stand for an enormous, or endless, structure."""
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            pending += [n for pair in node.value for n in pair] if is_mapping else node.value
            count += len(node.value)
        if count > MAX_YAML_VALUES:
            raise ModelError(f"it holds over {MAX_YAML_VALUES} values, far more than any model.")


def parse_yaml(path: Path) -> Any:
    with path.open("rb") as file:
        content = file.read(MAX_YAML_BYTES + 1)
    if len(content) > MAX_YAML_BYTES:
        raise ModelError(f"it is larger than {MAX_YAML_BYTES >> 20} MiB, the limit for YAML.")
    return parse_yaml_text(content)


def parse_yaml_text(content: bytes) -> Any:
    try:
        loader = _Loader(content)
        if (root := loader.get_single_node()) is None:
            return None
        _check_expanded_size(root)
        return loader.construct_document(root)
    except ModelError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ModelError(f"{line}{error.problem}. Mend the YAML; indent with spaces.") from None
    except (yaml.YAMLError, RecursionError, ValueError, KeyError, AttributeError):
        raise ModelError("it is no YAML text in UTF-8, or is nested too deeply.") from None


def _entries(document: Any) -> list[tuple[Any, Any]]:
    if isinstance(document, list) and document:
        return list(enumerate(document))
    if not isinstance(document, dict) or not document:
        raise ModelError("it holds no instructions. Pass the model.yaml that a fit wrote.")
    if "instructions" in document:
        for key in document.keys() - {"metadata", "instructions"}:
            raise ModelError(f"unknown key {key!r}. {suggest(key, ['metadata', 'instructions'])}")
        return _entries(document["instructions"])
    if "radial_basis" in document and "functions" in document:
        raise ModelError("it is an FS export, which holds its own weights. Pass it alone.")
    if "potential" in document and "data" in document:
        raise ModelError("it is the input of a fit. Pass the seed/1 folder that the fit wrote.")
    metadata = document.get("metadata", {"__cls__": None})
    if not isinstance(metadata, dict) or "__cls__" not in metadata:
        raise ModelError("it has 'metadata' but no key 'instructions'. Is that misspelt?")
    return [(key, entry) for key, entry in document.items() if key != "__metadata__"]


def _instruction(key: Any, entry: Any) -> Instruction:
    if not isinstance(entry, dict) or "__cls__" not in entry:
        raise ModelError(f"the entry {key!r} has no key '__cls__', which every instruction needs.")
    given = {str(k): value for k, value in entry.items() if k not in ("__cls__", _LINE)}
    if isinstance(key, str):
        given.setdefault("name", key)
    try:
        with InstructionManager():  # so that none of the caller's takes it in
            return find_class(entry["__cls__"])(**given)
    except ModelError as error:
        raise ModelError(f"line {entry[_LINE]}: {error}") from None


def _metadata(document: Any) -> dict[str, Any]:
    metadata = document.get("metadata") if isinstance(document, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def _declared_dtype(document: Any) -> str:
    dtype = _metadata(document).get("param_dtype")
    if dtype is not None and dtype not in PRECISIONS:
        raise ModelError(f"param_dtype cannot be {dtype!r}. Use float32 or float64.")
    return dtype or "float64"


def read_model_yaml(path: Path) -> ModelYaml:
    try:
        document = parse_yaml(path)
        entries, dtype = _entries(document), _declared_dtype(document)
        instructions = tuple(_instruction(key, entry).for_dtype(dtype) for key, entry in entries)
        if (distances := shortest_distances.from_entries(_metadata(document))) is not None:
            instructions = shortest_distances.with_record(instructions, distances)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    return ModelYaml(instructions, keyed_by_position=isinstance(document, list))


class _Dumper(yaml.SafeDumper):
    """A line for each key, but not for each number of a list."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        on_one_line = not any(isinstance(item, dict) for item in sequence)
        return super().represent_sequence(tag, sequence, on_one_line)


def _plain(value: Any) -> Any:
    if isinstance(value, Name):
        return {"_instruction_": True, "name": str(value)}
    if isinstance(value, Settings):  # older releases refuse newer keys, so defaults stay unwritten
        return {key: _plain(x) for key, x in vars(value).items() if key in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _plain(x) for key, x in value.items()}
    return [_plain(x) for x in value] if isinstance(value, (list, tuple)) else value


def listed_elements(instruction: Instruction) -> dict[str, int]:
    """Readers expect them by index. Only the charges of ZBL depend on the order, which it keeps."""
    listed: dict[str, int] = getattr(instruction, "element_map", {})
    if type(instruction).__name__ == "ZBLPotential":
        return listed
    return dict(sorted(listed.items(), key=lambda entry: entry[1]))


def encode_model_yaml(instructions: Sequence[Instruction], dtype: str) -> bytes:
    entries = {}
    for item in instructions:
        entries[item.name] = {"__cls__": class_path(type(item)), **_plain(item)}
        entries[item.name] |= item.training_hints
        if elements := listed_elements(item):
            entries[item.name]["element_map"] = dict(elements)
    metadata = {"tensorpotential_version": __version__, "param_dtype": dtype}
    metadata |= shortest_distances.to_entries(shortest_distances.recorded(instructions))
    document = {"metadata": metadata, "instructions": entries}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, encoding="utf-8")
