"""Compiles one model for one backend, and runs it on structures."""

import logging
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential._support.limits import MAX_THREADS
from tensorpotential._support.locks import ForkSafeLock
from tensorpotential._support.precision import precision_name
from tensorpotential.errors import GpuCheckError, ModelError, OptionError
from tensorpotential.execution.choice import FRAMEWORKS, choose_backend, framework_module
from tensorpotential.execution.chunked.executor import ChunkExecutor
from tensorpotential.execution.cuda.cards import card_index, describe_card
from tensorpotential.execution.executor import Detail, Executor, Prediction
from tensorpotential.execution.framework_check import check_on_gpu
from tensorpotential.execution.hessian import hessian_rows
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.numpy_executor import NumpyExecutor
from tensorpotential.execution.onnx_executor import OnnxExecutor
from tensorpotential.execution.structure import Structure, find_species, species_of
from tensorpotential.model import Model
from tensorpotential.model.descriptors import AUTO, Descriptor, find_descriptor, program_with
from tensorpotential.model.formats import runtime_file
from tensorpotential.model.formats.onnx_file import OnnxFile
from tensorpotential.model.formats.runtime_file import RuntimeFile
from tensorpotential.model.formats.saved_model import OpaqueSavedModel
from tensorpotential.program.graph import Program
from tensorpotential.program.inference import for_inference
from tensorpotential.program.schedule import schedule

Source = Model | RuntimeFile | OpaqueSavedModel | OnnxFile

# A model with more elements than this is compiled only for those that it has met so far, which is
# faster and needs less memory. After several such compilations, it is compiled for all.
_FEW_ELEMENTS = 4
_MOST_PARTIAL_COMPILATIONS = 10  # together they cost about as much as one for 89 elements
_XLA_BACKENDS = ("tensorflow", "jax")  # these compile so slowly that they get all elements at once
NATIVE_BACKENDS = ("native", "cuda")  # the two engines of the native runtime

_log = logging.getLogger(__name__)


