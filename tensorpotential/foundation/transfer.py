"""Downloads one file, and continues a download that was interrupted.

huggingface_hub makes the requests, so its conventions hold: the token, offline mode, proxies,
retries and the Hub's rate limits. Its `hf_hub_download` is not used, since that takes only the
Hub's addresses and cannot continue in a later process. It is imported only for a download, because
that import is slow and a cached model does not need it.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tensorpotential._support.progress import progress, working
from tensorpotential.errors import ModelError
from tensorpotential.foundation.archives import DamagedArchive
from tensorpotential.foundation.published import HOST

PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds to wait between attempts that bring no new bytes
_TIMEOUTS = (10.0, 60.0, 60.0, 60.0)  # seconds to connect, read, write and get a connection

_log = logging.getLogger(__name__)


class _ConnectionLost(Exception):
    """The connection broke after the server had begun to send the file."""


def _hub() -> str:
    return (os.environ.get("HF_ENDPOINT") or HOST).rstrip("/")


def mirrored(url: str) -> str:
    """Redirect an address on the Hub to the mirror that HF_ENDPOINT names, if it is set."""
    return _hub() + url.removeprefix(HOST) if url.startswith(f"{HOST}/") else url


def _is_on_hub(url: str) -> bool:
    return url.startswith(f"{_hub()}/")


def require_network() -> None:
    """Raise if HF_HUB_OFFLINE is set, even if that happened after huggingface_hub was imported."""
    from huggingface_hub import constants

    is_set = os.environ.get("HF_HUB_OFFLINE", "").upper() in constants.ENV_VARS_TRUE_VALUES
    if is_set or constants.HF_HUB_OFFLINE:
        raise ModelError("HF_HUB_OFFLINE forbids downloads. Unset it to allow them.")


@contextlib.contextmanager
def _trusting_requests_bundle() -> Iterator[None]:
    """Trust the certificates in REQUESTS_CA_BUNDLE. Many sites set it, but httpx ignores it."""
    bundle = os.environ.get("REQUESTS_CA_BUNDLE", "")
    name = "SSL_CERT_DIR" if os.path.isdir(bundle) else "SSL_CERT_FILE"
    with contextlib.ExitStack() as stack:
        if bundle and (before := os.environ.get(name)) != bundle:
            stack.callback(os.environ.update, {name: before} if before else {})
            stack.callback(os.environ.pop, name, None)
            os.environ[name] = bundle
        yield


def _first_cause(error: BaseException) -> str:
    """The message of the innermost exception, which says what really went wrong."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


def _refusal(url: str, response: Any) -> ModelError:
    cure = " Set HF_TOKEN to a valid token of an account that has access."
    needs_token = response.status_code in (401, 403, 429) and _is_on_hub(url)
    answer = f"the server answered {response.status_code} {response.reason_phrase}."
    return ModelError(answer + cure * needs_token)


def _request(url: str, start: int, retry: bool, stack: contextlib.ExitStack) -> Any:
    """Request the file from byte `start` on. The response can be read while `stack` is open."""
    from huggingface_hub import utils

    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {})}
    try:
        # httpx drops the token when it follows a redirect to another host.
        if _is_on_hub(url) and (token := utils.get_token_to_send(None)):  # type: ignore[attr-defined]
            headers["Authorization"] = f"Bearer {token}"
        request = utils.http_stream_backoff(  # type: ignore[attr-defined]
            "GET",
            url,
            headers=headers,
            timeout=_TIMEOUTS,
            max_retries=len(PAUSES) * retry,
            base_wait_time=PAUSES[0],
            max_wait_time=PAUSES[-1],
            retry_on_status_codes=(408, 425, 429, 500, 502, 503, 504),
        )
        return stack.enter_context(request)
    except Exception as error:  # Its class depends on the version of huggingface_hub.
        if (response := getattr(error, "response", None)) is not None:
            raise _refusal(url, response) from None
        names = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
        used = sorted(name for name, value in os.environ.items() if name.upper() in names and value)
        hint = f" Check {', '.join(used)}." if used else ""
        raise ModelError(f"{_first_cause(error)}.{hint}") from None


def _body(response: Any) -> Iterator[bytes]:
    try:
        yield from response.iter_raw()
    except Exception as error:
        raise _ConnectionLost(_first_cause(error)) from None


def _fetch_rest(url: str, file: BinaryIO, retry: bool) -> None:
    """Download the bytes that `file` still lacks, or all of them if the server cannot skip any."""
    start = file.seek(0, os.SEEK_END)
    with _trusting_requests_bundle(), contextlib.ExitStack() as stack:
        response = _request(url, start, retry, stack)
        if response.status_code == 416 and start:  # nothing is left
            return
        if response.status_code not in (200, 206):
            raise _refusal(url, response)
        # Write at a position instead of appending. Where locks have no effect, two jobs then write
        # the same bytes to the same place, and the file stays valid.
        start = file.seek(start if response.status_code == 206 else 0)
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdecimal() else None
        with progress("Downloading") as show:
            for chunk in _body(response):
                file.write(chunk)
                size = f" of {total / 1e6:.0f} MB" if total else " MB"
                show(file.tell() / total if total else None, f"{file.tell() / 1e6:.0f}{size}")
        file.truncate()


def download(url: str, partial: Path, use: Callable[[BinaryIO], None], retry: bool) -> None:
    """Download `url`, and pass the complete file to `use`.

    `partial` holds the bytes that have arrived. It is kept after an interruption, so that a later
    call can continue. The file on the server may have changed by then, so `use` must verify it, and
    raise DamagedArchive to start again. Without `retry`, a request that fails is not repeated.
    """
    if not url.lower().startswith(("http://", "https://")):
        raise ModelError("this is not an http or https address.")
    pauses, furthest, was_damaged = iter(PAUSES if retry else ()), 0, False
    while True:
        with open(os.open(partial, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            furthest = max(furthest, file.seek(0, os.SEEK_END))
            try:
                _fetch_rest(url, file, retry)
            except _ConnectionLost as lost:
                if file.seek(0, os.SEEK_END) > furthest:
                    pauses = iter(PAUSES)
                if (pause := next(pauses, None)) is None:
                    raise ModelError(f"{lost}.") from None
                _log.warning("The download failed (%s). Trying again in %g s", lost, pause)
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
                _log.warning("Starting the download again, because %s", error)
                furthest, was_damaged = 0, True
                continue
            except ModelError:
                partial.unlink(missing_ok=True)
                raise
        partial.unlink(missing_ok=True)
        return
