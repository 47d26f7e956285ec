"""The real download code, against a host that misbehaves."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest
from support import ROOT, contents
from support.disks import files_limited_to, read_only
from support.foundation import checkpoint_files, running_host, serving

from tensorpotential._support import progress
from tensorpotential.calculator import grace_fm
from tensorpotential.calculator.foundation_models import get_or_download_checkpoint
from tensorpotential.cli import grace_models
from tensorpotential.errors import ModelError
from tensorpotential.foundation import archives, published
from tensorpotential.foundation.cache import ORIGIN, cache_folder

NAME = "GRACE-2L-OMAT-large-base"
FILES = {**checkpoint_files("linear"), "any-name/ballast": np.random.default_rng(0).bytes(1 << 20)}

host = pytest.fixture(autouse=True)(serving)


def folder():
    return cache_folder() / "checkpoints" / NAME


def assert_whole_and_tidy():
    found = {f"any-name/{path.name}": x for path, x in contents(folder()).items()}
    assert json.loads(found.pop(f"any-name/{ORIGIN}"))["model_name"] == NAME
    assert found == FILES
    assert sum(map(len, contents(folder().parent / ".downloads").values())) < 1000  # the lock


def starts(host):
    return [start for _, start in host.requests]


def job():
    command = [sys.executable, ROOT / "bin" / "grace_models", "checkpoint", NAME]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def test_a_download_shows_its_licence_and_progress_and_happens_once(host, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_TO_A_LINE", 0)
    host.offer(NAME, FILES)
    assert get_or_download_checkpoint("GRACE-2L-OMAT-L-base") == str(folder())
    shown = capsys.readouterr()
    assert "Model license: Academic Software License" in shown.err
    assert re.search(r"Downloading: \d+%, \d of 1 MB", shown.err)
    assert not shown.out
    assert_whole_and_tidy()
    origin = json.loads((folder() / ORIGIN).read_text())
    assert origin["tag"] == "checkpoint-v3-uq-v6" and origin["payload"] == "checkpoint"
    assert origin["url"].startswith("https://huggingface.co/")  # and not the mirror
    get_or_download_checkpoint(NAME)
    assert len(host.requests) == 1


@pytest.mark.parametrize(
    "faults",
    [[503, 429], ["flip"], ["cut", "no ranges"], ["cut", "flip"], ["cut", 502, "cut", 500]],
)
def test_passing_faults_are_survived(host, faults):
    host.offer(NAME, FILES, faults=faults)
    get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()
    assert len(host.requests) == len(faults) + ("no ranges" not in faults)


def test_attempts_that_get_further_are_not_counted(host):
    host.offer(NAME, FILES, faults=["cut"] * 4)
    get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()
    assert len(set(starts(host))) == 5 and starts(host) == sorted(starts(host))


@pytest.mark.parametrize(
    "faults, message",
    [([404], "404 Not Found"), ([503] * 3, "503"), (["flip"] * 2, "not a valid .tar.gz file: CRC")],
)
def test_a_lasting_fault_leaves_no_folder_and_a_later_call_succeeds(host, faults, message):
    host.offer(NAME, FILES, faults=faults)
    with pytest.raises(ModelError, match=f"{NAME} cannot be downloaded from {host.url}.*{message}"):
        get_or_download_checkpoint(NAME)
    assert len(host.requests) == len(faults) and not folder().exists()
    get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()


def test_the_rate_limit_of_the_hub_is_waited_out(host, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    host.offer(NAME, FILES, faults=["rate limit"])
    get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()
    assert len(waits) == 1 and waits[0] >= 200


def register(url):
    """The address of a published checkpoint on this host, as a name of the user's own."""
    path = published.METADATA[NAME]["checkpoint_url"].removeprefix(published.HOST)
    (cache_folder() / "models_registry.yaml").write_text(f"mine: {{checkpoint_url: '{url}{path}'}}")


