"""Reading and writing model.yaml, the file that lists a model's instructions.

Upstream GRACE has written three forms of it: a list, a flat mapping by name, and a mapping with the
keys `metadata` and `instructions`. We read all three, and write the last.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tensorpotential import __version__
from tensorpotential._support.precision import PRECISIONS
from tensorpotential._support.yaml_text import Dumper, LocatedMapping, parse_yaml
from tensorpotential.errors import ModelError, errors_at, reading_model_file, suggest
from tensorpotential.instructions.builtin.zbl import ZBLPotential
from tensorpotential.instructions.catalog import class_path, find_class
from tensorpotential.instructions.fit_record import FitRecord, recorded
from tensorpotential.instructions.instruction import (
    Instruction,
    InstructionManager,
    Name,
    Settings,
    instruction_tuple,
)
from tensorpotential.instructions.lowering import check_count


@dataclass(frozen=True)
class ModelYaml:
    """The content of a model.yaml."""

    instructions: tuple[Instruction, ...]
    keyed_by_position: bool  # true for the list form, whose checkpoint numbers the instructions
    record: FitRecord = field(default_factory=FitRecord)


def _entries(document: Any) -> list[tuple[Any, Any]]:
    """Each instruction's key and entry. In the list form, the key is its position."""
    if isinstance(document, list) and document:
        return list(enumerate(document))
    if not isinstance(document, dict) or not document:
        raise ModelError("it holds no instructions. Pass the model.yaml that a fit wrote.")
    if "instructions" in document:
        for key in document.keys() - {"metadata", "instructions"}:
            raise ModelError(f"unknown key {key!r}. {suggest(key, ['metadata', 'instructions'])}")
        return _entries(document["instructions"])
    if "potential" in document and "data" in document:
        raise ModelError("it is the input of a fit. Pass the seed/1 folder that the fit wrote.")
    return [(key, entry) for key, entry in document.items() if key != "__metadata__"]


def _instruction(key: Any, entry: Any) -> Instruction:
    if not isinstance(entry, LocatedMapping):
        raise ModelError(f"the entry {key!r} has no key '__cls__', which every instruction needs.")
    given = {str(k): value for k, value in entry.items() if k != "__cls__"}
    if isinstance(key, str):
        given.setdefault("name", key)
    # A manager of our own keeps the new instruction out of one that the caller may have open.
    with errors_at(f"line {entry.line}"), InstructionManager():
        return find_class(entry["__cls__"])(**given)


def _metadata(document: Any) -> dict[str, Any]:
    metadata = document.get("metadata") if isinstance(document, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def _declared_dtype(document: Any) -> str:
    dtype = _metadata(document).get("param_dtype")
    if dtype is not None and dtype not in PRECISIONS:
        raise ModelError(f"param_dtype cannot be {dtype!r}. Use float32 or float64.")
    return dtype or "float64"


def read_model_yaml(path: Path) -> ModelYaml:
    """Read a model.yaml, and check the settings of each instruction."""
    with reading_model_file(path):
        document = parse_yaml(path)
        entries, dtype = _entries(document), _declared_dtype(document)
        check_count(len(entries))
        instructions = tuple(_instruction(key, entry).for_dtype(dtype) for key, entry in entries)
        record = FitRecord.from_entries(_metadata(document))
    return ModelYaml(instructions, isinstance(document, list), record)


class _Dumper(Dumper):
    """Writes each key on a line of its own, and each list of numbers on one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        on_one_line = not any(isinstance(item, dict) for item in sequence)
        return super().represent_sequence(tag, sequence, on_one_line)


def _plain(value: Any) -> Any:
    """Convert settings to the dicts, lists and scalars that YAML can hold."""
    if isinstance(value, Name):
        return {"_instruction_": True, "name": str(value)}
    if isinstance(value, Settings):  # Defaults are left out: older readers refuse newer keys.
        return {key: _plain(x) for key, x in vars(value).items() if key in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _plain(x) for key, x in value.items()}
    return [_plain(x) for x in value] if isinstance(value, (list, tuple)) else value


def listed_elements(instruction: Instruction) -> dict[str, int]:
    """An instruction's element_map in the order in which it is written to files.

    Other programs expect it to be sorted by index. ZBL keeps its order, because its nuclear charges
    depend on it.
    """
    listed: dict[str, int] = getattr(instruction, "element_map", {})
    if isinstance(instruction, ZBLPotential):
        return listed
    return dict(sorted(listed.items(), key=lambda entry: entry[1]))


def encode_model_yaml(instructions: Mapping[str, Any] | Iterable[Any], dtype: str) -> bytes:
    """The bytes of a model.yaml with these instructions, and with their record."""
    entries = {}
    for item in instruction_tuple(instructions):
        entries[item.name] = {"__cls__": class_path(type(item)), **_plain(item)}
        entries[item.name] |= item.training_hints
        if elements := listed_elements(item):
            entries[item.name]["element_map"] = dict(elements)
    metadata = {"tensorpotential_version": __version__, "param_dtype": dtype}
    metadata |= recorded(instructions).to_entries()
    document = {"metadata": metadata, "instructions": entries}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, encoding="utf-8")
