"""Telling a structure's labels from its other values."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.frame import STRESS_UNITS, ReadOptions, volume_of
from tensorpotential.data.label_keys import meaning
from tensorpotential.data.record import Record, to_reals
from tensorpotential.errors import DataError
from tensorpotential.limits import MAX_LABEL

KINDS = ("energy", "forces", "stress", "virial")
# Two values that differ by more are never the same one rounded. In eV and Å.
_COARSEST_DIGIT = {"energy": 1e-3, "forces": 1e-4, "stress": 1e-5, "virial": 1e-3}
_NEP_NO_VIRIAL = -1e6


class Candidate(NamedTuple):
    key: str
    kind: str
    written: np.ndarray
    factor: float

    @property
    def value(self) -> np.ndarray:
        return self.written * self.factor

    @property
    def rounding(self) -> float:
        """The unit of the last digit that was printed."""
        last = _COARSEST_DIGIT[self.kind] / (abs(self.factor) if self.kind == "stress" else 1)
        while (
            last > 1e-13 and np.abs(self.written / last - np.rint(self.written / last)).max() > 1e-3
        ):
            last /= 10
        return last * abs(self.factor)


class Labels(NamedTuple):
    chosen: dict[str, Candidate]  # by label; a virial is a stress
    spent: set[str]  # their keys, and those of their duplicates


def find_labels(record: Record, options: ReadOptions, notes: Counter[tuple[str, str]]) -> Labels:
    """`notes` counts (label, key) for what was used, and ("ignored", key) for what was not."""
    values = {**record.values, **record.arrays, **record.columns}
    labels, conflicts = Labels({}, set()), []
    for label, kinds in (("energy", KINDS[:1]), ("forces", KINDS[1:2]), ("stress", KINDS[2:])):
        found = _candidates(record, values, kinds, options, notes)
        if label == "energy" and len(found) > 1:
            found = _rival_energies(found, values, notes)
        if not found:
            continue
        if not all(_agree(found[0], other) for other in found[1:]):
            conflicts.append(found)
        best = found[0] if len(found) == 1 else min(found, key=_rank)
        labels.chosen[label] = best
        labels.spent.update(candidate.key for candidate in found)
        notes[label, best.key] += 1
    if conflicts:
        raise _conflict(conflicts, record.place, options)
    return labels


def _rank(candidate: Candidate) -> tuple[bool, float, int]:
    return candidate.kind == "virial", candidate.rounding, len(candidate.key)


def _candidates(
    record: Record,
    values: dict[str, Any],
    kinds: tuple[str, ...],
    options: ReadOptions,
    notes: Counter[tuple[str, str]],
) -> list[Candidate]:
    named = {kind: key for kind in kinds if (key := getattr(options, f"{kind}_key"))}
    keys: list[tuple[str, str, bool]] = []  # with the kind, and whether it must be of that kind
    if named:
        for kind, name in named.items():
            matches = [name] if name in values else [x for x in values if x.lower() == name.lower()]
            keys += [(key, kind, True) for key in matches]
            notes["named", kind] += bool(matches)
    elif kinds[0] in record.columns:
        keys = [(kinds[0], kinds[0], True)]
    else:
        for key in values:
            if (what := meaning(key)) and what.label in kinds:
                is_total = what.label == "forces" or key not in record.arrays
                if is_total:
                    keys.append((key, what.label, what.is_usual))
    found = []
    for key, kind, is_strict in keys:
        written = _numbers(values[key], key, kind, record, is_strict)
        factor = record.factors.get(key, 1.0)
        if written is not None and kind in ("stress", "virial"):
            if (volume := volume_of(record.structure.cell)) < 1e-9:
                notes["no volume", key] += 1
                continue
            factor *= -1 / volume if kind == "virial" else STRESS_UNITS[options.stress_units]
        if written is not None:
            found.append(Candidate(key, kind, written, factor))
    return found


def _numbers(value: Any, key: str, kind: str, record: Record, is_strict: bool) -> np.ndarray | None:
    if value is None or (isinstance(value, str) and value.strip() in ("", "None")):
        return None
    count = len(record.structure.numbers)
    shapes: list[tuple[int, ...]] = [(6,), (9,), (3, 3), (1, 6), (1, 9), (1, 3, 3)]
    expected = "6 or 9 numbers"
    if kind == "energy":
        shapes, expected = [(), (1,), (1, 1)], "one number"
    elif kind == "forces":
        shapes, expected = [(count, 3), (3 * count,)], f"3 numbers for each of {count} atoms"
    try:
        array = None if isinstance(value, bool) else to_reals(value)
    except (TypeError, ValueError, OverflowError):
        array = None
    if array is not None and array.size == 0:
        return None
    if array is None or array.shape not in shapes:
        if not is_strict or isinstance(value, bool):  # stress=T is a setting
            return None
        found = repr(value)[:40] if array is None else f"{array.size} in the shape {array.shape}"
        raise DataError(f"{record.place}: {key} must be {expected}, but is {found}. Correct it.")
    is_tensor = kind in ("stress", "virial")
    if not np.abs(array).max() < MAX_LABEL:
        if is_tensor and np.isnan(array).all():
            return None
        raise DataError(
            f"{record.place}: {key} holds NaN, or a number beyond {MAX_LABEL:g}. "
            "Correct or remove this structure."
        )
    if not is_tensor:
        return array.reshape(shapes[0])
    array = array.ravel()
    if kind == "virial" and array[0] == _NEP_NO_VIRIAL:
        return None
    return array if array.size == 6 else (array[[0, 4, 8, 5, 2, 1]] + array[[0, 4, 8, 7, 6, 3]]) / 2


def _rival_energies(
    found: list[Candidate], values: dict[str, Any], notes: Counter[tuple[str, str]]
) -> list[Candidate]:
    """Without those that a free energy wins over, and those that are plainly something else."""
    keys = {x.key: what for x in found if (what := meaning(x.key))}
    if len(keys) < len(found):
        return found
    free = {what.method for what in keys.values() if what.is_free}
    beaten = [x for x in found if not keys[x.key].is_free and keys[x.key].method in free]
    found = [x for x in found if keys[x.key].is_free or not any(_agree(x, y) for y in beaten)]
    usual = [float(x.value) for x in found if keys[x.key].is_usual]
    with_forces = {what.method for x in values if (what := meaning(x)) and what.label == "forces"}
    rivals = []
    for x in found:
        is_near = any(abs(x.value - energy) <= 0.25 * abs(energy) for energy in usual)
        if is_near or not usual or keys[x.key].method in with_forces:
            rivals.append(x)
        else:
            notes["ignored", x.key] += 1
    return rivals


def _agree(a: Candidate, b: Candidate) -> bool:
    gap = np.abs(a.value - b.value).max()
    # The volume that turns a virial into a stress is rounded too.
    noise = np.abs(a.value).max() * {"energy": 1e-10, "forces": 2e-7}.get(a.kind, 1e-5)
    return bool(gap <= noise or gap <= noise + 0.51 * (a.rounding + b.rounding))


def _conflict(conflicts: list[list[Candidate]], place: str, options: ReadOptions) -> DataError:
    sentences, settings = [], {}
    for found in conflicts:
        at = np.ptp([x.value.ravel() for x in found], axis=0).argmax()
        shown = ", ".join(f"{x.key} ({x.value.ravel()[at]:.10g})" for x in found)
        label = "stress" if found[0].kind == "virial" else found[0].kind
        sentences.append(f"the candidates for the {label} differ: {shown}")
        for x in found:
            settings[f"{x.kind}_key"] = "KEY"
    either = (
        " Of a stress and a virial, name one."
        if {"stress_key", "virial_key"} <= {*settings}
        else ""
    )
    return DataError(
        f"{place}: {'; '.join(sentences)}. To say which to fit, "
        f"{options.how_to_set(settings)}.{either}"
    )
