"""Runs tf2onnx in a child process, because on some graphs it aborts the whole process."""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import safetensors.numpy

from tensorpotential._support.extras import missing
from tensorpotential._support.progress import working
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.program.schedule import Schedule
from tensorpotential.program.serialization import from_plain_data, to_plain_data

_TIME_LIMIT, _DEFAULT_SECONDS = "GRACE_ONNX_TIMEOUT", "900"
_CHILD = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tensorpotential.export.onnx.converter import _convert_in; _convert_in(sys.argv[2])"
)


def _time_limit() -> float:
    given = os.environ.get(_TIME_LIMIT) or _DEFAULT_SECONDS
    if not given.replace(".", "", 1).isdecimal() or not 0 < float(given) < 1e6:
        raise OptionError(f"{_TIME_LIMIT} cannot be {given!r}. Use a number of seconds.")
    return float(given)


def convert_in_child(schedule: Schedule, precision: str) -> bytes:
    """Convert a schedule to the bytes of an ONNX graph, within a time limit."""
    for module in ("onnx", "onnxruntime", "tf2onnx"):
        if find_spec(module) is None:
            raise missing(module, "onnx", "it is not installed")
    limit, (description, arrays) = _time_limit(), to_plain_data(schedule)
    with tempfile.TemporaryDirectory() as folder, working("Converting to ONNX"):
        Path(folder, "program").write_text(json.dumps({**description, "precision": precision}))
        Path(folder, "arrays").write_bytes(safetensors.numpy.save(arrays))
        try:
            child = subprocess.run(
                [sys.executable, "-c", _CHILD, json.dumps(list(map(str, sys.path))), folder],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
                timeout=limit,
            )
        except subprocess.TimeoutExpired:
            raise ModelError(
                f"tf2onnx did not finish within {limit:g} s. To wait longer, set {_TIME_LIMIT} to "
                "a number of seconds."
            ) from None
        if child.returncode == 0 and Path(folder, "graph").exists():
            return Path(folder, "graph").read_bytes()
    how = "failed" if child.returncode >= 0 else f"crashed ({signal.strsignal(-child.returncode)})"
    last_line = (child.stderr.decode(errors="replace").strip().splitlines() or ["no message"])[-1]
    raise ModelError(
        f"tf2onnx {how}: {last_line[:300].rstrip('.')}. Update tf2onnx and onnx, export fewer "
        "elements if memory ran out, or use another format."
    )


def _convert_in(folder: str) -> None:
    """The child's part: read the program from `folder`, and write the graph there."""
    from tensorpotential.export.onnx.graph import convert

    gc.disable()  # garbage collection would take a sixth of the time and free nothing
    description = json.loads(Path(folder, "program").read_text())
    arrays = safetensors.numpy.load(Path(folder, "arrays").read_bytes())
    graph = convert(from_plain_data(description, arrays), description["precision"])
    Path(folder, "graph").write_bytes(graph)
