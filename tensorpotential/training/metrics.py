"""The errors that a fit reports: their sums, the rows of the metrics files, and the log's lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorpotential.data.frame import GPA
from tensorpotential.program.arrays import NumpyArrays
from tensorpotential.training.input.settings import TERMS
from tensorpotential.training.loss import Labels, Loss, Outputs, joined_labels, residuals

Row = dict[str, Any]  # the errors on one set, under the keys of the metrics files

# Each reported quantity, and the terms of the loss of which it needs one in order to be reported.
# depa is the energy per atom, de the total energy, and f_comp a component of a force.
_QUANTITIES = {
    "depa": {"energy"},
    "de": {"energy"},
    "f_comp": {"forces"},
    "virial": {"stress", "virial"},
    "stress": {"stress", "virial"},
}
_SCALARS = (*TERMS, "l2_reg", "batches", "atoms")
_SUMS_OF_GROUP = 3 * (len(_QUANTITIES) + 1)


@dataclass(frozen=True)
class Tally:
    """Running sums of losses and errors.

    They are one vector, so that the tallies of several batches or workers can simply be added.
    """

    groups: tuple[str, ...]
    sums: np.ndarray

    @classmethod
    def empty(cls, groups: Sequence[str]) -> "Tally":
        return cls(tuple(groups), np.zeros(len(_SCALARS) + _SUMS_OF_GROUP * (1 + len(groups))))

    def __getitem__(self, scalar: str) -> float:
        return float(self.sums[_SCALARS.index(scalar)])

    @property
    def _errors(self) -> np.ndarray:
        """The sums as [all or one group, quantity, count or Σ|x| or Σx²].

        After the quantities comes one more entry, for the number of atoms in a structure.
        """
        return self.sums[len(_SCALARS) :].reshape(-1, len(_QUANTITIES) + 1, 3)

    @property
    def loss_sum(self) -> float:
        return sum(self[name] for name in (*TERMS, "l2_reg"))

    def count(self, **scalars: float) -> None:
        """Add to the terms of the loss, or to the number of batches or atoms."""
        for name, value in scalars.items():
            self.sums[_SCALARS.index(name)] += value

    def add(
        self, loss: Loss, batch: Sequence[Labels], outputs: Outputs, groups: Sequence[Sequence[str]]
    ) -> None:
        """Add the errors of a batch. `groups` lists the groups of each of its structures."""
        labels = joined_labels(batch)
        atoms = [len(x["forces"]) for x in batch]
        with np.errstate(all="ignore"):  # the caller notices a loss that is not finite
            self.count(atoms=sum(atoms), **loss.terms(NumpyArrays(), labels, loss.deltas, outputs))
            x, has_stress = residuals(labels, outputs), labels["volume"] > 0
            errors = [
                (x["energy"], labels["has_energy"] > 0),
                (x["energy"] / labels["per_atom"][:, None], labels["has_energy"] > 0),
                (x["forces"], labels["has_forces"] > 0),
                (x["virial"], has_stress),
                (x["stress"], has_stress),
                (np.array(atoms), np.ones(len(atoms), bool)),
            ]
            for sums, group in zip(self._errors, [None, *self.groups], strict=True):
                member = np.array([group is None or group in own for own in groups])
                for k, (values, is_known) in enumerate(errors):
                    chosen = member if len(values) == len(member) else member.repeat(atoms)
                    sizes = np.abs(values[is_known & chosen])
                    sums[k] += sizes.size, sizes.sum(), (sizes**2).sum()

    def row(self, name: str, loss: Loss, batch_size: float, seconds: float) -> Row:
        """The means, as a row of a metrics file. `name` is train or test."""
        batches, terms = max(self["batches"], 1), loss.settings.terms
        row: Row = {f"total_loss/{name}": self.loss_sum / batches}
        for term in terms:
            row[f"loss_component/{term}/{name}"] = self[term] * loss.divisor / batches / batch_size
        row |= _means(self._errors[0], terms)
        row[f"total_time/{name}/per_atom"] = seconds / max(self["atoms"], 1)
        for group, errors in zip(self.groups, self._errors[1:], strict=True):
            if errors[-1, 0]:
                sizes = {"num_struct": int(errors[-1, 0]), "num_atoms": int(errors[-1, 1])}
                row.setdefault("per_group_metrics", {})[group] = _means(errors, terms) | sizes
        return row


def _means(errors: np.ndarray, terms: Mapping[str, object]) -> Row:
    row = {}
    for (quantity, shown_with), (count, sizes, squares) in zip(
        _QUANTITIES.items(), errors[:-1], strict=True
    ):
        if count and not shown_with.isdisjoint(terms):
            row[f"mae/{quantity}"] = float(sizes / count)
            row[f"rmse/{quantity}"] = float(np.sqrt(squares / count))
    return row


def log_line(rows: Mapping[str, Row]) -> str:
    """The line of log.txt, whose format users parse. The other sets' figures are in brackets."""

    def figures(start: str, factor: float = 1, form: str = ".3e") -> str:
        found = (
            next((x for k, x in row.items() if k.startswith(start)), np.nan)
            for row in rows.values()
        )
        first, *others = (format(x * factor, form) for x in found)
        return first + "".join(f" ({x})" for x in others)

    first, *others = (name.upper() for name in rows)
    parts = [
        first + "".join(f"({x})" for x in others) + ":",
        f"total_loss: {figures('total_loss')}",
    ]
    for quantity, unit, factor in [("depa", "", 1), ("f_comp", "", 1), ("stress", "(GPa)", GPA)]:
        for key in (f"mae/{quantity}", f"rmse/{quantity}"):
            if any(key in row for row in rows.values()):
                parts.append(f"{key}{unit}: {figures(key, factor)}")
    return " ".join([*parts, f"Time(mcs/at): {figures('total_time', 1e6, '.0f')}"])


def terminal_line(rows: Mapping[str, Row]) -> str:
    """A short line for a terminal: the mean absolute errors on the first two sets."""
    shown = dict(list(rows.items())[:2])
    parts = []
    for key, unit in [("mae/depa", "meV/atom"), ("mae/f_comp", "meV/Å")]:
        if any(key in row for row in shown.values()):
            errors = (f"{1000 * row.get(key, np.nan):.1f}" for row in shown.values())
            parts.append(f"{'/'.join(errors)} {unit}")
    return f"MAE {'/'.join(name[:5] for name in shown)}: {', '.join(parts)}"