def test_the_token_goes_to_the_hub_and_to_no_other_host(host):
    with running_host() as other:
        host.store = other.url
        other.offer(NAME, FILES)
        get_or_download_checkpoint(NAME)
        register(other.url)
        assert (Path(get_or_download_checkpoint("mine")) / "model.yaml").exists()
    assert host.tokens == ["Bearer made-up"] and other.tokens == [None] * 3


def test_a_gated_model_asks_for_a_token(host):
    host.offer(NAME, FILES, faults=[401])
    with pytest.raises(ModelError, match=r"401 Unauthorized\. Set HF_TOKEN"):
        get_or_download_checkpoint(NAME)


def test_offline_mode_uses_the_cache_and_asks_no_host(host, monkeypatch):
    host.offer(NAME, FILES)
    get_or_download_checkpoint(NAME)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert grace_fm(NAME).models[0].elements
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE forbids downloads"):
        grace_fm("GRACE-2L-OAM")
    assert len(host.requests) == 1


def test_a_proxy_is_used(host, monkeypatch):
    with running_host() as proxy:
        proxy.proxy_for = host.url
        proxy.offer(NAME, FILES)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()
    assert not host.tokens


@pytest.mark.parametrize("scheme", ["ftp", "socks4"])
def test_a_proxy_that_cannot_be_used_is_named(host, monkeypatch, scheme):
    monkeypatch.setenv("ALL_PROXY", host.url.replace("http", scheme))
    with pytest.raises(ModelError, match=f"{scheme}.*Check ALL_PROXY"):
        get_or_download_checkpoint(NAME)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_the_certificates_of_a_site_are_trusted(here, monkeypatch, variable):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key "
    command += "-out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    with running_host(tls) as site:
        site.offer(NAME, FILES)
        register(site.url)
        with pytest.raises(ModelError, match="certificate verify failed"):
            get_or_download_checkpoint("mine")
        monkeypatch.setenv(variable, str(here / "cert"))
        assert (Path(get_or_download_checkpoint("mine")) / "model.yaml").exists()
    assert ("SSL_CERT_FILE" in os.environ) == (variable == "SSL_CERT_FILE")


def test_a_host_that_is_down_is_named(host):
    host.shutdown()
    host.server_close()
    with pytest.raises(ModelError, match=f"refused.*another machine and copy it to {folder()}"):
        get_or_download_checkpoint(NAME)


@pytest.mark.parametrize("later", [checkpoint_files("linear"), FILES])
def test_parts_of_two_versions_are_not_joined(host, later):
    host.offer(NAME, {"first": bytes(range(256)), **FILES}, faults=["cut", 404])
    with pytest.raises(ModelError):
        get_or_download_checkpoint(NAME)
    host.offer(NAME, later)  # shorter than the part that is there, or longer
    get_or_download_checkpoint(NAME)
    assert starts(host)[2] > 0 == starts(host)[3]
    assert all((folder() / Path(name).name).read_bytes() == x for name, x in later.items())


@pytest.mark.parametrize(
    "extra, message",
    [
        ({"any-name/../../../../../../out": b"x"}, "outside"),
        ({"{here}/out": b"x"}, "outside"),
        ({"any-name/link": (tarfile.SYMTYPE, "../../.."), "any-name/link/out": b"x"}, "link"),
        ({"any-name/link": (tarfile.LNKTYPE, "any-name/model.yaml")}, "link"),
        ({"any-name/pipe": (tarfile.FIFOTYPE, "")}, "device"),
        ({"any-name/model.yaml/x": b""}, "a file and a folder of the same name"),
        ({"second/model.yaml": b""}, "one folder with a model.yaml, and has 2"),
        ({"any-name/checkpoint.index": None}, r"holds no \*.index"),
    ],
)
def test_a_bad_archive_leaves_nothing(host, here, extra, message):
    files = {**checkpoint_files("linear"), **extra}
    host.offer(NAME, {name.format(here=here): x for name, x in files.items() if x is not None})
    with pytest.raises(ModelError, match=message):
        get_or_download_checkpoint(NAME)
    assert {path.name for path in contents(cache_folder())} <= {"lock"} and not contents(here)


