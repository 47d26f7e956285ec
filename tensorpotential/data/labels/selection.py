"""Picks the energy, the forces and the stress from all the values of a structure.

Files often hold a label under several keys. Values that agree are one label. If they differ, the
user must choose, because a guess could fit the predictions of another model instead of DFT.
"""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tensorpotential._support.limits import MAX_LABEL
from tensorpotential.data.frame import KINDS, ReadOptions, volume_of
from tensorpotential.data.io.extxyz import parse_numbers
from tensorpotential.data.labels.keys import meaning
from tensorpotential.data.labels.weights import Weights
from tensorpotential.data.record import Record, reals_or_none
from tensorpotential.errors import DataError

# We assume that no program rounds a label more coarsely than this, in eV and Å.
_COARSEST_DIGIT = {"energy": 1e-3, "forces": 1e-4, "stress": 1e-5, "virial": 1e-3}
_NEP_NO_VIRIAL = -1e6  # what NEP files hold for a missing virial


class Candidate(NamedTuple):
    """A value that may be a label."""

    key: str
    kind: str
    written: np.ndarray  # the numbers in the file
    factor: float  # converts them to an energy, forces or a stress in eV and Å

    @property
    def value(self) -> np.ndarray:
        """The label in eV and Å."""
        return self.written * self.factor

    @property
    def rounding(self) -> float:
        """The size of the last digit that was printed, in eV and Å."""
        last = _COARSEST_DIGIT[self.kind] / (1 if self.kind == "virial" else abs(self.factor))
        last = 10.0 ** math.floor(math.log10(last) + 1e-9)
        while (
            last > 1e-13 and np.abs(self.written / last - np.rint(self.written / last)).max() > 1e-3
        ):
            last /= 10
        return last * abs(self.factor)


class Labels(NamedTuple):
    """The labels of one structure."""

    chosen: dict[str, Candidate]  # by label; a virial counts as the stress
    weights: dict[str, np.ndarray]  # by label, where the file gives any
    used: set[str]  # the keys of the labels, and of other values that repeat them


def find_labels(
    record: Record, weights: Weights, options: ReadOptions, notes: Counter[tuple[str, str]]
) -> Labels:
    """Choose the energy, the forces and the stress among the values of a record.

    `notes` counts (label, key) for what was used, and ("ignored", key) for what was not.
    """
    values = record.all_values()
    labels, conflicts = Labels({}, {}, set()), []
    for label, kinds in (("energy", KINDS[:1]), ("forces", KINDS[1:2]), ("stress", KINDS[2:])):
        keys = _possible_keys(record, values, kinds, options, notes)
        # A weight of the stress also holds for a virial, unless the structure has both.
        absent = next((x for x in kinds if all(kind != x for _, kind, _ in keys)), None)
        weight = {kind: weights.of(kind, absent) for kind in kinds}
        masked = [kind for kind, x in weight.items() if x is not None and not x.any()]
        found = []
        for key, kind, is_strict in keys:
            try:
                found += _candidate(record, values[key], key, kind, is_strict, notes)
            except DataError:
                if kind not in masked:  # a placeholder may be anything, even NaN
                    raise
                labels.used.add(key)
        labels.used.update(x.key for x in found if x.kind in masked)
        found = [x for x in found if x.kind not in masked] or sorted(found, key=_rank)[:1]
        if label == "energy" and (len(found) > 1 or "energy_corrected" in record.columns):
            found = found if "energy" in options.keys else _competing_energies(found, values, notes)
        if found:
            if not all(_agree(found[0], other) for other in found[1:]):
                conflicts.append(found)
            best = found[0] if len(found) == 1 else min(found, key=_rank)
            labels.chosen[label] = best
            labels.used.update(candidate.key for candidate in found)
            notes[label, best.key] += 1
            notes.update(("kind", x) for x in {candidate.kind for candidate in found})
        if (own := weight[best.kind if found else label]) is not None:
            labels.weights[label] = own
    if conflicts:
        raise _conflict(conflicts, record.place, options)
    return labels


def _rank(candidate: Candidate) -> tuple[bool, float, int]:
    """Order candidates that agree: a stress before a virial, then more digits, then a short key."""
    return candidate.kind == "virial", candidate.rounding, len(candidate.key)


def _possible_keys(
    record: Record,
    values: dict[str, Any],
    kinds: tuple[str, ...],
    options: ReadOptions,
    notes: Counter[tuple[str, str]],
) -> list[tuple[str, str, bool]]:
    """Return the keys that may hold one of these kinds of label.

    Each comes with its kind, and with whether a value of the wrong shape is an error.
    """
    keys: list[tuple[str, str, bool]] = []
    if named := {kind: options.keys[kind] for kind in kinds if kind in options.keys}:
        for kind, name in named.items():
            matches = [name] if name in values else [x for x in values if x.lower() == name.lower()]
            keys += [(key, kind, True) for key in matches]
            notes["named", kind] += bool(matches)
        return keys
    if kinds[0] in record.columns:
        return [(kinds[0], kinds[0], True)]
    gradients = []
    for key in values:
        if (what := meaning(key)) and what.label in kinds:
            if what.is_gradient:
                gradients += [(key, what.label, False)] * what.is_usual
            elif what.label == "forces" or key not in record.arrays:
                keys.append((key, what.label, what.is_usual))
    return keys or gradients