class Predictor:
    """One model, ready to be run by one backend.

    The options are those of `TPCalculator`. `descriptor_sources` names the instruction that each
    descriptor is taken from, and `quiet` switches off the log messages. A copy or a pickle holds
    only the model and the options, and compiles again.
    """

    def __init__(
        self,
        model: Source,
        backend: str = "auto",
        precision: Any = None,
        exact: bool = False,
        threads: int | None = None,
        descriptor_sources: dict[str, str] | None = None,
        quiet: bool = False,
        device: str | None = None,
        kernels: str | None = None,
    ) -> None:
        if threads is not None and not (
            isinstance(threads, Integral) and 0 < threads <= MAX_THREADS
        ):
            raise OptionError(f"threads cannot be {threads!r}. Use 1 to {MAX_THREADS}, or None.")
        if exact and isinstance(model, RuntimeFile) and not model.exact:
            raise OptionError(
                f"{model.path} holds spline tables, so it cannot be run with exact=True. "
                "Use its model.yaml, or write the file with exact=True."
            )
        self._options = (
            backend,
            precision,
            exact,
            threads,
            descriptor_sources,
            quiet,
            device,
            kernels,
        )
        self.model, self.requested_backend, self.device = model, backend, device
        if kernels is not None:
            _require_use_for_kernels(model, backend)
        self._kernels, backend = kernels, backend if kernels is None else "cuda"
        self._is_choice_free = backend == "auto"
        has_program = isinstance(model, (Model, RuntimeFile))
        self.backend = choose_backend(backend, device, seek_gpu=has_program, exact=exact)
        self.exact = bool(exact)
        self.threads = None if threads is None else int(threads)
        self._descriptor_sources, self._quiet = descriptor_sources or {}, quiet
        if isinstance(model, Model):
            default, self.cutoffs = model.dtype, model.lowered.program.cutoffs
            self.has_pair_cutoffs = model.lowered.has_pair_cutoffs
        else:
            default, self.cutoffs = getattr(model, "precision", "float64"), model.cutoffs
            self.has_pair_cutoffs = model.has_pair_cutoffs
        self.precision = default if precision is None else precision_name(precision)
        if isinstance(model, OpaqueSavedModel):
            self._use_tensorflow_graph(
                model, backend not in ("auto", "tensorflow") or bool(precision)
            )
        if isinstance(model, OnnxFile) or backend == "onnx":
            self._use_onnxruntime(backend)
        if backend == "cuda":
            describe_card(card_index(device) or 0)  # fail now, and not at the first structure

        self._lock = ForkSafeLock()
        self._compilations = 0
        self._descriptors: dict[str, Descriptor] = {}
        self._compiled: tuple[Executor, tuple[str, ...]] | None = None  # and its elements
        is_cheap_to_repeat = isinstance(model, Model) and self.backend not in _XLA_BACKENDS
        if not is_cheap_to_repeat or len(model.elements) <= _FEW_ELEMENTS:
            self._compile(model.elements)

    @classmethod
    def for_checking(cls, model: Model | RuntimeFile) -> "Predictor":
        """Make a predictor that is as accurate as possible, to compare exports with."""
        return cls(model, "native", "float64", isinstance(model, Model), quiet=True)

    def _use_tensorflow_graph(self, model: OpaqueSavedModel, needs_architecture: bool) -> None:
        """Choose the backend for a SavedModel whose architecture is unknown."""
        if needs_architecture:
            raise ModelError(
                f"{model.path} runs only through TensorFlow, in its own precision: {model.advice}"
            )
        self.backend = "tensorflow"
        if not self._quiet:
            _log.warning("Running %s slowly, through TensorFlow: %s", model.path, model.advice)

    def _use_onnxruntime(self, backend: str) -> None:
        """Choose the backend for an ONNX file, and refuse options that do not fit."""
        if not isinstance(file := self.model, OnnxFile):
            raise OptionError(
                "backend='onnx' runs an exported file. Write it with `grace_utils -p MODEL export "
                "--format onnx -n model.onnx`, and pass model.onnx."
            )
        if backend not in ("auto", "onnx") or self.precision != file.precision:
            raise OptionError(
                f"{file.path} runs only in onnxruntime, and in {file.precision}. Leave out "
                "backend= and precision=, or pass the model that it comes from."
            )
        self.backend = "onnx"

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model, *self._options)

    def with_model(self, model: Model) -> "Predictor":
        """Make a predictor for another model, with the same options."""
        return Predictor(model, *self._options)

    @property
    def elements(self) -> tuple[str, ...]:
        return self.model.elements

    def predict(self, structure: Structure, detail: Detail) -> Prediction:
        """Compute the energy of a structure, and as much more as `detail` asks for."""
        executor, species = self.prepare(structure.numbers)
        return executor.compute(structure, species, detail)

    def hessian_rows(self, structure: Structure, atoms: Sequence[int]) -> np.ndarray:
        """Compute the Hessian's rows for these atoms, as [atom, 3, all atoms, 3].

        This always uses float64 and no spline tables, whatever the options are.
        """
        model = self.model
        if not isinstance(model, Model) and not (isinstance(model, RuntimeFile) and model.exact):
            raise OptionError(
                f"{model.path} cannot give second derivatives. Pass the model.yaml that it comes "
                "from, or a runtime file that was exported with --exact."
            )
        present = {self.elements[k] for k in species_of(structure.numbers, self.elements)}
        program = self._program(tuple(sorted(present)) or self.elements[:1])
        species = species_of(structure.numbers, program.elements)
        natively = self.backend != "numpy"
        return hessian_rows(program, structure, species, atoms, natively, self.threads)

    def flux_terms(self, structure: Structure) -> tuple[np.ndarray, np.ndarray]:
        """Compute the terms of the heat flux. See `NativeExecutor.flux_terms`.

        Only the native runtime has them, so it is used whatever the backend is.
        """
        if not isinstance(self.model, (Model, RuntimeFile)):
            raise OptionError(
                f"{self.model.path} cannot give the heat flux. Pass the model.yaml that it comes "
                "from, or a runtime file."
            )
        native = self if self.backend in NATIVE_BACKENDS else self._native_predictor
        executor, species = native.prepare(structure.numbers)
        assert isinstance(executor, NativeExecutor)
        return executor.flux_terms(structure, species)

    @cached_property
    def _native_predictor(self) -> "Predictor":
        exact = isinstance(self.model, Model)  # the other backends have no tables either
        return Predictor(self.model, "native", self.precision, exact, self.threads, quiet=True)

    def add_descriptor(self, name: str) -> None:
        """Make a descriptor an output of the program, or raise if that is impossible."""
        if isinstance(self.model, (RuntimeFile, OnnxFile)):
            kind = self.model.kind
            raise OptionError(f"{kind} has no {name}. Pass the model that it comes from.")
        with self._lock:
            if isinstance(self.model, Model) and name not in self._descriptors:
                reduction = self._descriptor_sources.get(name, AUTO)
                self._descriptors[name] = find_descriptor(self.model, name, reduction)
                self._compiled = None

    def descriptor(self, structure: Structure, name: str) -> np.ndarray:
        """Compute a descriptor, such as "1L_basis", as [atom, entry]."""
        self.add_descriptor(name)
        executor, species = self.prepare(structure.numbers)
        if (found := self._descriptors.get(name)) is None:
            return executor.output(structure, species, name, 0)
        size = found.node.rows * found.node.channels
        return executor.output(structure, species, name, size)[:, found.picks]

    def prepare(self, numbers: np.ndarray) -> tuple[Executor, np.ndarray]:
        """Return an executor for these atomic numbers, and each atom's species in its program."""
        with self._lock:
            if self._compiled:
                executor, elements = self._compiled
                species = find_species(numbers, elements)
                if species.min(initial=0) >= 0:
                    return executor, species
            species_of(numbers, self.elements)  # raises if the model lacks one of the elements
            executor, elements = self.compile_for(numbers)
            return executor, find_species(numbers, elements)

    def compile_for(self, numbers: np.ndarray) -> tuple[Executor, tuple[str, ...]]:
        """Return an executor and its elements, which include those of `numbers`.

        Atomic numbers that the model does not know are ignored.
        """
        with self._lock:
            known = set(self._compiled[1] if self._compiled else ())
            species = np.unique(find_species(numbers, self.elements))
            wanted = known | {self.elements[k] for k in species if k >= 0}
            if not self._compiled or wanted != known:
                if (
                    self._compilations >= _MOST_PARTIAL_COMPILATIONS
                    or self.backend in _XLA_BACKENDS
                ):
                    wanted = set(self.elements)
                self._compile(tuple(e for e in self.elements if e in wanted) or self.elements[:1])
            assert self._compiled
            return self._compiled

    def _compile(self, elements: tuple[str, ...]) -> None:
        executor, where = self._executor(elements)
        self._compiled = executor, elements
        self._compilations += 1
        if not self._quiet:
            _log.info("Running %s", where)

    def _program(self, elements: tuple[str, ...], tables: str | None = None) -> Program:
        """Build the program for these elements. `tables` is as in `for_inference`."""
        if isinstance(self.model, RuntimeFile):
            return self.model.schedule().program
        assert isinstance(self.model, Model)
        program = program_with(self.model, self._descriptors)
        return for_inference(program, self.model.weights, elements, tables)

    def _in_runtime(self, elements: tuple[str, ...], on_cuda: bool) -> NativeExecutor:
        """Load the program into the native runtime, which also validates a runtime file."""
        model, precision = self.model, self.precision
        if isinstance(model, RuntimeFile):
            content = model.content
        else:
            tables = None if self.exact else precision
            content = runtime_file.encode(self._program(elements, tables), precision)
        try:
            if not on_cuda:
                return NativeExecutor(content, precision, self.threads)
            from tensorpotential.execution.cuda.executor import CudaExecutor, CudaOptions

            kernels = Path(self._kernels).expanduser() if self._kernels is not None else None
            options = CudaOptions(card_index(self.device) or 0, not self._is_choice_free, kernels)
            return CudaExecutor(content, precision, self.threads, options)
        except ModelError as error:
            if isinstance(model, RuntimeFile):
                raise ModelError(f"{model.path}: {error}") from None
            raise

    def _in_framework(self, elements: tuple[str, ...]) -> ChunkExecutor:
        """Make the executor of TensorFlow, JAX or PyTorch. On a GPU, it is checked first."""
        if isinstance(self.model, RuntimeFile):
            plan = self.model.schedule()
        else:
            plan = schedule(program := self._program(elements), in_phases=False)
        kind = framework_module(self.backend).Framework
        executor = ChunkExecutor(kind, plan, self.precision, self.threads or usable_cpus())
        if executor.framework.device == "GPU":
            if isinstance(self.model, RuntimeFile):
                content = self.model.content
            else:
                content = runtime_file.encode(program, self.precision)
            check_on_gpu(
                executor, self.backend, content, self.precision, elements, self._is_choice_free
            )
        return executor

    def _executor(self, elements: tuple[str, ...]) -> tuple[Executor, str]:
        """Make the backend's executor, and a phrase for the log that says how it runs."""
        model, precision = self.model, self.precision
        if isinstance(model, OpaqueSavedModel):
            from tensorpotential.execution.tf.signatures import SavedModelExecutor

            return SavedModelExecutor(model, self._quiet), "the SavedModel's own graph"
        if isinstance(model, OnnxFile):
            threads = self.threads or 1  # its operations are too small to gain from more
            return OnnxExecutor(model, threads), f"in onnxruntime, in {precision}, on the CPU"
        if isinstance(model, RuntimeFile) and self.backend not in NATIVE_BACKENDS:
            self._in_runtime(elements, on_cuda=False)  # only that validates the file
        if self.backend == "numpy":
            return NumpyExecutor(self._program(elements), precision), f"in NumPy, in {precision}"
        if self.backend in FRAMEWORKS:
            try:
                chunked = self._in_framework(elements)
            except GpuCheckError as error:
                if not self._is_choice_free:
                    raise
                _log.warning("Running on the CPU, because %s", error)
                self.backend = "native"
            else:
                framework = chunked.framework
                return chunked, f"in {framework.name}, in {precision}, on the {framework.device}"

        native = self._in_runtime(elements, on_cuda=self.backend == "cuda")
        where = f"with {native.instruction_set} kernels on {native.threads} threads"
        if self.backend == "cuda":
            where = (
                f"{where}, or on the GPU if that is faster"
                if self._is_choice_free
                else "on the GPU"
            )
        return native, f"natively, in {precision}, {where}"


def _require_use_for_kernels(model: Source, backend: str) -> None:
    if backend not in ("auto", "cuda"):
        raise OptionError(f"backend={backend!r} has no use for a kernel file. Leave out kernels=.")
    if not isinstance(model, RuntimeFile):
        raise OptionError(
            "a kernel file belongs to one runtime file. Pass the model.grace that it was made from."
        )