def test_a_login_page_is_no_archive(host):
    host.offer(NAME, b"<html>Please sign in</html>")
    with pytest.raises(ModelError, match=r"not a valid \.tar\.gz"):
        get_or_download_checkpoint(NAME)


def test_a_folder_that_was_left_incomplete_is_filled(host):
    folder().mkdir(parents=True)
    (folder() / "model.yaml").write_text("half")
    host.offer(NAME, FILES)
    get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()


def test_a_cache_that_cannot_be_written_is_named(here, monkeypatch):
    (here / "file").touch()
    monkeypatch.setenv("GRACE_CACHE", str(here / "file"))
    with pytest.raises(ModelError, match=r"cannot be written to .*file.* Set GRACE_CACHE"):
        get_or_download_checkpoint(NAME)


@pytest.mark.parametrize("room", [0, 1 << 19, 3 << 20], ids=["none", "archive", "unpacking"])
def test_a_full_disk_leaves_no_folder_and_costs_nothing_that_has_arrived(host, room, capsys):
    size = len(host.offer(NAME, {**FILES, "any-name/._zeros": b"", "zeros": bytes(4 << 20)}))
    with files_limited_to(room), pytest.raises(ModelError, match=f"written to {folder()}.*room"):
        get_or_download_checkpoint(NAME)
    assert not folder().exists()
    get_or_download_checkpoint(NAME)
    assert_whole_and_tidy()
    assert starts(host)[-1] == min(room, size)


def test_a_read_only_cache_serves_what_it_has_and_keeps_it(host, capsys):
    host.offer(NAME, FILES)
    get_or_download_checkpoint(NAME)
    before = contents(cache_folder())
    with read_only(cache_folder()):
        assert grace_fm(NAME).models[0].elements
        for arguments in (["list"], ["info", NAME], ["checkpoint", NAME], ["update", NAME]):
            assert grace_models.main(arguments) == 0
        for arguments in (["update", "--force", NAME], ["download", NAME]):
            assert grace_models.main(arguments) == 1
            assert f"cannot be written to {cache_folder()}" in capsys.readouterr().err
    assert contents(cache_folder()) == before


def test_an_archive_may_not_unpack_without_end(host, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1 << 20)
    host.offer(NAME, FILES)
    with pytest.raises(ModelError, match="unpacks to more than"):
        get_or_download_checkpoint(NAME)


@pytest.mark.slow
def test_jobs_wait_for_each_other_and_go_on_where_a_killed_one_ended(host):
    host.offer(NAME, FILES, faults=["stall"])
    with job() as first:
        try:
            assert host.stalled.wait(60)
            others = [job(), job()]
            assert all("Waiting for another job" in other.stderr.readline() for other in others)
            for _ in range(6000):
                if sum(map(len, contents(cache_folder()).values())) > 1 << 16:
                    break
                time.sleep(0.01)
            assert not folder().exists()
        finally:
            first.kill()
    for other in others:
        other.communicate(timeout=60)
        assert other.returncode == 0
    assert_whole_and_tidy()
    assert len(host.requests) == 2 and starts(host)[1] > 0


def test_jobs_do_not_spoil_each_other_where_locks_have_no_effect(host, monkeypatch):
    monkeypatch.setattr(filelock.FileLock, "acquire", lambda *_, **__: None)
    host.offer(NAME, FILES, faults=["stall"])
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(get_or_download_checkpoint, NAME)
        assert host.stalled.wait(60)
        get_or_download_checkpoint(NAME)
        host.go_on.set()
        assert slow.result() == str(folder())
    assert_whole_and_tidy()
    assert len(host.requests) == 2
