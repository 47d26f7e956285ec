"""Finds the weights and masks that a file gives to its labels.

A weight multiplies the term of a label in the loss. A weight of 0 marks a placeholder, which is
neither fitted nor counted in any error.
"""

from typing import Any, NamedTuple

import numpy as np

from tensorpotential.data.frame import KINDS
from tensorpotential.data.record import Record, reals_or_none
from tensorpotential.errors import DataError

# The columns of upstream GRACE's DataFrames. They are final: no other key is multiplied in.
_COLUMNS = {"energy": "energy_weight", "forces": "force_weight"}
_COLUMNS |= dict.fromkeys(("stress", "virial"), "virial_weight")
# The labels that each key weights. MACE writes config_…, pacemaker w_…, and NEP writes weight and
# energy_weight.
_WEIGHED: dict[str, tuple[str, ...]] = {"weight": ("all",), "config_weight": ("all",)}
_KINDS = {"force": "forces", "virials": "virial"} | {kind: kind for kind in KINDS}
for _form in ("{}_weight", "config_{}_weight", "w_{}"):
    _WEIGHED |= {_form.format(name): (kind,) for name, kind in _KINDS.items()}
_WEIGHED["virial_weight"] = ("stress", "virial")
# Columns that mark frozen atoms, and the value that they have for those.
_MARKS = {"move_mask": False, "selective_dynamics": False}
_MARKS |= dict.fromkeys(("fixed", "frozen", "fixed_mask", "fix_atoms"), True)


class Weights(NamedTuple):
    """The weights of one structure."""

    by_kind: dict[str, np.ndarray]  # one number, or for the forces one for each atom
    keys: set[str]  # the keys that they came from
    for_all: np.ndarray | None = None  # for the labels that have no weight of their own

    def of(self, kind: str, alternative: str | None = None) -> np.ndarray | None:
        """Return the weight of this kind of label, or else that of the alternative, or None."""
        return self.by_kind.get(kind, self.by_kind.get(alternative or kind, self.for_all))


def find_weights(record: Record) -> Weights:
    """Read the weights from the keys of MACE, NEP, pacemaker and upstream GRACE."""
    values = record.all_values()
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
    """Whether a key that looks like a weight really holds one."""
    if key.lower() != "weight" or value is None:
        return value is not None and not key.startswith("W_")  # W_energy is about tungsten
    numbers = reals_or_none(value)  # a bare `weight` may also be a text, or the atoms' masses
    return numbers is not None and numbers.ndim == 0


def _checked(value: Any, key: str, kind: str, record: Record) -> np.ndarray:
    """Return a weight as an array, or raise DataError if it is not a valid weight."""
    size = record.atom_count if kind == "forces" else 1
    numbers = reals_or_none(value)
    array = np.array([np.nan]) if numbers is None else numbers.ravel()
    if array.size > 1 and kind in ("stress", "virial") and (array == array[0]).all():
        array = array[:1]
    if array.size not in (1, size) or not np.isfinite(array).all() or array.min() < 0:
        expected = "one finite number" + (" for each atom" if size > 1 else "")
        raise DataError(f"{record.place}: {key} must be {expected}, and not negative. Correct it.")
    return array


def zeroed_atoms(record: Record, forces: np.ndarray) -> np.ndarray:
    """Return which atoms are frozen and have a force of exactly 0 along their frozen axes.

    ASE's `get_forces()` puts such zeros in place of the true forces. A frozen atom with any other
    force keeps it as a label.
    """
    frozen = sum(record.constraints.values(), np.zeros(forces.shape, bool))  # + is `or` for bools
    for key, marks in record.all_values().items():
        if key.lower() in _MARKS and isinstance(marks, np.ndarray) and marks.dtype.kind in "biuf":
            if marks.shape in ((len(forces),), (len(forces), 1), forces.shape):
                frozen |= marks.reshape(len(forces), -1).astype(bool) == _MARKS[key.lower()]
    return frozen.any(axis=1) & ~(frozen & (forces != 0)).any(axis=1)
