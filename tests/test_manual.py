"""The examples of the manual run as they are printed, without noise, and its links work."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_python
from support.foundation import cached_by_upstream_grace
from support.lammps import ENVIRONMENT, needs_lammps, offline_wheel
from support.manual import blocks
from support.public_surface import COMMANDS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it there

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL, *ROOT.glob("examples/*/README.md")]
MARKS = {  # the examples of all other pages are slow, and need no framework
    "fine-tuning": [pytest.mark.framework],
    "first-fit": [pytest.mark.framework],
    "first-lammps-run": [pytest.mark.slow, needs_lammps],
    "frameworks": [pytest.mark.framework],
    "instructions": [pytest.mark.framework],
}
PAGES_WITH_EXAMPLES = [
    pytest.param(page, marks=MARKS.get(page.stem, pytest.mark.slow))
    for page in PAGES
    if any(blocks(page)) and page.stem != "other-programs"
]
OTHER_PROGRAMS = ROOT / "build" / "other-programs"
NOISE = re.compile(
    r"absl|oneDNN|cuda|\.cc:\d+|\b[IWE]\d{4} \d\d:|WARNING:|Warning:|Traceback|INFO:|\x1b\[",
)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    done = run_python(ROOT / "examples" / "sample_data.py", cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder


def as_a_user(*arguments):
    """Run Python with the commands of this checkout, and without variables that hide messages."""
    environment = {k: x for k, x in os.environ.items() if not k.startswith("TF_")}
    path = [str(ROOT / "bin"), str(Path(sys.executable).parent), environment["PATH"]]
    environment |= {"PATH": os.pathsep.join(path), "PYTHONPATH": str(ROOT)}
    options = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)
    done = subprocess.run([sys.executable, *arguments], stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout[-4000:]
    assert not [line for line in done.stdout.splitlines() if NOISE.search(line)]
    return done.stdout


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=name_of)
def test_the_examples_of_a_page(page, sample_data, tmp_path, monkeypatch):
    folder = tmp_path / "mes données"
    shutil.copytree(ROOT / "examples", folder / "examples")
    if page.parent.name != "tutorials":  # a tutorial makes its own data
        shutil.copytree(sample_data, folder, dirs_exist_ok=True)
    if page.stem == "first-lammps-run":
        monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
        for name, value in offline_wheel(tmp_path, "2025.7.22.1.0").items():
            monkeypatch.setenv(name, value)
    monkeypatch.chdir(folder)
    if page.stem == "foundation-models":  # use a stand-in with random weights
        cached_by_upstream_grace("GRACE-2L-OAM", "omat_2layer")
    as_a_user(ROOT / "tests" / "support" / "manual.py", page)
    for plot in re.findall(r"!\[.*\]\((.*)\)", page.read_text()):
        assert (folder / plot).exists(), "the page's own code makes each of its plots"


@pytest.mark.slow
@pytest.mark.skipif(
    not (OTHER_PROGRAMS / "ready").exists(), reason="run tests/other_programs_env.sh first"
)
def test_other_programs_get_the_calculators_numbers(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    code = f"""
from support.manual import run
from numpy.testing import assert_allclose
names = run({str(ROOT / "docs/other-programs.md")!r})
expected = names["calc"].get_potential_energy(names["atoms"])
for program in ("lammps", "janus", "ipi", "openmm"):
    assert_allclose(names["energy_in_" + program], expected, rtol=1e-6, err_msg=program)
assert_allclose(names["elasticity"]["bulk_modulus_vrh"] * 160.2, 250, rtol=0.05)
assert_allclose(names["frequencies"].max(), 7.8, rtol=0.05)
"""
    path = f"{OTHER_PROGRAMS / 'bin'}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "tests")}
    command = [OTHER_PROGRAMS / "bin/python", "-c", code]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)


def headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in headings(target), f"{file}#{anchor}"


def test_every_page_and_command_is_listed():
    readme, commands = (ROOT / "README.md").read_text(), (ROOT / "docs/commands.md").read_text()
    assert not [page for page in MANUAL if f"({name_of(page)}" not in readme]
    assert not [name for name in COMMANDS if f"`{name}`" not in commands]


def test_the_install_without_tensorflow_lists_all_other_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    expected = [x for x in project["dependencies"] if not x.startswith("tensorflow")]
    page = (ROOT / "docs/installing.md").read_text().replace("\\\n", "")
    (listed,) = re.findall(r"^pip install --no-deps \.\npip install (.*)", page, re.MULTILINE)
    assert sorted(shlex.split(listed)) == sorted(expected)
