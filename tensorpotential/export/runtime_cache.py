"""Keeps exported runtime files in the user's cache, filed under the content of their sources.

`pair_coeff` in LAMMPS has each model converted through this cache, so only its first run waits.
"""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorpotential
from tensorpotential._support.atomic_write import write_atomically
from tensorpotential._support.hashing import sha256_of
from tensorpotential._support.locks import alone_among_jobs
from tensorpotential.errors import ModelError
from tensorpotential.foundation.cache import cache_folder
from tensorpotential.grades.files import files_beside
from tensorpotential.model.formats.runtime_file import SUFFIX, read_runtime_file
from tensorpotential.model.locate import Location

_log = logging.getLogger(__name__)


def _key(location: Location, grade_file: Path | None, options: Sequence[object]) -> str:
    """Hash all that an export depends on. The model's names and dates are not among it.

    The package counts by its source, since its version stays the same between two releases.
    """
    beside = files_beside(location)  # whether one of these is used does depend on its place
    facts = location.kind, options, bool(grade_file), [x.resolve() for x in beside]
    source = sorted(Path(tensorpotential.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(repr(facts).encode())
    for path in [*source, *location.files, *beside, grade_file]:
        digest.update(sha256_of(path).encode() if path and path.is_file() else b"none")
    return digest.hexdigest()


def export_through_cache(
    location: Location,
    grade_file: Path | None,
    options: Sequence[object],
    path: Path,
    export: Callable[[], None],
) -> None:
    """Write the runtime file `path`: from the cache, or else by calling `export`.

    `options` are all arguments of the export that change its result, apart from the files.
    """
    key = _key(location, grade_file, options)
    kept = cache_folder() / ".converted" / f"{key}{SUFFIX}"

    def copy_kept() -> bool:
        try:
            content = read_runtime_file(kept).content
        except (OSError, ModelError):  # it is absent, or damaged
            return False
        write_atomically({path: content})
        return True

    if copy_kept():
        return
    with alone_among_jobs(kept.with_suffix(".lock"), "converts the same model"):
        if copy_kept():
            return
        _log.info("Converting %s. The result is kept in %s", location.path, kept.parent)
        export()
        if _key(location, grade_file, options) == key:  # a running fit may have replaced its files
            with contextlib.suppress(OSError):  # a read-only cache costs only time
                write_atomically({kept: path.read_bytes()})
