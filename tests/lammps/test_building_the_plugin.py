"""`grace_lammps build`: finding out about a LAMMPS, its headers, and what can go wrong."""

import re
import shutil
import subprocess

import pytest
from support import MO_FS
from support.lammps import (
    ENVIRONMENT,
    HEADERS,
    PREFIX,
    Lammps,
    build,
    needs_lammps,
    offline_wheel,
    try_to_build,
)

from tensorpotential.cli import grace_lammps
from tensorpotential.errors import InstallationError
from tensorpotential.export.lammps.headers import find_headers, headers_for, string_abi, version_of
from tensorpotential.export.lammps.installation import Installation, examine
from tensorpotential.export.lammps.trial import try_plugin

pytestmark = [needs_lammps, pytest.mark.slow]
HELP = """
Large-scale Atomic/Molecular Massively Parallel Simulator - {release}
MPI v1.0: LAMMPS MPI STUBS for LAMMPS version 29 Aug 2024
-DLAMMPS_BIGBIG
Installed packages:

MANYBODY {package}
"""


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_without_arguments_it_builds_a_plugin_that_loads_by_itself(tmp_path):
    (folder := tmp_path / "my plugins").mkdir()
    done = try_to_build(folder, **offline_wheel(tmp_path, "2025.7.22.1.0"))
    assert done.stdout.splitlines() == [str(folder / "graceplugin.so")], done.stderr
    assert re.search("22 Jul 2025.*Open MPI.*pip fetches.*In a test", done.stderr, re.DOTALL)
    assert [path.name for path in folder.iterdir()] == ["graceplugin.so"]
    advice = re.search("export LAMMPS_PLUGIN_PATH.*", done.stderr)[0]
    command = f"{advice}; printf 'units metal\\npair_style grace\\n' | lmp -log none"
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=ENVIRONMENT)


def test_the_plugin_converts_with_its_own_grace_utils_whichever_is_on_path(tmp_path, monkeypatch):
    other = script(tmp_path / "upstream" / "grace_utils", "exit 2")
    monkeypatch.setitem(ENVIRONMENT, "PATH", f"{other.parent}:{ENVIRONMENT['PATH']}")
    lammps = Lammps(build(tmp_path, "--lammps", HEADERS, CXXFLAGS="-O0"), tmp_path)
    box = "units metal\nregion b block 0 9 0 9 0 9\ncreate_box 1 b\n"
    assert "type 1 is Mo" in lammps.run(f"{box}pair_style grace\npair_coeff * * '{MO_FS}' Mo")


def test_a_plugin_that_fails_its_test_is_not_kept(tmp_path):
    (tmp_path / "graceplugin.so").write_text("old")
    done = try_to_build(tmp_path, "--lammps", HEADERS, "--lmp", "lmp", "--serial", CXXFLAGS="-O0")
    assert done.returncode == 1 and re.search("fails its test.*no MPI", done.stderr, re.DOTALL)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_test_notices_other_numbers(tmp_path):
    program = script(tmp_path / "lmp", "echo RESULT 0 0 0 0")
    with pytest.raises(InstallationError, match="It gives the energy and force 0 0 0 0, and not"):
        try_plugin(program, tmp_path / "graceplugin.so")


def test_what_a_lammps_says_of_itself(tmp_path):
    def answering(text):
        return examine(script(tmp_path / "lmp", f"cat <<END\n{text}\nEND"))

    found = answering(HELP.format(release="29 Aug 2024 - Update 2", package="PLUGIN"))
    assert found == Installation(tmp_path / "lmp", 20240829, 2, "bigbig", None)
    assert answering(HELP.format(release="4 Feb 2025", package="PLUGIN")).update == 0
    with pytest.raises(InstallationError, match="lacks the package PLUGIN"):
        answering(HELP.format(release="4 Feb 2025", package="MC"))
    with pytest.raises(InstallationError, match="pip install mpich"):
        answering("error while loading shared libraries: libmpi.so.12")


def test_headers_are_fetched_once_and_only_for_the_right_release(tmp_path, monkeypatch):
    def installation(release):
        return Installation(PREFIX / "bin" / "lmp", release, 0, "smallbig", None)

    for name, value in offline_wheel(tmp_path, "2024.8.29.3.0").items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InstallationError, match=r"(?s)cannot fetch lammps 2025.2.4.*--lammps"):
        headers_for(installation(20250204))
    headers = headers_for(installation(20240829))
    next(tmp_path.glob("*.whl")).unlink()
    assert (headers / "pair.h").is_file() and headers_for(installation(20240829)) == headers


