"""Two devices, each with half of a batch and half of the loss's weights, against one device."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from support import ROOT
from support.fits import SEED, gracemaker, labelled_cells, metrics, quick, set_up_fit, weights  # noqa: F401
from support.lammps import ENVIRONMENT, PREFIX, needs_lammps

needs_mpi = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("mpi4py"), reason="needs mpi4py"),
    needs_lammps,  # whose environment has mpirun
]
MPIRUN = [PREFIX / "bin" / "mpirun", "-n", "2", "--oversubscribe"]
WITH_MPI = ENVIRONMENT | {"MPI4PY_LIBMPI": str(PREFIX / "lib" / "libmpi.so.40")}
SCRIPT = """
import os, sys
from support import fits
if "-m" in sys.argv:
    from tensorpotential.execution.tf import tf
    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
fits.skip_exports(setattr)
sys.exit(fits.main(sys.argv[1:]))
"""


def set_up(folder, dtype, optimizer, devices):
    loss = {"energy": {"weight": 6 / devices}, "forces": {"weight": 2 / devices}}
    fit = {"loss": loss, "batch_size": 4 // devices, "optimizer": optimizer, "maxiter": 3}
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
        pytest.param("mirrored", "float32", "Adam", marks=pytest.mark.framework),
        pytest.param("mirrored", "float64", "L-BFGS-B", marks=pytest.mark.framework),
        pytest.param("workers", "float32", "L-BFGS-B", marks=pytest.mark.framework),
        pytest.param("workers", "float64", "Adam", marks=pytest.mark.framework),
        pytest.param("mpi", "float64", "Adam", marks=needs_mpi),
        pytest.param("mpi", "float32", "L-BFGS-B", marks=needs_mpi),
    ],
)
def test_two_devices_fit_like_one_device(kind, dtype, optimizer, here):
    set_up(here, dtype, optimizer, devices=1)
    gracemaker()
    set_up(here / "two", dtype, optimizer, devices=2)
    configs = [{}]
    if kind == "workers":
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        tasks = ({"cluster": cluster, "task": {"type": "worker", "index": k}} for k in range(2))
        configs = [{"TF_CONFIG": json.dumps(task)} for task in tasks]
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))
    command = [
        sys.executable,
        "-c",
        SCRIPT,
        *["-m", "--set=fit.trainer=tensorflow"] * (kind == "mirrored"),
    ]
    if kind == "mpi":
        command, environment = (
            [*MPIRUN, *command],
            WITH_MPI | {"PYTHONPATH": environment["PYTHONPATH"]},
        )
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


@pytest.mark.slow
@needs_lammps
@pytest.mark.skipif(not find_spec("mpi4py"), reason="needs mpi4py")
def test_a_rank_that_fails_ends_the_others(here):
    set_up_fit(here, fit={"export_final_model": False})
    script = """
import os, sys
from tensorpotential.cli.gracemaker import main
from tensorpotential.errors import FitError
from tensorpotential.training.objective import Objective
def fail(*arguments):
    raise FitError("only this rank fails.")
if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
    Objective.gradient = fail
sys.exit(main([]))
"""
    command = [*MPIRUN, sys.executable, "-c", script]
    done = subprocess.run(command, env=WITH_MPI, capture_output=True, text=True, timeout=120)
    assert done.returncode and "error: only this rank fails." in done.stderr
