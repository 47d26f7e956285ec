"""Reading the formats that we leave to ASE."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tensorpotential.data.files import (
    UnfinishedLine,
    is_compressed,
    open_bytes,
    plain_name,
    read_lines,
)
from tensorpotential.data.record import Guard, Record, checked_structure, unguarded
from tensorpotential.data.vasp import warn_about_run
from tensorpotential.errors import DataError
from tensorpotential.limits import MAX_UNPACKED_BYTES

_log = logging.getLogger(__name__)
# These reach a server, unpickle, or start another program.
_REFUSED = ("postgresql", "mysql", "bundletrajectory", "gpw", "py")
_KNOWN = "extxyz, MTP .cfg, a pickled DataFrame, or a format that ASE reads"
_ELECTRONVOLTS = {
    "ev": 1.0,
    "mev": 1e-3,
    "ha": 27.211386245988,
    "hartree": 27.211386245988,
    "ry": 13.605693122994,
    "kcal/mol": 0.04336410424180094,
    "kj/mol": 0.010364269656262175,
}
_ANGSTROMS = {"": 1.0, "a": 1.0, "ang": 1.0, "angstrom": 1.0, "bohr": 0.529177210903}


def read_with_ase(
    path: Path, format: str | None = None, guard: Guard = unguarded
) -> Iterator[Record]:
    with _unpacked(path) as file:
        format = format or _format(file, path)
        records = _rows(file, path, guard) if format == "db" else _images(file, path, format, guard)
        count = 0
        while True:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # they are about ASE's own interface
                    record = next(records, None)
            except (DataError, MemoryError):
                raise
            except Exception as error:  # ASE's parsers raise anything at a malformed file
                raise DataError(
                    f"{path}, structure {count}: ASE cannot read it as {format} "
                    f"({type(error).__name__}: {str(error)[:200]}). Is it complete, and {_KNOWN}?"
                ) from None
            if record is None:
                break
            count += 1
            yield record
        if format in ("vasp-out", "vasp-xml") and count:
            warn_about_run(file, str(path), format, count)


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """Absolute, since ASE takes a name that starts with `postgres` or `mysql` for a server."""
    if not is_compressed(path) and plain_name(path) == path.name:
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory() as folder, open_bytes(path) as packed:
        copy = Path(folder) / plain_name(path)
        with copy.open("wb") as file:
            while block := packed.read(1 << 20):
                file.write(block)
                if file.tell() > MAX_UNPACKED_BYTES:
                    raise DataError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB.")
        yield copy


def _format(file: Path, path: Path) -> str:
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    with file.open("rb") as stream:
        start = stream.read(1 << 12)
    if start.startswith(b"SQLite format 3"):
        return "db"
    if b"<modeling>" in start:
        return "vasp-xml"
    if start.lstrip().startswith(b"vasp."):
        return "vasp-out"
    if b" atom types" in start and b"xlo xhi" in start:
        return "lammps-data"
    try:
        format = filetype(str(file))
    except UnknownFileTypeError:
        format = ""
    if format in _REFUSED or format not in ioformats or not ioformats[format].can_read:
        raise DataError(f"{path}: the format is unknown. Give {_KNOWN}.")
    return format


def _images(file: Path, path: Path, format: str, guard: Guard) -> Iterator[Record]:
    import ase.io

    if format in ("lammps-data", "lammps-dump-text"):
        with file.open("rb") as stream:
            start = stream.read(1 << 20)
        if not any(word in start for word in (b"Masses", b" element", b" mass")):
            raise DataError(  # ASE would take type 1 for hydrogen
                f"{path} has atom types, but neither elements nor masses. Add one of these."
            )
    if format == "lammps-dump-text":
        check_last_frame(path)
    images = ase.io.iread(str(file), ":", format, parallel=False, do_not_split_by_at_sign=True)
    for index, atoms in enumerate(images):
        yield guard(partial(_record, atoms, index, path))


def check_last_frame(path: Path) -> None:
    """Of a LAMMPS dump. ASE would take what is left of it for the whole."""
    item, line, declared, rows = "", "", "", 0
    for line in read_lines(path):
        if line.startswith("ITEM:"):
            item, rows = line, 0
        elif item.startswith("ITEM: NUMBER OF ATOMS"):
            declared = line.strip()
        else:
            rows += bool(line.strip())
    if (
        not item.startswith("ITEM: ATOMS")
        or str(rows) != declared
        or isinstance(line, UnfinishedLine)
    ):
        raise DataError(f"{path} ends within a frame, as after a killed run. Remove that frame.")


def _record(atoms: Any, index: int, path: Path) -> Record:
    place = f"{path}, structure {index}"
    structure = checked_structure(atoms.numbers, atoms.positions, atoms.cell[:], atoms.pbc, place)
    arrays = {key: x for key, x in atoms.arrays.items() if key not in ("numbers", "positions")}
    record = Record(structure, index, place, arrays=arrays)
    # Not get_forces(), which gives zero for atoms that a constraint holds.
    record.add(getattr(atoms.calc, "results", {}), "calc")
    record.add({str(key): x for key, x in atoms.info.items()}, "info")
    return record


def _rows(file: Path, path: Path, guard: Guard) -> Iterator[Record]:
    import ase.db

    database = ase.db.connect(str(file), type="db", use_lock_file=False, serial=True)
    database.count()  # which loads the metadata
    factors = _declared_units(database.metadata, path)
    for index, row in enumerate(database.select()):
        record = guard(partial(_record, row.toatoms(), index, path))
        record.add(row.key_value_pairs, "info")
        record.add(row.data, "data")
        record.factors = factors
        yield record


def _declared_units(metadata: dict[str, Any], path: Path) -> dict[str, float]:
    """SchNetPack notes the unit of each property."""
    if _ANGSTROMS.get(str(metadata.get("_distance_unit") or "").lower()) != 1:
        raise DataError(f"{path}: lengths are in {metadata['_distance_unit']}. Convert them to Å.")
    factors, units = {}, set()
    for key, unit in metadata.get("_property_unit_dict", {}).items():
        for name, energy in _ELECTRONVOLTS.items():
            if str(unit).lower().partition(name)[:2] == ("", name):
                length = _ANGSTROMS.get(str(unit).lower()[len(name) :].lstrip("/"))
                if length and energy / length != 1:
                    factors[key] = energy / length
                    units.add(unit)
    if units:
        _log.info("%s: labels in %s are converted to eV and Å.", path, ", ".join(sorted(units)))
    return factors
