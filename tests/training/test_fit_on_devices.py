"""Two replicas, each with half of a batch and half of the loss's weights, against one device."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT
from support.fits import SEED, gracemaker, labelled_cells, metrics, quick, set_up_fit, weights  # noqa: F401

SCRIPT = """
import os, sys
import tensorpotential.execution.tf, tensorflow as tf
from support import fits
if "-m" in sys.argv:
    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
fits.skip_exports(setattr)
sys.exit(fits.main(sys.argv[1:]))
"""


def set_up(folder, dtype, optimizer, replicas):
    loss = {"energy": {"weight": 6 / replicas}, "forces": {"weight": 2 / replicas}}
    fit = {"loss": loss, "batch_size": 4 // replicas, "optimizer": optimizer, "maxiter": 3}
    fit |= {} if optimizer == "Adam" else {"opt_params": None, "scheduler": None}
    set_up_fit(folder, labelled_cells(sizes=[1]), fit=fit, potential={"param_dtype": dtype})


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("kind", "dtype", "optimizer"),
    [
        ("mirrored", "float32", "Adam"),
        ("mirrored", "float64", "L-BFGS-B"),
        ("workers", "float32", "L-BFGS-B"),
        ("workers", "float64", "Adam"),
    ],
)
def test_two_replicas_fit_like_one_device(kind, dtype, optimizer, here):
    set_up(here, dtype, optimizer, replicas=1)
    gracemaker()
    set_up(here / "two", dtype, optimizer, replicas=2)
    configs = [{}]
    if kind == "workers":
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        tasks = ({"cluster": cluster, "task": {"type": "worker", "index": k}} for k in range(2))
        configs = [{"TF_CONFIG": json.dumps(task)} for task in tasks]
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))
    command = [sys.executable, "-c", SCRIPT, *["-m"] * (kind == "mirrored")]
    options = dict(cwd="two", stderr=subprocess.PIPE, text=True)
    processes = [subprocess.Popen(command, env=environment | x, **options) for x in configs]
    try:
        logs = [process.communicate(timeout=300)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), logs
    assert "Fitting on 2 CPU device(s)" in logs[0]
    assert all(" I - " in line or " W - " in line for log in logs for line in log.splitlines())
    assert not any("Iteration" in log for log in logs[1:])

    tolerance = 1e-10 if dtype == "float64" else 2e-4
    np.testing.assert_allclose(weights("two" / SEED), weights(), rtol=0, atol=tolerance)
    for name in ("train", "test"):
        one, two = ([row["mae/f_comp"] for row in metrics(name, x)] for x in (SEED, "two" / SEED))
        assert two == pytest.approx(one, rel=tolerance)
        assert one[-1] < 0.99 * one[0]