def _candidate(
    record: Record,
    value: Any,
    key: str,
    kind: str,
    is_strict: bool,
    notes: Counter[tuple[str, str]],
) -> list[Candidate]:
    """Return a list with the candidate for this value, or an empty list if it is not a label."""
    if (written := _numbers(value, key, kind, record, is_strict)) is None:
        return []
    factor = record.factors.get(key, 1.0)
    if kind in ("stress", "virial"):
        if (volume := volume_of(record.structure.cell)) < 1e-9:
            notes["no volume", key] += 1
            return []
        factor *= -1 / volume if kind == "virial" else 1
    elif kind == "forces" and (what := meaning(key)) and what.is_gradient:
        factor = -abs(factor)
    if key in record.doubts and written.any():
        raise DataError(f"{record.place}: {record.doubts[key]}")
    return [Candidate(key, kind, written, factor)]


def _numbers(value: Any, key: str, kind: str, record: Record, is_strict: bool) -> np.ndarray | None:
    """Return the numbers of a label, or None if there is no label. A tensor is in Voigt order."""
    if value is None or (isinstance(value, str) and value.strip() in ("", "None")):
        return None
    value = parse_numbers(value) if isinstance(value, str) else value
    count = record.atom_count
    shapes: list[tuple[int, ...]] = [(6,), (9,), (3, 3), (1, 6), (1, 9), (1, 3, 3)]
    expected = "6 or 9 numbers"
    if kind == "energy":
        shapes, expected = [(), (1,), (1, 1)], "one number"
    elif kind == "forces":
        shapes, expected = [(count, 3), (3 * count,)], f"3 numbers for each of {count} atoms"
    array = None if isinstance(value, bool) else reals_or_none(value)
    if array is not None and array.size == 0:
        return None
    if array is None or array.shape not in shapes:
        if not is_strict or isinstance(value, bool):  # stress=T is a setting of the DFT run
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


def _competing_energies(
    found: list[Candidate], values: dict[str, Any], notes: Counter[tuple[str, str]]
) -> list[Candidate]:
    """Drop the energies that cannot be the label, and return the others.

    A free energy replaces the plain energy of the same method. An energy with an unknown tag is
    another quantity if it is far from the usual energy and has no forces with the same tag.
    """
    keys = {x.key: what for x in found if (what := meaning(x.key))}
    if len(keys) < len(found):
        return found
    free = {what.method for what in keys.values() if what.is_free}
    beaten = [x for x in found if not keys[x.key].is_free and keys[x.key].method in free]
    found = [x for x in found if keys[x.key].is_free or not any(_agree(x, y) for y in beaten)]
    usual = [float(x.value) for x in found if keys[x.key].is_usual]
    with_forces = {what.method for x in values if (what := meaning(x)) and what.label == "forces"}
    competing = []
    for x in found:
        is_near = any(abs(x.value - energy) <= 0.25 * abs(energy) for energy in usual)
        is_alone = not usual and values.get("energy_corrected") is None
        if is_near or is_alone or keys[x.key].method in with_forces:
            competing.append(x)
        else:
            notes["ignored", x.key] += 1
    return competing


def _agree(a: Candidate, b: Candidate) -> bool:
    """Whether two candidates are the same numbers, to the digits that were printed."""
    gap = np.abs(a.value - b.value).max()
    # The volume that turns a virial into a stress is rounded too.
    noise = np.abs(a.value).max() * {"energy": 1e-10, "forces": 2e-7}.get(a.kind, 1e-5)
    if abs(a.factor) != abs(b.factor):  # programs differ in the last digits of a hartree
        noise = max(noise, 1e-6 * np.abs(a.value).max())
    return bool(gap <= noise or gap <= noise + 0.51 * (a.rounding + b.rounding))


def _conflict(conflicts: list[list[Candidate]], place: str, options: ReadOptions) -> DataError:
    """Return the error that shows the differing candidates, and how to choose among them."""
    sentences, settings = [], {}
    for found in conflicts:
        at = np.ptp([x.value.ravel() for x in found], axis=0).argmax()
        shown = ", ".join(f"{x.key} ({x.value.ravel()[at]:.10g})" for x in found)
        label = "stress" if found[0].kind == "virial" else found[0].kind
        sentences.append(f"the candidates for the {label} differ: {shown}")
        for x in found:
            settings[f"{x.kind}_key"] = "KEY"
    cure = options.how_to_set(settings)
    message = f"{place}: {'; '.join(sentences)}. To say which to fit, {cure}."
    if "stress_key" in settings and "virial_key" in settings:
        message += " Name either the stress or the virial, not both."
    return DataError(message)
