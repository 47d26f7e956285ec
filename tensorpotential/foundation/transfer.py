"""One file over HTTP. It goes on where an earlier attempt ended."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import requests
import urllib3

from tensorpotential.errors import ModelError
from tensorpotential.foundation.archives import DamagedArchive
from tensorpotential.foundation.published import HOST
from tensorpotential.progress import progress, working

PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds, between attempts that get no further
_TIMEOUTS = (10.0, 60.0)  # to connect, and for the next bytes
_LONGEST_PAUSE = 120.0
_WORTH_REPEATING = (408, 425, 429, 500, 502, 503, 504)

_log = logging.getLogger(__name__)


class _Setback(Exception):
    def __init__(self, problem: str, pause: float = 0.0) -> None:
        super().__init__(problem)
        self.pause = min(pause, _LONGEST_PAUSE)


def mirrored(url: str) -> str:
    """HF_ENDPOINT is how Hugging Face's own clients are sent to a mirror."""
    if url.startswith(f"{HOST}/") and (mirror := os.environ.get("HF_ENDPOINT")):
        return mirror.rstrip("/") + url.removeprefix(HOST)
    return url


def _first_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _receive(response: requests.Response, file: BinaryIO, start: int) -> None:
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    # Not appended: where locks do not reach across machines, two jobs then write the same.
    file.seek(start)
    with progress("Downloading") as show:
        for chunk in response.raw.stream(1 << 16, decode_content=False):
            file.write(chunk)
            done = f"{file.tell() / 1e6:.0f}" + (f" of {total / 1e6:.0f} MB" if total else " MB")
            show(file.tell() / total if total else None, done)
    if total is not None and file.tell() < total:
        raise _Setback("the connection ended early")
    file.truncate()


def _attempt(url: str, file: BinaryIO) -> None:
    start = file.seek(0, os.SEEK_END)
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
            status = response.status_code
            answer = f"the server answered {status} {response.reason}"
            if status in (200, 206):
                _receive(response, file, start if status == 206 else 0)
            elif status in _WORTH_REPEATING:
                pause = response.headers.get("Retry-After", "")
                raise _Setback(answer, float(pause) if pause.isdecimal() else 0)
            elif not (status == 416 and start):  # which says that nothing is left
                raise ModelError(f"{answer}.")
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        if isinstance(error, ValueError):
            raise ModelError("that is no http or https address.") from None
        raise _Setback(_first_cause(error)) from None
    except OSError as error:
        if error.errno:
            raise
        raise ModelError(f"{error}.") from None  # requests has not found its certificates


def download(url: str, partial: Path, use: Callable[[BinaryIO], None], patient: bool) -> None:
    """`use` gets the whole file, and must verify it: its parts may be of different days.

    `partial` holds what has arrived, and stays if that is worth going on from.
    """
    pauses, furthest, was_damaged = iter(PAUSES if patient else ()), 0, False
    while True:
        with open(os.open(partial, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            furthest = max(furthest, file.seek(0, os.SEEK_END))
            try:
                _attempt(url, file)
            except _Setback as setback:
                if file.seek(0, os.SEEK_END) > furthest:
                    pauses = iter(PAUSES)
                if (pause := next(pauses, None)) is None:
                    raise ModelError(f"{setback}.") from None
                pause = max(pause, setback.pause)
                _log.warning("The download failed (%s). Trying again in %g s", setback, pause)
                time.sleep(pause)
                continue
            file.seek(0)
            try:
                with working("Checking and unpacking"):
                    use(file)
            except DamagedArchive as error:
                partial.unlink(missing_ok=True)
                if was_damaged:
                    raise ModelError(f"{error}.") from None
                _log.warning("The download starts anew, as %s", error)
                furthest, was_damaged = 0, True
                continue
            except ModelError:
                partial.unlink(missing_ok=True)
                raise
        partial.unlink(missing_ok=True)
        return
