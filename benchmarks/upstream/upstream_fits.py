#!/usr/bin/env python
"""Run upstream GRACE's gracemaker on tests/fits/cases.yaml, and write expected.json beside it.

Run it with the python that upstream_env.sh prints. Arguments name the only cases to run.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

FITS = Path(__file__).resolve().parents[2] / "tests" / "fits"


def metrics(shared, fit):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(FITS, Path(scratch, "fit")))
        (folder / "input.yaml").write_text(yaml.dump({**shared, "fit": {**shared["fit"], **fit}}))
        subprocess.run([Path(sys.executable).with_name("gracemaker")], cwd=folder, check=True)
        rows = {}
        for name in ("train", "test"):
            lines = (folder / "seed" / "1" / f"{name}_metrics.yaml").read_text().splitlines()
            rows[name] = [json.loads(line.removeprefix("- ")) for line in lines]
        return rows


if __name__ == "__main__":
    cases = yaml.safe_load((FITS / "cases.yaml").read_text())
    expected = json.loads((FITS / "expected.json").read_text()) if sys.argv[1:] else {}
    for name in sys.argv[1:] or cases["fits"]:
        expected[name] = metrics(cases["input"], cases["fits"][name])
    (FITS / "expected.json").write_text(json.dumps(expected) + "\n")
