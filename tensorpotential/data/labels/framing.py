"""Turns records into labelled frames, and tells the user where the labels came from."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorpotential.data.frame import KINDS, Frame, ReadOptions
from tensorpotential.data.labels.keys import meaning, tells_convergence
from tensorpotential.data.labels.selection import find_labels
from tensorpotential.data.labels.stated_units import convert_values
from tensorpotential.data.labels.units import not_a_unit, parse_unit
from tensorpotential.data.labels.weights import find_weights, zeroed_atoms
from tensorpotential.data.record import Record, atomic_numbers, reals_or_none
from tensorpotential.errors import DataError, suggest

GROUP = "group__"  # the prefix of a DataFrame column that says which rows belong to a group
MOST_NAMED = 10  # the most structures that one warning names
_log = logging.getLogger(__name__)

# Counts what was found in the structures of one file, for `report_labels`. For example,
# ("energy", "REF_energy") counts those whose energy came from that key, and ("all", "") counts all.
Notes = Counter[tuple[str, str]]


def check_options(options: ReadOptions) -> None:
    """Refuse a unit or an element that does not exist. Call this before any file is read."""
    for kind, text in options.units.items():
        if parse_unit(text, kind) is None:
            raise DataError(f"{options.setting(f'{kind}_units')}: {not_a_unit(text, kind)}")
    for name in ("type_map", "dump_elements"):
        atomic_numbers(getattr(options, name) or (), options.setting(name))


def make_frame(record: Record, source: str, options: ReadOptions, notes: Notes) -> Frame:
    """Make a frame of a record whose units are resolved, and count in `notes` what was used.

    The record is changed, and cannot be used again.
    """
    given = find_weights(record)
    chosen, weights, used = find_labels(record, given, options, notes)
    notes["all", ""] += 1
    if options.keys:
        notes.update(("key", key) for key in record.all_values())
    label = {name: candidate.value for name, candidate in chosen.items()}
    notes.update(("weights", key) for key in given.keys)
    for key, unit in record.units_used.items():
        if key in used or key in ("positions", "energy_corrected"):
            notes["unit", f"{key} from {unit}"] += 1

    force_weight = weights.get("forces")
    if force_weight is not None:
        force_weight = np.resize(force_weight, record.atom_count)
    if "forces" in label and (zeroed := zeroed_atoms(record, label["forces"])).any():
        force_weight = ~zeroed * (1.0 if force_weight is None else force_weight)
        notes["frozen", ""] += int(zeroed.sum())
    # A fit prefers energy_corrected, so drop that if the user has named another energy.
    corrected = None if options.energy_key else _corrected_energy(record)
    if corrected is not None:
        notes["corrected energy", "energy_corrected"] += 1
    is_final = force_weight is None or record.columns.get("force_weight") is not None

    for part in (record.values, record.arrays, record.columns):
        for key in part.keys() & (used | given.keys):
            del part[key]
    convert_values(record)
    # These columns are still there only if their cell is empty, or if another key was chosen.
    standard = (*KINDS[:3], "energy_corrected", "energy_weight", "force_weight", "virial_weight")
    extra = {key: x for key, x in record.columns.items() if key not in standard}
    groups = {key: extra.pop(key) for key in list(extra) if key.startswith(GROUP)}
    name, config_type = (_text(key, extra, record.values) for key in ("name", "config_type"))
    if is_unconverged({**record.values, **extra}):
        notes["unconverged", ""] += 1
        if notes["unconverged", ""] <= MOST_NAMED:
            notes["unconverged at", str(record.index)] += 1
    return Frame(
        record.structure,
        source,
        record.index,
        energy=float(label["energy"]) if "energy" in label else None,
        forces=label.get("forces"),
        stress=label.get("stress"),
        corrected_energy=corrected,
        energy_weight=weights["energy"].item() if "energy" in weights else None,
        force_weight=force_weight,
        virial_weight=weights["stress"].item() if "stress" in weights else None,
        is_force_weight_final=is_final,
        name=name,
        config_type=config_type,
        groups=tuple(key[len(GROUP) :] for key, x in groups.items() if _is_true(x, key, record)),
        extra=extra,
        info=record.values,
        arrays=record.arrays,
    )


def is_unconverged(values: dict[str, Any]) -> bool:
    """Whether one of these values says that the DFT calculation did not converge."""
    flags = (x for key, x in values.items() if tells_convergence(key) and np.isscalar(x))
    return any(str(x).lower() in ("f", "false", "no", "0", "0.0") for x in flags)


def _is_true(value: Any, key: str, record: Record) -> bool:
    """Read the cell of a group column. Text is refused, since "False" would count as true."""
    if (numbers := reals_or_none(value)) is None:
        raise DataError(f"{record.place}: {key} must be True or False. Correct it.")
    return value is not None and bool(numbers.any())


def _text(name: str, extra: dict[str, Any], info: dict[str, Any]) -> str | None:
    """Return the text called `name`. Such a column is preferred, and removed from `extra`."""
    value = extra.pop(name, None)
    if value is None:
        value = next((x for key, x in info.items() if key.lower() == name), None)
    return None if value is None else str(value)


def _corrected_energy(record: Record) -> float | None:
    """Return the column energy_corrected in eV, or None if there is no value."""
    key = "energy_corrected"
    if (value := record.columns.get(key)) is None:
        return None
    energy = reals_or_none(value)
    if energy is None or energy.size != 1 or not np.isfinite(energy).all():
        raise DataError(f"{record.place}: {key} must be one finite number. Correct it.")
    if key in record.doubts:
        raise DataError(f"{record.place}: {record.doubts[key]}")
    return energy.item() * record.factors.get(key, 1.0)


def some_of(names: Sequence[object], count: int, total: int) -> str:
    """Return a phrase like `2 of 30 structures (4, 7)`, which shows the first of the `names`."""
    shown = ", ".join(map(str, names[:MOST_NAMED])) + ", …" * (count > MOST_NAMED)
    return f"{count:,} of {total:,} structures ({shown})"


def warn_about_convergence(source: str, notes: Notes) -> None:
    """Warn about the structures whose calculation did not converge, according to the file."""
    if count := notes["unconverged", ""]:
        indices = sorted(int(index) for what, index in notes if what == "unconverged at")
        _log.warning(
            "%s: %s are unconverged: the electronic loop stopped early, as at VASP's NELM. Their "
            "labels may be wrong; leave them out, or compute them again with more iterations.",
            *(source, some_of(indices, count, notes["all", ""])),
        )


def report_labels(source: str, options: ReadOptions, notes: Notes) -> None:
    """Log which keys and units were used in a file, after its last structure has been read.

    It also refuses a key that the user has named and no structure has, and warns about doubtful
    choices.
    """

    def counts(what: str) -> dict[str, int]:
        return {key: count for (kind, key), count in notes.items() if kind == what}

    total = notes["all", ""]
    if not total:
        raise DataError(f"{source} holds no structures.")
    for kind, key in options.keys.items():
        if not notes["named", kind]:
            raise DataError(
                f"{source}: no structure has {key!r}, which {options.setting(f'{kind}_key')} "
                f"names. {suggest(key, sorted(counts('key')))}"
            )
    parts = []
    for label in ("energy", "corrected energy", "forces", "stress"):
        keys = ", ".join(f"{key!r} ({count:,})" for key, count in counts(label).items())
        if keys or label != "corrected energy":
            parts.append(f"{label} from {keys}" if keys else f"no {label}")
        if len({what.method for key in counts(label) if (what := meaning(key))}) > 1:
            _log.warning("%s: the %s has several sources: %s. Do they match?", source, label, keys)
    sources = {key: meaning(key) for x in ("energy", "forces", "stress") for key in counts(x)}
    predicted = [key for key, what in sources.items() if what and what.method == "predicted"]
    if 0 < len(predicted) < len(sources):  # grace_predict adds a stress where the labels had none
        message = "%s: the labels include a model's predictions, %s. Remove those, unless meant."
        _log.warning(message, source, ", ".join(map(repr, predicted)))
    if keys := ", ".join(f"{key!r} ({n:,})" for key, n in sorted(counts("weights").items())):
        parts.append(f"weights from {keys}")
    if count := notes["frozen", ""]:
        parts.append(f"the zero forces of {count:,} frozen atoms are left out")
    if converted := sorted(counts("unit")):
        parts.append(f"converted to eV and Å: {', '.join(converted)}")
    _log.info("%s: %s structures; %s.", source, f"{total:,}", "; ".join(parts))
    for kind in KINDS:
        is_used = notes["kind", kind] or (kind == "energy" and counts("corrected energy"))
        if kind in options.units and not is_used:
            key = options.setting(f"{kind}_units").strip("`")
            _log.warning("%s has no effect on %s, which has no %s.", key, source, kind)
    warn_about_convergence(source, notes)
    for key in counts("ignored"):
        _log.warning(
            "%s: %r is not taken for the energy. If it is, %s.",
            *(source, key, options.how_to_set({"energy_key": key})),
        )
    for key, count in counts("no volume").items():
        _log.info("%s: %r is left out for %d structures without a cell.", source, key, count)
