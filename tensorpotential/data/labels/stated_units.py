"""Finds out which units the values of a record are in.

A unit may be stated by the end of a label's name, by another key such as `energy_unit`, by the
file's format or metadata, and by the user. All of these are combined here, so that every format and
every command treats them alike. `units.py` has the units themselves.
"""

import math
import re
from typing import Any

from tensorpotential.data.frame import ReadOptions, volume_of
from tensorpotential.data.labels.keys import meaning, plain_key, subject_of_unit_key, unit_in_name
from tensorpotential.data.labels.units import (
    KINDS_WITH_UNITS,
    Unit,
    examples_of,
    kind_of_unit,
    parse_unit,
)
from tensorpotential.data.record import UNKNOWN_UNIT, Record, checked_structure, reals_or_none
from tensorpotential.errors import DataError

_STANDARD = {"energy": "eV", "forces": "eV/A", "stress": "eV/A3", "virial": "eV", "length": "A"}
# The units of energy and length that a key such as `units=real` stands for.
_SYSTEMS = {"metal": "eV A", "ase": "eV A", "real": "kcal/mol A", "atomic": "hartree bohr"}
_SYSTEMS |= dict.fromkeys(("au", "a.u.", "atomic units"), _SYSTEMS["atomic"])
_POWERS = {"forces": 1, "stress": 3}  # of the length by which an energy is divided


def resolve_units(record: Record, options: ReadOptions) -> Record:
    """Convert the structure to Å, and note in the record how to convert each label.

    A label whose unit cannot be known goes into `record.doubts`. That is an error only for a
    command that needs this label.
    """
    values = record.all_values()
    stated, unit_keys = _statements(record, values)
    labels = _label_keys(values, options)
    if not (stated or options.units or any(map(unit_in_name, labels))):
        return record

    def unit_of(key: str | None, kind: str) -> str | None:
        """Return the unit of a key. With None, return the unit of all values of this kind."""
        own = key and (unit_in_name(key) or stated.get(plain_key(key)))
        is_meant = key is None or options.keys.get(kind, key).lower() == key.lower()
        given = options.units.get(kind) if is_meant else None
        return _agreed(own or stated.get(kind), given, kind, record, options)

    length = _convert_lengths(record, unit_of(None, "length"), options)
    texts = {key: unit_of(key, kind) for key, kind in labels.items()}
    # Where every label of a kind has a unit, that unit also says something about the other kinds.
    shared = {}
    for kind in ("energy", "forces"):
        own = [texts[key] for key in labels if labels[key] == kind]
        shared[kind] = own[0] if own and all(own) else None if own else unit_of(None, kind)
    energy = parse_unit(shared["energy"] or "", "energy")
    # The units other than eV and Å. Once there is one, we no longer assume eV and Å for any label.
    foreign = [text for kind, text in shared.items() if text and not _is_standard(text, kind)]
    foreign = [text for text in foreign if text != UNKNOWN_UNIT]
    foreign += [length] if length and not _is_standard(length, "length") else []

    for key, kind in labels.items():
        is_compared = any(texts[other] for other in labels if labels[other] == kind)
        if (text := texts[key]) and (unit := parse_unit(text, kind)):
            if kind == "virial" and unit.length_power:
                unit = Unit(unit.factor * volume_of(record.structure.cell))
            _note(record, key, unit, text)
        elif text:
            record.doubts[key] = _doubt(key, kind, text, options)
        elif not foreign or is_compared:  # another key of this kind has a unit, and must agree
            continue
        elif energy and (kind == "virial" or (length and kind in _POWERS)):
            power, size = _POWERS.get(kind, 0), parse_unit(length or "A", "length")
            text = str(shared["energy"]) + {0: "", 1: f"/{length}", 3: f"/{length}^3"}[power]
            assert size
            _note(record, key, Unit(abs(energy.factor) / size.factor**power, power), text)
        else:
            record.doubts[key] = (
                f"other values are in {foreign[0]}, but nothing says which unit {key} has. "
                + _cure(kind, options)
            )
    for key in record.units.keys() & values.keys() - labels.keys():  # such as an orbital's energy
        text = record.units[key]
        if (other := kind_of_unit(text)) and (unit := parse_unit(text, other)):
            _note(record, key, Unit(unit.factor), text)  # a value per atom stays one
    if foreign or record.factors or record.doubts:
        record.unit_keys = unit_keys
    return record


def convert_values(record: Record) -> list[str]:
    """Convert the values of a record to eV and Å, and return the keys that have changed.

    This prepares them for another file, which must not claim the old units. So a key that stated a
    unit gets the prefix `original_`, and a value whose unit is unknown gets a key that says so. A
    value that has its unit in its name stays as it is.
    """
    changed = []
    for part in (record.values, record.arrays, record.columns):
        for key in part.keys() & record.factors.keys():
            value = None if part[key] is None else reals_or_none(part[key])
            if value is not None and unit_in_name(key) is None:
                value = value * record.factors[key]
                part[key] = value if value.ndim else float(value)  # type: ignore[assignment]
                changed.append(key)
        for key in [key for key in part if key in record.unit_keys]:
            part[f"original_{key}"] = part.pop(key)
            changed += [key, f"original_{key}"]
    for key in record.doubts:
        if record.value(key) is not None and unit_in_name(key) is None:
            (record.columns or record.values)[f"{key}_unit"] = UNKNOWN_UNIT
            changed.append(f"{key}_unit")
    record.factors, record.unit_keys = {}, []
    return changed


