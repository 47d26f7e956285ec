"""A server on loopback that stands in for the host of the published models."""

import contextlib
import io
import json
import os
import shutil
import tarfile
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import close_session

from support import CASES, copy_case
from tensorpotential.foundation import published, transfer
from tensorpotential.foundation.cache import ORIGIN, cache_folder

EXPORT = CASES / "saved_model" / "saved_model"


def archive(files):
    """A value is the content of a file, or the type of an entry that has none."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def checkpoint_files(case):
    paths = [CASES / case / "model.yaml", *(CASES / case).glob("checkpoint.*")]
    return {f"any-name/{path.name}": path.read_bytes() for path in paths}


def saved_model_files():
    paths = filter(lambda path: path.is_file(), EXPORT.rglob("*"))
    return {f"./export/{path.relative_to(EXPORT)}": path.read_bytes() for path in paths}


def cached_by_upstream_grace(name, case=None, with_origin=True):
    """The checkpoint of a case, or else the SavedModel. Release 0.5 left no origin."""
    if case:
        folder, key = copy_case(case, cache_folder() / "checkpoints" / name), "checkpoint_url"
    else:
        folder, key = shutil.copytree(EXPORT, cache_folder() / name), "url"
    if with_origin:
        (folder / ORIGIN).write_text(json.dumps({"url": published.METADATA[name][key]}))
    return folder


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        host.tokens.append(self.headers.get("Authorization"))
        self.path = self.path.removeprefix(host.proxy_for)
        if not self.path.startswith("/store/"):  # as the real host does
            return self._head(302, 0, Location=f"{host.store}/store{self.path}")
        path = self.path.removeprefix("/store")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        host.requests.append((path.rpartition("/")[2], start))
        fault = host.faults[path].pop(0) if host.faults[path] else None
        if fault == "rate limit":
            return self._head(429, 0, RateLimit='"resolvers";r=0;t=200')
        if isinstance(fault, int) or path not in host.files:
            return self._head(fault or 404, 0)
        content = host.files[path]
        if fault == "flip":  # gzip's checksum, so that all else is sound
            content = content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]
        start = 0 if fault == "no ranges" else start
        if start >= len(content):
            return self._head(416, 0)
        rest = content[start:]
        self._head(206 if start else 200, len(rest))
        self.wfile.write(rest[: len(rest) // 2])
        if fault == "stall":
            host.stalled.set()
            host.go_on.wait(60)
        if fault != "cut":
            self.wfile.write(rest[len(rest) // 2 :])

    def _head(self, status, length, **headers):
        self.send_response(status)
        for key, value in {"Content-Length": length, **headers}.items():
            self.send_header(key, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Host(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, defaultdict(list), []
        self.tokens = []  # of each request
        self.store = self.proxy_for = ""  # the addresses of other hosts
        self.stalled, self.go_on = threading.Event(), threading.Event()

    def offer(self, name, content, key="checkpoint_url", faults=()):
        """Each of `faults` spoils one request."""
        path = published.METADATA[name][key].removeprefix(published.HOST)
        self.files[path] = content if isinstance(content, bytes) else archive(content)
        self.faults[path] = list(faults)
        return self.files[path]

    def offer_both(self, name):
        self.offer(name, checkpoint_files("saved_model"))
        self.offer(name, saved_model_files(), "url")

    def handle_error(self, request, client_address):
        pass  # a client has been killed


@contextlib.contextmanager
def running_host(tls=None):
    with Host() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


def serving(monkeypatch):
    """The body of a fixture, during which no download leaves this machine."""
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    for name in ("GRACE_NO_UPDATE_CHECK", "HF_HUB_OFFLINE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_TOKEN", "made-up")  # so that a real one is not read
    monkeypatch.setattr(transfer, "PAUSES", (0, 0))
    close_session()  # it has read the proxies of an earlier test
    with running_host() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server
