"""Upstream GRACE's own losses, errors and learning rates, epoch by epoch."""

import json
import shutil

import pandas
import pytest
import yaml
from support import ROOT
from support.fits import gracemaker, metrics, quick  # noqa: F401

FITS = ROOT / "tests" / "fits"
CASES = yaml.safe_load((FITS / "cases.yaml").read_text())


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("case", CASES["fits"])
@pytest.mark.parametrize(
    "trainer", ["native", pytest.param("tensorflow", marks=pytest.mark.framework)]
)
def test_a_fit_follows_upstream_grace(case, trainer, here):
    shutil.copytree(FITS, here, dirs_exist_ok=True)
    fit = CASES["input"]["fit"] | CASES["fits"][case] | {"trainer": trainer}
    (here / "input.yaml").write_text(yaml.safe_dump(CASES["input"] | {"fit": fit}))
    gracemaker()

    for name, rows in json.loads((FITS / "expected.json").read_text())[case].items():
        expected, found = pandas.json_normalize(rows), pandas.json_normalize(metrics(name))
        assert len(found) == len(expected) > 2
        for key in (key for key in expected if not key.startswith("total_time")):
            assert found[key][0] == pytest.approx(expected[key][0], rel=1e-9, nan_ok=True), key
            # Keras keeps its rates and its constants in float32.
            assert list(found[key]) == pytest.approx(list(expected[key]), rel=2e-4, nan_ok=True), (
                key
            )
