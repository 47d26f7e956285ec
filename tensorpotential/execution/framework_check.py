"""Compares TensorFlow, JAX or PyTorch on a GPU with the native runtime on the CPU.

A framework on a GPU may round matrix products to 10 bits, or meet a fault of its compiler, and give
numbers that look plausible. The CUDA engine makes the same check in C++.
"""

import sys
from collections.abc import Sequence

from tensorpotential.errors import CudaError, GpuCheckError, StructureError
from tensorpotential.execution import verdicts
from tensorpotential.execution.agreement import executor_deviation
from tensorpotential.execution.cuda.cards import describe_card
from tensorpotential.execution.executor import Executor
from tensorpotential.execution.native.executor import NativeExecutor

_TOLERANCES = {"float64": 1e-8, "float32": 2e-4}


def check_on_gpu(
    executor: Executor,
    backend: str,
    runtime_content: bytes,
    precision: str,
    elements: Sequence[str],
    accepts_old_failure: bool,
) -> None:
    """Raise a GpuCheckError unless `executor` gives the results of this runtime file.

    The check takes a compilation, so it is made once for each model, framework, card and driver.
    One that has failed is made again, unless `accepts_old_failure`.
    """
    try:
        card = describe_card(0)
    except CudaError:  # a framework may have another maker's GPU
        card = None
    version = sys.modules[backend].__version__
    key = verdicts.key_of(runtime_content, backend, str(version), precision, card)
    complaint = verdicts.recall(key)
    if complaint is None or (complaint and not accepts_old_failure):
        on_cpu = NativeExecutor(runtime_content, precision)
        try:
            executor_deviation(on_cpu, on_cpu, elements)
        except StructureError:  # the model overflows on the test structures, so they show nothing
            return
        try:
            found = executor_deviation(on_cpu, executor, elements)
        except StructureError:
            found = float("inf")
        complaint = (
            ""
            if found <= _TOLERANCES[precision]
            else (
                f"{backend} on the GPU has failed its check against the CPU: its results differ by "
                f"{found:.1e} of their size. Use another backend."
            )
        )
        verdicts.remember(key, complaint)
    if complaint:
        raise GpuCheckError(complaint)
