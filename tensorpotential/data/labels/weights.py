"""The weights and masks that a file gives its labels.

A weight multiplies the penalty for a label's error in the loss. A weight of 0 marks a placeholder:
that label is neither fitted nor counted in any error.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.record import Record, to_reals
from tensorpotential.errors import DataError

# The columns of upstream GRACE's DataFrames. They are final: no other key is multiplied in.
_COLUMNS = {"energy": "energy_weight", "forces": "force_weight"}
_COLUMNS |= dict.fromkeys(("stress", "virial"), "virial_weight")
# What each key weighs. MACE writes config_…, pacemaker w_…, and NEP weight and energy_weight.
_WEIGHED: dict[str, tuple[str, ...]] = {"weight": ("all",), "config_weight": ("all",)}
_WEIGHED |= {
    form.format(name): (kind,)
    for kind, names in (
        ("energy", "energy"),
        ("forces", "force forces"),
        ("stress", "stress"),
        ("virial", "virial virials"),
    )
    for name in names.split()
    for form in ("{}_weight", "config_{}_weight", "w_{}")
}
_WEIGHED["virial_weight"] = ("stress", "virial")
# Columns that mark frozen atoms, and the value that they have for those.
_MARKS = {"move_mask": False, "selective_dynamics": False}
_MARKS |= dict.fromkeys(("fixed", "frozen", "fixed_mask", "fix_atoms"), True)


class Weights(NamedTuple):
    """The weights of one structure."""

    by_kind: dict[str, np.ndarray]  # one number, or for the forces one for each atom
    keys: set[str]  # from which they came
    for_all: np.ndarray | None = None

    def of(self, kind: str, alternative: str | None = None) -> np.ndarray | None:
        """The weight of this kind of label, or else of the alternative; None if there is none."""
        return self.by_kind.get(kind, self.by_kind.get(alternative or kind, self.for_all))


def find_weights(record: Record) -> Weights:
    """Reads the weights from the keys of MACE, NEP, pacemaker and upstream GRACE."""
    values = {**record.values, **record.arrays, **record.columns}
    found: dict[str, tuple[str, np.ndarray]] = {}
    keys = {key for key, x in values.items() if key.lower() in _WEIGHED and _is_weight(key, x)}
    for key in sorted(keys):
        for kind in _WEIGHED[key.lower()]:
            if key == _COLUMNS.get(kind) or record.columns.get(_COLUMNS.get(kind, "")) is None:
                weight = _checked(values[key], key, kind, record)
                other, before = found.setdefault(kind, (key, weight))
                if not np.allclose(before, weight, rtol=1e-6, atol=0):
                    raise DataError(
                        f"{record.place}: {other} and {key} give the same label different "
                        "weights. Remove one of the two."
                    )
    for_all = found.pop("all", ("", None))[1]
    by_kind = {}
    for kind, (key, weight) in found.items():
        is_final = key in record.columns and key == _COLUMNS[kind]
        by_kind[kind] = weight if is_final or for_all is None else weight * for_all
    return Weights(by_kind, keys, for_all)


def _is_weight(key: str, value: Any) -> bool:
    if key.lower() != "weight" or value is None:
        return value is not None and not key.startswith("W_")  # W_energy is about tungsten
    try:  # so plain a name may also be that of a text, or of the atoms' masses
        return to_reals(value).ndim == 0
    except (TypeError, ValueError, OverflowError):
        return False


def _checked(value: Any, key: str, kind: str, record: Record) -> np.ndarray:
    size = len(record.structure.numbers) if kind == "forces" else 1
    try:
        array = to_reals(value).ravel()
    except (TypeError, ValueError, OverflowError):
        array = np.array([np.nan])
    if array.size > 1 and kind in ("stress", "virial") and (array == array[0]).all():
        array = array[:1]
    if array.size not in (1, size) or not np.isfinite(array).all() or array.min() < 0:
        expected = "one finite number" + (" for each atom" if size > 1 else "")
        raise DataError(f"{record.place}: {key} must be {expected}, and not negative. Correct it.")
    return array


def zeroed_atoms(record: Record, forces: np.ndarray) -> np.ndarray:
    """Which atoms are frozen and have a force of exactly 0 along their frozen axes.

    ASE's `get_forces()` puts such zeros in place of the true forces. A frozen atom with any other
    force keeps it as a label.
    """
    frozen = np.zeros(forces.shape, bool) if record.frozen is None else record.frozen.copy()
    for key, marks in {**record.values, **record.arrays, **record.columns}.items():
        if key.lower() in _MARKS and isinstance(marks, np.ndarray) and marks.dtype.kind in "biuf":
            if marks.shape in ((len(forces),), (len(forces), 1), forces.shape):
                frozen |= marks.reshape(len(forces), -1).astype(bool) == _MARKS[key.lower()]
    return frozen.any(axis=1) & ~(frozen & (forces != 0)).any(axis=1)
