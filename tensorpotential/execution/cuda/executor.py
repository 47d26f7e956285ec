"""The native runtime with its CUDA engine, and the choice between the GPU and the CPU."""

import logging
import os
import weakref
from ctypes import c_void_p
from dataclasses import dataclass
from pathlib import Path

from tensorpotential.errors import CudaError, GpuCheckError, InstallationError
from tensorpotential.execution import verdicts
from tensorpotential.execution.cuda import kernel_file
from tensorpotential.execution.cuda.cards import describe_card
from tensorpotential.execution.cuda.generator.settings import Tuning
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.native.library import check
from tensorpotential.model.formats import runtime_file
from tensorpotential.program.cost import multiply_adds

# A step on a GPU takes up to about a millisecond however few the atoms, because it is dozens of
# launches. A CPU core takes a fixed time for each atom's bonds, and then that of the arithmetic.
_GPU_SECONDS = 1e-3
_CPU_SECONDS_PER_ATOM, _CPU_MULTIPLY_ADDS_PER_SECOND = 1e-5, 2.5e10
_FEWEST_ATOMS_PER_THREAD = 4

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CudaOptions:
    """How to use the CUDA engine.

    If it `is_required`, every call goes to the card, and a card that cannot be used is an error.
    Otherwise the CPU takes small structures, and all of them if the card cannot be used.
    """

    card: int = 0
    is_required: bool = True
    kernels: Path | None = None  # a kernel file to use instead of compiling
    tuning: Tuning | None = None


class CudaExecutor(NativeExecutor):
    """Runs a runtime file on a GPU. The runtime itself leaves to the CPU what the GPU lacks."""

    def __init__(
        self, content: bytes, precision: str, threads: int | None, options: CudaOptions
    ) -> None:
        super().__init__(content, precision, threads)
        self._content, self._precision, self._options = content, precision, options
        work = sum(map(multiply_adds, runtime_file.schedule_in(content).program.nodes))
        self._cpu_seconds_per_atom = _CPU_SECONDS_PER_ATOM + work / _CPU_MULTIPLY_ADDS_PER_SECOND
        self._on_card: c_void_p | None = None
        self._owner: int | None = None  # the process that has tried to open the card
        if options.is_required:
            self._open_card()

    def _model_for(self, atoms: int) -> c_void_p:
        if not atoms or not (self._options.is_required or self._is_faster_on_gpu(atoms)):
            return self._model
        if self._owner != os.getpid():
            self._open_card()
        return self._on_card or self._model

    def _is_faster_on_gpu(self, atoms: int) -> bool:
        """Estimate this. Measuring would let the clock decide the last digits of a result."""
        threads = min(self.threads, max(1, atoms // _FEWEST_ATOMS_PER_THREAD))
        return atoms * self._cpu_seconds_per_atom / threads > _GPU_SECONDS

    def _open_card(self) -> None:
        self._on_card = None
        try:
            self._on_card = self._moved_to_card()
        except (CudaError, InstallationError, MemoryError) as error:
            if self._options.is_required:
                raise
            _log.warning("Running on the CPU, because %s", error)
        self._owner = os.getpid()

    def _moved_to_card(self) -> c_void_p:
        """Compile the kernels, and have the runtime load them and check them against the CPU."""
        library, options, moved = self._library, self._options, c_void_p()
        card = describe_card(options.card)
        key = verdicts.key_of(self._content, "cuda", self._precision, card)
        if not options.is_required and (complaint := verdicts.recall(key)):
            raise GpuCheckError(f"{complaint} With backend='cuda' it is checked again.")
        try:
            if options.kernels:
                path = os.fsencode(options.kernels)
                check(library.grace_model_on_cuda(self._model, options.card, path, moved))
            else:
                target = [self._precision], [card.architecture], card.driver_version
                kernels = kernel_file.encode(self._content, *target, options.tuning)
                arguments = options.card, kernels, len(kernels), moved
                check(library.grace_model_on_cuda_bytes(self._model, *arguments))
        except GpuCheckError as error:
            verdicts.remember(key, str(error))
            raise
        verdicts.remember(key, "")
        weakref.finalize(self, library.grace_model_free, moved).atexit = False
        _log.info("Using card %d, %s, which agrees with the CPU", options.card, card.name)
        return moved
