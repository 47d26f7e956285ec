"""Making frames of the records of one file, and telling the user how."""

import logging
from collections import Counter
from typing import Any

import numpy as np

from tensorpotential.data.frame import STRESS_UNITS, Frame, ReadOptions
from tensorpotential.data.label_keys import meaning
from tensorpotential.data.labels import KINDS, find_labels
from tensorpotential.data.record import Record, atomic_numbers, to_reals
from tensorpotential.errors import DataError, suggest

GROUP = "group__"
_log = logging.getLogger(__name__)

# How many structures have what: ("energy", "REF_energy"), ("key", "config_type"), ("all", "") …
Notes = Counter[tuple[str, str]]


def check_options(options: ReadOptions) -> None:
    if options.stress_units not in STRESS_UNITS:
        raise DataError(
            f"{options.setting('stress_units')} cannot be {options.stress_units!r}. "
            f"Choose from: {', '.join(STRESS_UNITS)}."
        )
    atomic_numbers(options.type_map or (), options.setting("type_map"))


def make_frame(record: Record, source: str, options: ReadOptions, notes: Notes) -> Frame:
    chosen, spent = find_labels(record, options, notes)
    notes["all", ""] += 1
    if options.energy_key or options.forces_key or options.stress_key or options.virial_key:
        notes.update(("key", key) for key in {*record.values, *record.arrays, *record.columns})
    label = {name: candidate.value for name, candidate in chosen.items()}
    extra = {
        key: x for key, x in record.columns.items() if key not in spent and key not in KINDS[:3]
    }
    info = {key: x for key, x in record.values.items() if key not in spent}
    corrected = _number(extra, "energy_corrected", record)
    if options.energy_key:  # or else a fit would pass over the key that the user chose
        corrected = None
    elif corrected is not None:
        notes["corrected energy", "energy_corrected"] += 1
    groups = {key: extra.pop(key) for key in list(extra) if key.startswith(GROUP)}
    name, config_type = _text("name", extra, info), _text("config_type", extra, info)
    return Frame(
        record.structure,
        source,
        record.index,
        energy=float(label["energy"]) if "energy" in label else None,
        forces=label.get("forces"),
        stress=label.get("stress"),
        corrected_energy=corrected,
        energy_weight=_number(extra, "energy_weight", record),
        force_weight=_array(extra, "force_weight", record, len(record.structure.numbers)),
        virial_weight=_number(extra, "virial_weight", record),
        name=name,
        config_type=config_type,
        groups=tuple(key[len(GROUP) :] for key, x in groups.items() if _is_true(x, key, record)),
        extra=extra,
        info=info,
        arrays={key: x for key, x in record.arrays.items() if key not in spent},
    )


def _is_true(value: Any, key: str, record: Record) -> bool:
    try:
        return value is not None and bool(to_reals(value).any())
    except (TypeError, ValueError, OverflowError):  # the text "False" would count as true
        raise DataError(f"{record.place}: {key} must be True or False. Correct it.") from None


def _text(name: str, extra: dict[str, Any], info: dict[str, Any]) -> str | None:
    value = extra.pop(name, None)
    if value is None:
        value = next((x for key, x in info.items() if key.lower() == name), None)
    return None if value is None else str(value)


def _number(extra: dict[str, Any], key: str, record: Record) -> float | None:
    array = _array(extra, key, record, 1)
    return None if array is None else float(array[0])


def _array(extra: dict[str, Any], key: str, record: Record, size: int) -> np.ndarray | None:
    """One number stands for all of them."""
    if (value := extra.pop(key, None)) is None:
        return None
    try:
        array = to_reals(value).ravel()
    except (TypeError, ValueError, OverflowError):
        array = np.array([np.nan])
    if array.size > 1 and (array == array[0]).all() and key == "virial_weight":
        array = array[:1]
    is_weight = key.endswith("_weight")
    if (
        array.size not in (1, size)
        or not np.isfinite(array).all()
        or (is_weight and array.min() < 0)
    ):
        expected = "one finite number" + (" for each atom" if size > 1 else "")
        sign = ", and not negative" if is_weight else ""
        raise DataError(f"{record.place}: {key} must be {expected}{sign}. Correct it.")
    return np.resize(array, size)


def conclude(source: str, options: ReadOptions, notes: Notes) -> None:
    """After the last structure of a file."""

    def counts(what: str) -> dict[str, int]:
        return {key: count for (kind, key), count in notes.items() if kind == what}

    total = notes["all", ""]
    if not total:
        raise DataError(f"{source} holds no structures.")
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
    if counts("stress") and options.stress_units != "eV/A3":
        parts.append(f"stresses converted from {options.stress_units}")
    _log.info("%s: %s structures; %s.", source, f"{total:,}", "; ".join(parts))
    for key in counts("ignored"):
        _log.warning(
            "%s: %r is not taken for the energy. If it is, %s.",
            *(source, key, options.how_to_set({"energy_key": key})),
        )
    for key, count in counts("no volume").items():
        _log.info("%s: %r is left out for %d structures without a cell.", source, key, count)


def check_named_keys(source: str, options: ReadOptions, notes: Notes) -> None:
    for kind in KINDS:
        if (key := getattr(options, f"{kind}_key")) and not notes["named", kind]:
            known = sorted(name for what, name in notes if what == "key")
            raise DataError(
                f"{source}: no structure has {key!r}, which {options.setting(f'{kind}_key')} "
                f"names. {suggest(key, known)}"
            )