def _statements(record: Record, values: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Return the units that the file states, by kind or by key, and the keys that state them."""
    stated = {plain_key(key): text for key, text in record.units.items()}
    unit_keys = []
    for key, value in values.items():
        if (subject := subject_of_unit_key(key)) is None or not isinstance(value, str | dict):
            continue
        found = {subject: value} if subject else _listed_units(value)
        if not (found or key.lower() == "unit"):  # a bare `unit` may be about anything
            found = {"energy": value}
        subjects = {*KINDS_WITH_UNITS, *map(plain_key, values)}
        for subject, text in found.items():
            if subject not in subjects or not isinstance(text, str) or not text.strip():
                continue
            before = stated.setdefault(subject, text)
            if before == UNKNOWN_UNIT:
                stated[subject] = text
            elif subject in _STANDARD and not _have_one_size(before, text, subject):
                raise DataError(
                    f"{record.place}: the unit of {subject} is given both as {before!r} and as "
                    f"{text!r}. Remove the wrong one."
                )
            unit_keys.append(key)
    return stated, unit_keys


def _listed_units(value: str | dict[Any, Any]) -> dict[str, Any]:
    """Parse the value of a key `units`: a mapping, the name of a system, or a list of units."""
    if isinstance(value, dict):
        return {plain_key(str(key)): text for key, text in value.items()}
    if pairs := re.findall(r"(\w+)\s*[:=]\s*([^\s,;]+)", value):
        return _listed_units(dict(pairs))
    words = re.findall(r"[^\s,;]+", _SYSTEMS.get(value.strip().lower(), value))
    return {kind: word for word in words if (kind := kind_of_unit(word))}


def _label_keys(values: dict[str, Any], options: ReadOptions) -> dict[str, str]:
    """Return the kind of each key that may be a label."""
    labels = {key: what.label for key in values if (what := meaning(key))}
    if "energy_corrected" in values:
        labels["energy_corrected"] = "energy"
    for kind, name in options.keys.items():
        labels |= {key: kind for key in values if key.lower() == name.lower()}
    return {key: kind for key, kind in labels.items() if values[key] is not None}


def _agreed(
    stated: str | None, given: str | None, kind: str, record: Record, options: ReadOptions
) -> str | None:
    """Return the unit to convert from, or raise DataError if the file and the user disagree.

    The user may add a sign to the unit that the file states.
    """
    if given is None:
        return stated
    is_converted = record.converted_from is not None
    if record.converted_from is not None:
        stated = record.converted_from.get(kind, _STANDARD[kind])
    theirs, ours = parse_unit(stated or "", kind), parse_unit(given, kind)
    if stated and theirs and ours:
        has_sign = is_converted or theirs.factor < 0
        if not _have_one_size(stated, given, kind) or (
            has_sign and theirs.factor * ours.factor < 0
        ):
            raise DataError(
                f"{record.place}: {options.setting(f'{kind}_units')} says {given}, but the file "
                f"gives its {kind} in {stated}, which is converted without that. Leave it out."
            )
    return None if is_converted else given


def _have_one_size(first: str, second: str, kind: str) -> bool:
    """Whether two texts name the same unit, apart from the sign."""
    a, b = parse_unit(first, kind), parse_unit(second, kind)
    if a and b:
        return a[1:] == b[1:] and math.isclose(abs(a.factor), abs(b.factor), rel_tol=1e-6)
    return first == second


def _is_standard(text: str, kind: str) -> bool:
    return bool((unit := parse_unit(text, kind)) and unit.is_standard)


def _convert_lengths(record: Record, text: str | None, options: ReadOptions) -> str | None:
    """Convert the positions and the cell from the unit `text` to Å, and return `text`."""
    if text and not _is_standard(text, "length"):
        if (unit := parse_unit(text, "length")) is None:
            raise DataError(f"{record.place}: {_doubt('the positions', 'length', text, options)}")
        x = record.structure
        positions, cell = x.positions * unit.factor, x.cell * unit.factor
        record.structure = checked_structure(x.numbers, positions, cell, x.pbc, record.place)
        record.units_used["positions"] = text
    return text


def _note(record: Record, key: str, unit: Unit, text: str) -> None:
    """Store the factor that converts the value of `key`."""
    factor = unit.factor * (record.atom_count if unit.is_per_atom else 1)
    if factor != 1:
        record.factors[key], record.units_used[key] = factor, text


def _doubt(what: str, kind: str, text: str, options: ReadOptions) -> str:
    """Return the message for a unit that is missing or that we cannot parse."""
    if text == UNKNOWN_UNIT:
        return f"the file does not give the unit of {what}. {_cure(kind, options)}"
    return f"the unit of {what} is {text!r}, which is not a unit of {kind}. {_cure(kind, options)}"


def _cure(kind: str, options: ReadOptions) -> str:
    return (
        f"To name it, {options.how_to_set({f'{kind}_units': 'UNIT'})}, such as {examples_of(kind)}."
    )
