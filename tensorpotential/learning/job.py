"""What the user asks of `grace_learn`: its checked options, and its structures and data."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import pydantic
from ase import Atoms
from ase.formula import Formula
from pydantic import AfterValidator, BeforeValidator, Field

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential.data.checks.plausibility import warn_about_labels
from tensorpotential.data.frame import Frame, ReadOptions
from tensorpotential.data.io.dataframe import bare_atoms
from tensorpotential.data.reading import read_frames, read_records
from tensorpotential.data.record import Record, record_of_atoms
from tensorpotential.errors import DataError, OptionError
from tensorpotential.training.api import as_files
from tensorpotential.validation.physics import subjects

ROOM_TEMPERATURE = 300.0  # K
MAGNETIC_MOMENTS = "initial_magmoms"  # ASE's name for the array
FEWEST_LABELS = 12  # the free atoms of a few elements, some structures to fit and two to check
_MOST_STRUCTURES, _MOST_ATOMS = 1000, 2000  # to start from, and in one of them
# The keys of input.yaml that the loop needs for itself.
_OWN_KEYS = "data", "seed", "fit.minutes", "potential.filename", "potential.free_atom_energies"

_log = logging.getLogger(__name__)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | np.generic) else value


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if values[0] > values[-1]:
        raise ValueError("the lower value must come first")
    return values


def _formula(text: str) -> str:
    try:
        counts = Formula(text, strict=True).count()
    except ValueError:
        counts = {}
    if not counts or not all(counts.values()) or not counts.keys() <= set(SYMBOLS[1:]):
        raise ValueError("write a formula with whole numbers, such as Cu3Au")
    return text


def _groups(value: Any) -> Any:
    """Let a plain list of formulas stand for one group of sites."""
    value = _listed(value)
    is_one_group = isinstance(value, Sequence) and value and isinstance(value[0], str)
    return [value] if is_one_group else value


def _not_ours(override: str) -> str:
    key = override.partition("=")[0].strip()
    if any(f"{key}.".startswith(f"{own}.") or own.startswith(f"{key}.") for own in _OWN_KEYS):
        raise ValueError(f"the loop sets {key} by itself")
    return override


_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_T = TypeVar("_T")
_Range = Annotated[
    tuple[_T, ...],
    BeforeValidator(_listed),
    Field(min_length=1, max_length=2),
    AfterValidator(_rising),
]
_Kelvin = Annotated[float, Field(ge=1, le=50_000)]
_Gigapascal = Annotated[float, Field(ge=-20, le=2000)]
_Formulas = Annotated[tuple[Annotated[str, AfterValidator(_formula)], ...], Field(min_length=1)]


class Options(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The options of the loop, under the names of their flags. `learn` explains each."""

    temperature: _Range[_Kelvin]
    pressure: _Range[_Gigapascal] = (0.0,)
    compositions: Annotated[tuple[_Formulas, ...], BeforeValidator(_groups)] = ()
    atoms: Annotated[int, Field(ge=1, le=_MOST_ATOMS)] | None = None
    size: Literal["small", "medium", "large"] | None = None
    microseconds: _Positive | None = None
    minutes: _Positive = 30.0
    max_labels: Annotated[int, Field(ge=FEWEST_LABELS)] | None = None
    labels_per_round: Annotated[int, Field(ge=4, le=10_000)] | None = None
    energy_target: _Positive = 1.5
    force_target: _Positive = 20.0
    selection: Literal["grade", "random"] = "grade"
    teacher_args: dict[str, Any] = {}
    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    teacher_timeout: _Positive | None = None
    external: str | None = None
    skip_missing: bool = False
    comparison: bool = True
    settings: tuple[Annotated[str, AfterValidator(_not_ours)], ...] = ()  # each as KEY=VALUE
    seed: Annotated[int, Field(ge=0, lt=1 << 32)] = 1

    @property
    def temperatures(self) -> tuple[float, float]:
        """The range in K. A single value is its upper end."""
        first, *others = self.temperature
        return (first, others[0]) if others else (min(first, ROOM_TEMPERATURE), first)

    @property
    def pressures(self) -> tuple[float, float]:
        """The range in GPa."""
        return self.pressure[0], self.pressure[-1]


