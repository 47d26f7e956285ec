"""Random, seeded damage to the files that a fit reads must give one of our own errors, or none."""

import contextlib
import copy
import json
import os
import random

import numpy as np
import pytest
import yaml
from support import ROOT
from support.fits import INPUT

from tensorpotential import load_model
from tensorpotential.errors import InputError, ModelError
from tensorpotential.model.formats.checkpoint import checkpoint_tensors
from tensorpotential.model.formats.fit_checkpoint import Progress, read_fit_state, write_fit_state
from tensorpotential.model.formats.tensor_bundle import write_bundle
from tensorpotential.potentials import get_preset
from tensorpotential.training.input import settings
from tensorpotential.training.input.reading import read_input
from tensorpotential.training.output.metrics_file import MetricsFile
from tensorpotential.utils import load_metrics
from tensorpotential.validation.report import learning_curves

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
FIT = ROOT / "tests" / "formats" / "fit.v1"
ODD = [None, True, 0, -1, 2, 0.5, 1e-320, 1e308, 10**400, float("nan"), float("inf")]
ODD += ["", "No", "None", "1e-3", "1e999", "auto", "~x", "a\0", "\x1b[2J"]
ODD += [[], [[]], [1, "x"], [None] * 4, {}, {"N": 1}, {1: None}, {None: 0, "Y": []}]


def places(node):
    """Each container with each of its keys."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damaged(document, rng, new_keys=()):
    document = copy.deepcopy(document)
    node, key = rng.choice(list(places(document)))
    if isinstance(node, dict) and new_keys and rng.random() < 0.5:
        key = rng.choice(new_keys(node) or [key])
    node[key] = copy.deepcopy(rng.choice(ODD))
    return document


def keys_that_go_with(node):
    schemas = [x.model_fields for x in vars(settings).values() if hasattr(x, "model_fields")]
    schemas += [get_preset(x).__signature__.parameters for x in ("FS", "GRACE_2LAYER_latest")]
    return [key for keys in schemas if set(node) <= set(keys) for key in keys]


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_settings(seed, here):
    rng, path = random.Random(seed), here / "input.yaml"
    deep = {"preset": "GRACE_2LAYER_latest", "kwargs": {"lmax": [1, 1], "max_order": 2}}
    inputs = sorted((ROOT / "tests" / "training" / "inputs").glob("*.yaml"))
    documents = [INPUT, INPUT | {"potential": deep}, yaml.safe_load(rng.choice(inputs).read_text())]
    for _ in range(100):
        path.write_text(yaml.safe_dump(damaged(rng.choice(documents), rng, keys_that_go_with)))
        with contextlib.suppress(InputError):
            read_input(path)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.slow
def test_the_stored_state(seed, here):
    """Behind sound checksums. What is accepted can be saved again."""
    rng, model, refused = random.Random(seed), load_model(FIT), 0
    arrays = [np.array(x) for x in (1, -1, 0.5, np.nan, [1, 1], [])] + [np.array(b"x", object)]
    for _ in range(40):
        progress = json.dumps(damaged(Progress().model_dump(), rng)).encode()
        beside = {"fit/version": np.array(1, np.int32), "fit/progress": np.array(progress, object)}
        if rng.random() < 0.5:
            beside["fit/progress"] = np.array(b"{}", object)
            beside[rng.choice([*beside, "fit/optimizer/weights/R/crad"])] = rng.choice(arrays)
        if rng.random() < 0.3:
            beside = {
                f"optimizer/_{x}": rng.choice(arrays) for x in ("iterations", "learning_rate")
            }
        write_bundle(here / "checkpoint", checkpoint_tensors(model, beside=beside))
        try:
            state = read_fit_state(model, here / "checkpoint")
        except ModelError as error:
            refused += 1
            assert "checkpoint" in str(error)
        else:
            write_fit_state(state, here / "again")
    assert 0 < refused < 40


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.slow
def test_metrics_on_a_restart(seed, here):
    rng, file = random.Random(seed), MetricsFile(here / "test_metrics.yaml")
    rows = [{"epoch": k, "total_loss/test": 1 / k} for k in range(1, 9)]
    for k in range(100):
        lines = [json.dumps(row) for row in damaged(damaged(rows, rng), rng)]
        text = bytearray("".join(f"- {line}\n" for line in lines).encode())
        text[rng.randrange(len(text))] = rng.randrange(256)
        file.path.write_bytes(text[: rng.randrange(len(text) // 2, 2 * len(text))])
        file.rewind(6)
        file.append({"epoch": 7})
        assert file.rows()[-1] == {"epoch": 7}
        assert len(file.rows()) == len(file.path.read_bytes().splitlines())
        if k % 25 == 0:
            learning_curves.section({"test": file.rows()}, 7)


def test_metrics_that_an_editor_has_saved_are_not_lost(here):
    file = MetricsFile(here / "test_metrics.yaml")
    file.path.write_bytes(b'\xef\xbb\xbf- {"epoch": 1}\r\n\r\n- {"epoch": 2}\r\n- {"epo')
    file.rewind(5)
    assert file.rows() == [{"epoch": 1}, {"epoch": 2}] and len(os.listdir()) == 1
    file.path.write_text(reformatted := "- epoch: 1\n  step: 4\n")
    file.rewind(5)
    assert (here / "test_metrics.yaml.1.bak").read_text() == reformatted


def test_the_name_of_a_group_stays_text(here):
    names = ["No", "1e3", 'a: "b", {c} #\\', "\x1b\n\x85\u2028", "é钼🧪"]
    file, row = MetricsFile(here / "m.yaml"), {"groups": dict.fromkeys(names, 1e-5)}
    file.append(row)
    assert yaml.safe_load(file.path.read_bytes()) == file.rows() == [row]
    assert list(load_metrics(file.path)) == [f"groups.{name}" for name in names]
