"""Writes the kernel file, *.kernels, which holds all that the launcher needs for one runtime file.

It is a safetensors file with the launches as JSON, the compiled kernels, and the weights in the
order in which those read them. cpp_export/runtime/cuda/kernel_file.cpp reads it. Unlike a model
file it holds code, so each installation makes its own.
"""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.execution.cuda.cubin_cache import compile_all
from tensorpotential.execution.cuda.generator.generate import device_header, generate
from tensorpotential.execution.cuda.generator.plan import (
    Buffer,
    Launch,
    Plan,
    Stage,
    UnsupportedError,
    Value,
)
from tensorpotential.execution.cuda.generator.settings import Tuning
from tensorpotential.execution.cuda.nvrtc import find_compiler
from tensorpotential.model.formats import runtime_file
from tensorpotential.program.inference import BOND_GRADIENT, ENERGY
from tensorpotential.program.schedule import Schedule

FORMAT_VERSION = "1"
SUFFIX = ".kernels"

_log = logging.getLogger(__name__)


def common_source() -> str:
    """The source of the kernels that are the same for every model."""
    path = Path(__file__).parent / "common_kernels.cu"
    return device_header() + path.read_text(encoding="utf-8")


def plans_for(
    schedule: Schedule, precision: str, architecture: int, tuning: Tuning
) -> dict[str, Plan]:
    """Generate a plan for each output. One that the generator cannot write is left to the CPU."""
    plans = {}
    for output in sorted(schedule.program.outputs.keys() - {BOND_GRADIENT}):
        try:
            plans[output] = generate(schedule, output, precision, architecture, tuning)
        except UnsupportedError as error:
            _log.warning("The CPU will compute the %s, since the GPU lacks %s", output, error)
    return plans


def encode(
    runtime_content: bytes,
    precisions: Sequence[str],
    architectures: Sequence[int],
    driver_version: int | None = None,
    tuning: Tuning | None = None,
) -> bytes:
    """Generate and compile the kernels for a runtime file, which the runtime has accepted.

    There is one *build* for each precision and architecture. See `find_compiler` for the numbers.
    """
    compilers = {x: find_compiler(x, driver_version) for x in architectures}
    schedule, arrays, builds = runtime_file.schedule_in(runtime_content), _Arrays(), []
    for architecture, compiler in compilers.items():
        for precision in precisions:
            plans = plans_for(schedule, precision, architecture, tuning or Tuning())
            kernels = {
                (name, source): None for x in plans.values() for name, source in x.sources.items()
            }
            sources = [common_source(), *(source for _, source in kernels)]
            cubins = compile_all(sources, architecture, compiler)
            numbers = {kernel: k for k, kernel in enumerate(kernels)}
            build = {
                "precision": precision,
                "architecture": architecture,
                "common": arrays.add(cubins[sources[0]]),
                "kernels": [{"name": name, "cubin": arrays.add(cubins[x])} for name, x in kernels],
                "plans": {
                    output: _PlanWriter(plan, numbers, arrays).describe(output == ENERGY)
                    for output, plan in plans.items()
                },
            }
            builds.append(build)
    description = {
        "runtime_checksum": runtime_file.checksum_of(runtime_content),
        "elements": list(schedule.program.elements),
        "builds": builds,
    }
    return runtime_file.pack(description, arrays, FORMAT_VERSION, key="grace_kernels")


class _Arrays(dict[str, np.ndarray]):
    """The file's arrays of bytes. Each is named by its hash, so builds share equal weights."""

    def add(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()[:24]
        self[name] = np.frombuffer(content, np.uint8)
        return name


class _PlanWriter:
    """Converts a plan to JSON's types. `kernels` numbers each pair of a name and a source."""

    def __init__(self, plan: Plan, kernels: dict[tuple[str, str], int], arrays: _Arrays) -> None:
        self._plan, self._arrays = plan, arrays
        self._kernels = {name: kernels[name, source] for name, source in plan.sources.items()}
        buffers = dict.fromkeys(x for launch in plan.launches for x in launch.buffers)
        self._numbers = {buffer: k for k, buffer in enumerate(buffers)}
        self._offsets = plan.scratch_offsets()
        self._atom_scratch = max((k + x.bytes for x, k in self._offsets.items()), default=0)
        self._bond_scratch = 0
        for buffer in buffers:
            if buffer.life == "chunk" and buffer.per_batch:
                self._offsets[buffer] = self._bond_scratch
                self._bond_scratch += buffer.bytes

    def describe(self, has_gradient: bool) -> dict[str, Any]:
        plan = self._plan
        return {
            "buffers": list(map(self._buffer, self._numbers)),
            "atom_scratch": self._atom_scratch,
            "bond_scratch": self._bond_scratch,
            "geometry": self._launch(plan.geometry),
            "stages": list(map(self._stage, plan.without_gradient().stages)),
            "gradient_stages": list(map(self._stage, plan.stages if has_gradient else [])),
            "output": self._value(plan.output),
        }

    def _buffer(self, buffer: Buffer) -> dict[str, Any]:
        in_chunk = "chunk of bonds" if buffer.per_batch else "chunk of atoms"
        role = {"given": buffer.name, "chunk": in_chunk}.get(buffer.life, buffer.life)
        entry = {"role": role, "bytes": buffer.bytes, "offset": self._offsets.get(buffer, 0)}
        if buffer.data is not None:
            entry["data"] = self._arrays.add(buffer.data.tobytes())
        return entry

    def _launch(self, launch: Launch) -> dict[str, Any]:
        return {
            "kernel": self._kernels[launch.name],
            "threads": launch.threads,
            "group": launch.group,
            "blocks": launch.blocks,
            "arguments": [
                {"buffer": self._numbers[x.buffer], "whole": x.whole} for x in launch.arguments
            ],
        }

    def _value(self, value: Value) -> dict[str, Any]:
        shape = {"rows": value.rows, "channels": value.channels}
        return {"buffer": self._numbers[value.buffer], "double": value.ctype == "double", **shape}

    def _stage(self, stage: Stage) -> dict[str, Any]:
        return {
            "launches": list(map(self._launch, stage.launches)),
            "gathered": list(map(self._value, stage.gathered)),
            "scattered": list(map(self._value, stage.scattered)),
        }