def checked_options(given: dict[str, Any], by_flags: bool) -> Options:
    """Check the options that are not None. An error names the flag or the keyword."""

    def name(key: object) -> str:
        flag = "--set" if key == "settings" else f"--{key}".replace("_", "-")
        return flag if by_flags else str(key)

    try:
        options = Options(**{key: x for key, x in given.items() if x is not None})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key, why = problem["loc"][0], problem["msg"].removeprefix("Value error, ")
        raise OptionError(f"{name(key)} cannot be {problem['input']!r}: {why}.") from None
    if options.size and options.microseconds:
        raise OptionError(f"give {name('size')} or {name('microseconds')}, and not both.")
    if options.skip_missing and not options.external:
        raise OptionError(f"{name('skip_missing')} goes only with {name('external')}.")
    for key in ("teacher_args", "workers", "teacher_timeout") if options.external else ():
        if getattr(options, key) != Options.model_fields[key].default:
            raise OptionError(f"{name(key)} is for a teacher, and {name('external')} has none.")
    return options


@dataclass(frozen=True)
class Job:
    """One run of the loop."""

    teacher: Any  # None if the labels are made outside
    structures: Sequence[Atoms]
    data: Sequence[Frame]  # labelled structures that the user already has
    options: Options
    read_options: ReadOptions
    root: Path  # it gets seed/N and learning/N
    inputs: Sequence[Path]  # all files and folders that the user has named

    @classmethod
    def of(
        cls,
        teacher: Any,
        structures: Any,
        data: Any,
        options: Options,
        read_options: ReadOptions,
        root: Path,
        scratch: Path,
    ) -> "Job":
        """Read the structures and the data. Each is a file, a list of files, or `Atoms`."""
        if (teacher is None) == (options.external is None):
            raise OptionError("give a teacher, or have the labels made outside (external).")
        items = _items(structures)
        files = [Path(x) for x in as_files(data, scratch / "data.extxyz")] if data else []
        starts = _starts(items, read_options)
        frames = [frame for path in files for frame in read_frames(path, read_options)]
        for frame in frames:
            if frame.energy is None and frame.forces is None:
                raise DataError(
                    f"{frame.place} has neither an energy nor forces. Give structures without "
                    "labels as the structures to start from."
                )
        if frames:
            warn_about_labels(frames)
        if not (starts := starts or (list(subjects.of_data(frames).values()) if frames else [])):
            raise OptionError("there is nothing to start from. Give the structures of a material.")
        members = teacher if isinstance(teacher, list | tuple) else [teacher]
        named = [Path(x).expanduser() for x in [*items, *members] if _is_path(x)]
        return cls(teacher, starts, frames, options, read_options, root, [*named, *files])


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _items(given: Any) -> list[Any]:
    if given is None:
        return []
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Atoms)
    items = list(given) if is_list else [given]
    if not all(_is_path(x) or isinstance(x, Atoms) for x in items):
        raise OptionError("the structures must be Atoms or files, or a list of these.")
    return items


def _starts(items: Sequence[Any], options: ReadOptions) -> list[Atoms]:
    """The structures in these files or `Atoms`."""
    starts: list[Atoms] = []
    for k, item in enumerate(items):
        if isinstance(item, Atoms):
            records: Iterable[Record] = [record_of_atoms(item, f"structure {k}")]
        else:
            records = read_records(Path(item).expanduser(), options)
        for record in records:
            if len(starts) == _MOST_STRUCTURES or record.atom_count > _MOST_ATOMS:
                raise DataError(
                    f"{record.place}: the loop starts from at most {_MOST_STRUCTURES:,} structures "
                    f"of at most {_MOST_ATOMS:,} atoms. Give a few small cells."
                )
            if record.value("charge") is not None and np.any(record.value("charge")):
                _log.warning("%s has a charge, which the teacher is not told", record.place)
            starts.append(atoms_of(record))
    return starts


def atoms_of(record: Record) -> Atoms:
    """A structure with its place, and with all that a teacher or a supercell needs of it."""
    atoms = bare_atoms(record.structure)
    atoms.info["place"] = record.place
    if (moments := record.arrays.get(MAGNETIC_MOMENTS)) is not None and moments.any():
        atoms.set_initial_magnetic_moments(moments)
    if isinstance(sites := record.values.get("occupancy"), dict):  # from a CIF file
        atoms.info["occupancy"] = sites
        atoms.set_tags(record.arrays.get("spacegroup_kinds", np.arange(len(atoms))))
    return atoms
