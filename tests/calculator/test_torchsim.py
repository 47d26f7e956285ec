"""TorchSim needs Python 3.12, so its tests run in the environment of torchsim_env.sh."""

import os
import subprocess

import pytest
from support import MO_FS, ROOT, run_python

from tensorpotential.execution.native.library import library_path

PREFIX = ROOT / "build" / "torchsim"


@pytest.mark.skipif(not (PREFIX / "ready").exists(), reason="run tests/torchsim_env.sh first")
@pytest.mark.framework
def test_in_torchsim():
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GRACE_LIBRARY": str(library_path())}
    environment |= {"OMP_NUM_THREADS": "1"}
    command = [PREFIX / "bin/python", "-m", "pytest", "--noconftest", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [
            *command,
            "-W",
            "default::UserWarning",
            "--tb=short",
            ROOT / "tests/calculator/in_torchsim.py",
        ],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.slow
def test_each_missing_framework_says_what_to_install():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["jax", "torch", "torch_sim", "onnxruntime"]))
from tensorpotential.calculator import TPCalculator
from functools import partial
for attempt in [
    *(partial(__import__, "tensorpotential." + x) for x in ("jax", "torch", "torchsim")),
    *(partial(TPCalculator, {str(MO_FS)!r}, backend=x) for x in ("jax", "torch")),
    partial(TPCalculator, {str(ROOT / "tests/formats/linear.v1.onnx")!r}),
]:
    try:
        attempt()
    except ImportError as error:
        print(type(error).__name__, str(error).split("`")[1])
"""
    wanted = ["jax", "torch", "torch-sim-atomistic", "jax", "torch", "onnx onnxruntime tf2onnx"]
    done = run_python("-c", script)
    assert done.stdout.splitlines() == [f"MissingExtraError pip install {x}" for x in wanted]
