"""Writes files and folders so that each is either complete or untouched.

Every output is made under a temporary name, and `put_in_place` or `replace_folder` then gives it
its own. Both write through a symbolic link, and keep the permissions of what they replace.
"""

import contextlib
import errno
import itertools
import logging
import os
import shutil
import stat
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

_inputs: ContextVar[set[Path]] = ContextVar("inputs")  # of the running command, by their real paths

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this block, no symbolic link to a path given to `note_inputs` is written through."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(paths: Iterable[Path]) -> None:
    """Record files or folders that the running command reads."""
    _inputs.get(set()).update(Path(os.path.realpath(path)) for path in paths)


def destination(path: Path) -> Path:
    """What writing `path` replaces: the target of a symbolic link, unless that is an input.

    A command refuses an input as its output where the user names it. This rule is for the files
    that a command names itself, such as a checkpoint that a restarted fit finds linked.
    """
    target = Path(os.path.realpath(path))
    if path.is_symlink() and target.exists():
        if any(target.is_relative_to(x) or x.is_relative_to(target) for x in _inputs.get(set())):
            return path
    return target


@contextlib.contextmanager
def naming_file_in_errors(path: Path) -> Iterator[None]:
    """Make an OSError name `path`. A full disk names no file, and the name of a temporary one
    means nothing to the user."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _temporary_beside(path: Path) -> Path:
    folder = destination(path).parent
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{uuid.uuid4().hex}.partial"


def _copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode of `old`, and its group and owner as far as we may."""
    if old.exists() and old.is_dir() == new.is_dir():
        before = old.stat()
        with contextlib.suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
        with contextlib.suppress(OSError):  # some file systems have no modes
            new.chmod(stat.S_IMODE(before.st_mode) | (stat.S_IRWXU if new.is_dir() else 0))


def _announce_replaced_link(path: Path) -> None:
    message = "%s was a link to the input %s, which stays as it is. The output replaces the link"
    _log.warning(message, path, os.path.realpath(path))


def put_in_place(new: Path, path: Path) -> None:
    """Give the finished file `new` the name `path`, once it is on disk."""
    with naming_file_in_errors(path):
        target = destination(path)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(mode := target.stat().st_mode):  # such as /dev/null
                if stat.S_ISDIR(mode):
                    raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
                raise OSError(errno.EINVAL, "It is not a regular file")
        with new.open("rb") as file:
            os.fsync(file.fileno())
        if target.is_symlink():
            _announce_replaced_link(path)
        else:
            _copy_permissions(target, new)
        new.replace(target)


def write_atomically(files: Mapping[Path, bytes]) -> None:
    """Write these files. None gets its name before all are on disk; then they do in this order."""
    temporaries: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            with naming_file_in_errors(path):
                temporaries[path] = _temporary_beside(path)
                with temporaries[path].open("xb") as file:
                    if not destination(path).is_symlink():  # so that it is never less private
                        _copy_permissions(path, temporaries[path])
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        for path, temporary in temporaries.items():
            put_in_place(temporary, path)
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An empty folder on the file system of `path`, for as long as the block lasts."""
    with naming_file_in_errors(path):
        folder = _temporary_beside(path)
        is_private = path.exists() and not path.stat().st_mode & stat.S_IROTH
        folder.mkdir(0o700 if is_private else 0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def replace_folder(new: Path, path: Path, outdated: Collection[str] = ()) -> None:
    """Give the finished folder `new` the name `path`.

    Of a folder that has that name now, all is kept but what is `outdated` or has a namesake in
    `new`.
    """
    with naming_file_in_errors(path):
        target = destination(path)
        if target.is_symlink() and target.exists():
            _announce_replaced_link(path)
            target.unlink()
        if not target.exists():
            new.rename(target)
            return
        for entry in [new, *new.rglob("*")]:
            if not (former := target / entry.relative_to(new)).is_symlink():
                _copy_permissions(former, entry)
        for entry in target.iterdir():
            if entry.name not in outdated and not (new / entry.name).exists():
                if entry.is_dir() and not entry.is_symlink():
                    shutil.copytree(entry, new / entry.name, symlinks=True)
                else:
                    shutil.copy2(entry, new / entry.name, follow_symlinks=False)
        old = target.rename(target.with_name(f"{target.name}.replaced-{uuid.uuid4().hex[:8]}"))
        try:
            new.rename(target)
        except BaseException:
            old.rename(target)
            raise
        shutil.rmtree(old, ignore_errors=True)


def append_whole(path: Path, content: bytes) -> None:
    """Append to a file. On a full disk it stays as it was, and does not end within a line."""
    with naming_file_in_errors(path), path.open("ab", buffering=0) as file:
        end = os.fstat(file.fileno()).st_size
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            with contextlib.suppress(OSError):  # it may be a pipe
                file.truncate(end)
            raise


def backup_path(path: Path) -> Path:
    """A free name for a copy of this file, such as input.yaml.1.bak."""
    names = (path.with_name(f"{path.name}.{k}.bak") for k in itertools.count(1))
    return next(name for name in names if not name.exists())
