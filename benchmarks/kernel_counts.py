"""What is known of the CUDA kernels without a GPU: their memory traffic, registers and spills."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from wide_models import made_here

from tensorpotential.execution.cuda.generator.generate import generate
from tensorpotential.execution.cuda.generator.plan import Plan
from tensorpotential.execution.cuda.generator.settings import Tuning
from tensorpotential.execution.cuda.nvrtc import find_compiler
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.program.inference import ENERGY, for_inference
from tensorpotential.program.schedule import schedule

BATCHES = 2  # of 32 bonds for each atom


def traffic(plan: Plan) -> int:
    """The bytes for one atom, if each launch moves each of its buffers once.

    This leaves out the weights, the spline tables, and what is read again for each neighbour.
    """
    launches = [x for stage in plan.stages for x in [plan.geometry, *stage.launches]]
    return sum(x.bytes * (BATCHES if x.per_batch else 1) for y in launches for x in y.buffers)


def show(models: list[str], architecture: int) -> None:
    compiler = find_compiler(architecture)

    def resources(source: str) -> tuple[int, int, float]:
        started = time.thread_time()
        log = compiler.compile_with_log(source, architecture, "--ptxas-options=-v")[1]
        found = (re.search(x, log) for x in (r"Used (\d+) registers", r"(\d+) bytes spill stores"))
        return *(int(x[1]) for x in found), time.thread_time() - started

    print("NVRTC {}.{},".format(*compiler.version), f"sm_{architecture}")
    print(
        "| Model | Kernels | Traffic, MB | µs at 3 TB/s | Most registers | Kernels that spill "
        "| Most spilled bytes | Kept, kB | Seconds to compile |"
    )
    for name in models:
        model = made_here(name)
        program = for_inference(model.lowered.program, model.weights, tables=model.dtype)
        plan = generate(schedule(program), ENERGY, model.dtype, architecture, Tuning())
        with ThreadPoolExecutor(usable_cpus()) as pool:
            registers, spills, seconds = zip(
                *pool.map(resources, plan.sources.values()), strict=True
            )
        buffers = {x for launch in plan.launches for x in launch.buffers}
        kept = sum(x.bytes for x in buffers if x.life in ("kept", "summed"))
        print(
            f"| `{name}` | {len(plan.launches)} | {traffic(plan) / 1e6:.2f} "
            f"| {traffic(plan) / 3e6:.2f} | {max(registers)} | {sum(map(bool, spills))} "
            f"| {max(spills)} | {kept / 1e3:.1f} | {sum(seconds):.0f} |",
            flush=True,
        )
