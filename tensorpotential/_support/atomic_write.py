"""Writes files and folders so that each is either complete or unchanged, even after a crash.

Every output is made under a temporary name, and then renamed by `put_in_place` or `replace_folder`.
Both follow a symbolic link, and keep the permissions of what they replace. Most callers need only
`write_atomically` (for bytes) or `replacing` (for a stream).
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

# The real paths of the files and folders that the running command reads.
_inputs: ContextVar[set[Path]] = ContextVar("inputs")

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within this block, an output that is a symbolic link to an input does not overwrite it.

    The inputs are the paths that are given to `note_inputs`.
    """
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(paths: Iterable[Path]) -> None:
    """Record files or folders that the running command reads."""
    _inputs.get(set()).update(Path(os.path.realpath(path)) for path in paths)


def destination(path: Path) -> Path:
    """Return the path that is replaced when `path` is written.

    That is the target of a symbolic link, unless the target is an input of the running command.
    Then the link itself is replaced. This rule is for files that a command names itself, such as a
    checkpoint that a restarted fit finds linked to another fit. If the user names an input as the
    output, the command refuses it earlier.
    """
    target = Path(os.path.realpath(path))
    if path.is_symlink() and target.exists():
        if any(target.is_relative_to(x) or x.is_relative_to(target) for x in _inputs.get(set())):
            return path
    return target


@contextlib.contextmanager
def naming_file_in_errors(path: Path) -> Iterator[None]:
    """Make an OSError within this block name `path`.

    The error of a full disk names no file, and the name of a temporary file means nothing to the
    user.
    """
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _temporary_beside(path: Path) -> Path:
    """Return an unused hidden name in the folder where `path` will be written."""
    folder = destination(path).parent
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f".{uuid.uuid4().hex}.partial"


def _is_private(path: Path) -> bool:
    """Whether `path` exists, and other users may not read it."""
    return path.exists() and not path.stat().st_mode & stat.S_IROTH


@contextlib.contextmanager
def _temporary_file(path: Path, name: Path | None = None) -> Iterator[Path]:
    """Create an empty file for the new content of `path`, and remove it if it is not used."""
    new = name or _temporary_beside(path)
    new.touch(0o600 if _is_private(path) else 0o666)
    try:
        yield new
    finally:
        new.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode of `old`, and also its group and owner if that is permitted."""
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
    """Flush the finished file `new` to disk, and rename it to `path`."""
    with naming_file_in_errors(path):
        target = destination(path)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(mode := target.stat().st_mode):  # such as /dev/null
                if stat.S_ISDIR(mode):
                    raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
                raise OSError(errno.EINVAL, "It is not a regular file")
        _flush_to_disk(new)
        if target.is_symlink():
            _announce_replaced_link(path)
        else:
            _copy_permissions(target, new)
        new.replace(target)


@contextlib.contextmanager
def replacing(path: Path, temporary: Path | None = None) -> Iterator[Path]:
    """Give the name of an empty file to write. It replaces `path` if the block ends without error.

    Use this for content that is too large for the memory, or that a library writes. The file lies
    beside `path`, unless `temporary` names another place on the same file system.
    """
    with naming_file_in_errors(path), _temporary_file(path, temporary) as new:
        yield new
        put_in_place(new, path)


def write_atomically(files: Mapping[Path, bytes]) -> None:
    """Write several files that belong together.

    All of them are written to disk first, so that a full disk changes none. Then they get their
    names, in the order given.
    """
    with contextlib.ExitStack() as stack:
        finished = {}
        for path, content in files.items():
            with naming_file_in_errors(path):
                finished[path] = stack.enter_context(_temporary_file(path))
                finished[path].write_bytes(content)
                _flush_to_disk(finished[path])
        for path, new in finished.items():
            put_in_place(new, path)


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Create an empty folder on the file system of `path`, and remove it after the block."""
    with naming_file_in_errors(path):
        folder = _temporary_beside(path)
        folder.mkdir(0o700 if _is_private(path) else 0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def replace_folder(new: Path, path: Path, outdated: Collection[str] = ()) -> None:
    """Rename the finished folder `new` to `path`.

    If `path` exists, it may hold files of the user. Its entries are kept, except for those that are
    named in `outdated` or that `new` also has.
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
    """Append to a file. If the disk is full, leave the file as it was, without half a line."""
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
    """Return an unused name for a copy of this file, such as input.yaml.1.bak."""
    names = (path.with_name(f"{path.name}.{k}.bak") for k in itertools.count(1))
    return next(name for name in names if not name.exists())