def test_the_headers_of_a_source_tree_and_of_another_environment(tmp_path):
    package = tmp_path / "venv/lib/python3.12/site-packages/lammps"
    for folder in (package / "include/lammps", tmp_path / "tree/src"):
        for name in ("pair.h", "lmptype.h"):
            script(folder / name, "")
    (package.parent / "lammps-2024.8.29.3.0.dist-info").mkdir()
    (tmp_path / "tree/src/version.h").write_text('#define LAMMPS_VERSION "29 Aug 2024"')
    for program, headers in [
        ("venv/bin/lmp", package / "include/lammps"),
        ("tree/build/lmp", tmp_path / "tree/src"),
        ("tree/src/lmp_mpi", tmp_path / "tree/src"),
    ]:
        lammps = Installation(script(tmp_path / program, ""), 20240829, 3, "smallbig", None)
        assert headers_for(lammps) == headers


@pytest.mark.parametrize(
    "mismatch", ["version", "integer sizes", "no MPI", "headers of another", "string ABI"]
)
def test_a_plugin_for_another_lammps_says_so(tmp_path, mismatch):
    source = shutil.copytree(HEADERS / "include" / "lammps", tmp_path / "tree" / "src")
    options = {"integer sizes": ["--sizes", "bigbig"], "no MPI": ["--serial"]}.get(mismatch, [])
    if mismatch == "version":
        (source / "version.h").write_text('#define LAMMPS_VERSION "29 Aug 2024"\n')
        text = (source / "neighbor.h").read_text()  # a symbol that the running one lacks
        (source / "neighbor.h").write_text(
            text.replace("(class Pair *, int flags", "(class Pair *, long flags")
        )
    if mismatch == "headers of another":
        text = (source / "atom.h").read_text()
        (source / "atom.h").write_text(
            text.replace(" public:", " public:\n  double shifts_the_rest;", 1)
        )
    flags = "-O0" + " -D_GLIBCXX_USE_CXX11_ABI=0" * (mismatch == "string ABI")
    other = Lammps(build(tmp_path, "--lammps", source.parent, *options, CXXFLAGS=flags), tmp_path)
    done = other.start("units metal\npair_style grace")
    assert done.returncode == 1 and re.search(f"ERROR: The GRACE plugin.*{mismatch}", done.stdout)


@pytest.mark.parametrize("abi, library", [(0, "liblammps.so.0"), (1, "lib64/liblammps_mpi.so")])
def test_the_string_abi_is_read_from_the_library_beside_the_headers(tmp_path, abi, library):
    headers = tmp_path / "include" / "lammps"
    assert string_abi(headers) is None
    source = """#include <string>
    namespace LAMMPS_NS {
    struct Error { void warning(const std::string&, int, const std::string&); };
    void Error::warning(const std::string&, int, const std::string&) {}
    }"""
    (tmp_path / "lib64").mkdir()
    flags = ["-shared", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", "-o", tmp_path / library]
    subprocess.run(["c++", "-xc++", "-", *flags], input=source, text=True, check=True)
    assert string_abi(headers) == abi


def test_finding_headers(tmp_path, capsys, monkeypatch):
    assert version_of(find_headers(HEADERS)) == version_of(find_headers(HEADERS.parent)) == 20250722
    assert grace_lammps.main(["build", "--lammps", str(tmp_path)]) == 1
    monkeypatch.setenv("PATH", str(tmp_path))
    assert grace_lammps.main(["build", "--lammps", str(HEADERS)]) == 1
    assert re.search("no LAMMPS headers.*\nerror: there is no mpicxx", capsys.readouterr().err)


@pytest.mark.parametrize(
    "failure, code, message",
    [
        ("echo 'ld: No space left on device' >&2; exit 1", 1, "'/.*a b/.*The disk is full"),
        ("kill -TERM $PPID; exec sleep 60", 130, "interrupted"),
        ("kill -KILL $PPID", -9, ""),
    ],
)
def test_a_build_that_fails_while_linking_keeps_the_old_plugin(tmp_path, failure, code, message):
    (folder := tmp_path / "a b").mkdir()
    (folder / "graceplugin.so").write_text("old")
    last = 'for last; do :; done; echo half >"$last"'
    for name, script in [
        ("mpicxx", f'case "$*" in *-shared*) {last}; {failure};; esac'),
        ("objcopy", ""),
    ]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    done = try_to_build(folder, "--lammps", HEADERS, PATH=f"{tmp_path}:{ENVIRONMENT['PATH']}")
    assert done.returncode == code and re.search(message, done.stderr, re.DOTALL), done.stderr
    assert [path.read_text() for path in folder.rglob("*.so")] == ["old"]
    assert code == -9 or len(list(folder.iterdir())) == 1
