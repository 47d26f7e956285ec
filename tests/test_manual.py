"""The manual's examples run as they are printed, and quietly; and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run_python
from support.foundation import cached_by_the_reference
from support.manual import blocks
from support.public_surface import COMMANDS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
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
    """With the commands of this checkout, and with no variable that silences a framework."""
    environment = {k: x for k, x in os.environ.items() if not k.startswith("TF_")}
    path = [str(ROOT / "bin"), str(Path(sys.executable).parent), environment["PATH"]]
    environment |= {"PATH": os.pathsep.join(path), "PYTHONPATH": str(ROOT)}
    options = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)
    done = subprocess.run([sys.executable, *arguments], stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout[-4000:]
    assert not [line for line in done.stdout.splitlines() if NOISE.search(line)]
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if any(blocks(page))], ids=name_of)
def test_the_examples_of_a_page(page, sample_data, tmp_path, monkeypatch):
    folder = shutil.copytree(sample_data, tmp_path / "mes données")
    shutil.copytree(ROOT / "examples", folder / "examples")
    monkeypatch.chdir(folder)
    cached_by_the_reference("GRACE-2L-OAM", "omat_2layer")  # a stand-in with random weights
    as_a_user(ROOT / "tests" / "support" / "manual.py", page)


def test_active_learning_lowers_the_error(here):
    script = ROOT / "examples" / "active_learning.py"
    printed = as_a_user(script, "loop", "--fits", "2", "--iterations", "40")
    first, second = np.array([line.split() for line in printed.splitlines()[2:]], float)
    assert second[1] > first[1] and (second[2:] < first[2:] / 2).all()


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
    assert not [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme]
    assert not [name for name in COMMANDS if f"`{name}`" not in commands]
