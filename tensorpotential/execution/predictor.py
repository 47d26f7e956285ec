"""One model, run by one backend."""

import contextlib
import logging
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_THREADS
from tensorpotential._support.locks import ForkSafeLock
from tensorpotential._support.precision import precision_name
from tensorpotential.errors import InstallationError, ModelError, OptionError
from tensorpotential.execution.choice import FRAMEWORKS, choose_backend, framework_module
from tensorpotential.execution.chunked.executor import ChunkExecutor
from tensorpotential.execution.executor import Detail, Executor, Prediction
from tensorpotential.execution.hessian import hessian_rows
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.native.machine import usable_cpus
from tensorpotential.execution.numpy_executor import NumpyExecutor
from tensorpotential.execution.onnx_executor import OnnxExecutor
from tensorpotential.execution.structure import Structure, species_of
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

# A model of more elements is compiled for those met so far; for all once that has happened often.
_FEW_ELEMENTS = 4
_MOST_PARTIAL_COMPILATIONS = 10  # these cost about as much as one for 89 elements
_COMPILED = ("tensorflow", "jax")  # these take too long to do it more than once

_log = logging.getLogger(__name__)


class Predictor:
    """Copies and pickles carry the model, and compile it anew."""

    def __init__(
        self,
        model: Source,
        backend: str = "auto",
        precision: Any = None,
        exact: bool = False,
        threads: int | None = None,
        descriptor_sources: dict[str, str] | None = None,
        quiet: bool = False,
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
        self._options = backend, precision, exact, threads, descriptor_sources, quiet
        self.model = model
        self.backend = choose_backend(backend, seek_gpu=isinstance(model, (Model, RuntimeFile)))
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
            self._accept_opaque(model, backend not in ("auto", "tensorflow") or bool(precision))
        if isinstance(model, OnnxFile) or backend == "onnx":
            self._accept_onnx(backend)

        self._lock = ForkSafeLock()
        self._compilations = 0
        self._descriptors: dict[str, Descriptor] = {}
        self._compiled: tuple[Executor, np.ndarray] | None = None
        is_cheap_to_repeat = isinstance(model, Model) and self.backend not in _COMPILED
        if not is_cheap_to_repeat or len(model.elements) <= _FEW_ELEMENTS:
            self._compile(model.elements)

    @classmethod
    def for_checking(cls, model: Model | RuntimeFile) -> "Predictor":
        """As accurate as can be had quickly."""
        try:
            return cls(model, "native", "float64", isinstance(model, Model), quiet=True)
        except InstallationError:
            return cls(model, "numpy", "float64", quiet=True)

    def _accept_opaque(self, model: OpaqueSavedModel, needs_architecture: bool) -> None:
        if needs_architecture:
            raise ModelError(
                f"{model.path} runs only through TensorFlow, in its own precision: {model.advice}"
            )
        self.backend = "tensorflow"
        if not self._quiet:
            _log.warning("Running %s slowly, through TensorFlow: %s", model.path, model.advice)

    def _accept_onnx(self, backend: str) -> None:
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
        return Predictor(model, *self._options)

    @property
    def elements(self) -> tuple[str, ...]:
        return self.model.elements

    def predict(self, structure: Structure, detail: Detail) -> Prediction:
        executor, species = self.prepare(structure.numbers)
        return executor.compute(structure, species, detail)

    def hessian_rows(self, structure: Structure, atoms: Sequence[int]) -> np.ndarray:
        """In float64 and without spline tables, whatever the options."""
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
        """What the heat flux needs; see NativeExecutor. It runs natively, whatever the backend."""
        if not isinstance(self.model, (Model, RuntimeFile)):
            raise OptionError(
                f"{self.model.path} cannot give the heat flux. Pass the model.yaml that it comes "
                "from, or a runtime file."
            )
        native = self if self.backend == "native" else self._native_twin
        executor, species = native.prepare(structure.numbers)
        assert isinstance(executor, NativeExecutor)
        return executor.flux_terms(structure, species)

    @cached_property
    def _native_twin(self) -> "Predictor":
        exact = isinstance(self.model, Model)  # as in every other backend
        return Predictor(self.model, "native", self.precision, exact, self.threads, quiet=True)

    def provide(self, name: str) -> None:
        """Make a descriptor part of the program, or say why that cannot be."""
        if isinstance(self.model, (RuntimeFile, OnnxFile)):
            kind = self.model.kind
            raise OptionError(f"{kind} has no {name}. Pass the model that it comes from.")
        with self._lock:
            if isinstance(self.model, Model) and name not in self._descriptors:
                reduction = self._descriptor_sources.get(name, AUTO)
                self._descriptors[name] = find_descriptor(self.model, name, reduction)
                self._compiled = None

    def descriptor(self, structure: Structure, name: str) -> np.ndarray:
        self.provide(name)
        executor, species = self.prepare(structure.numbers)
        if (found := self._descriptors.get(name)) is None:
            return executor.output(structure, species, name, 0)
        size = found.node.rows * found.node.channels
        return executor.output(structure, species, name, size)[:, found.picks]

    def prepare(self, numbers: np.ndarray) -> tuple[Executor, np.ndarray]:
        """An executor that knows these elements, and each atom's species in it."""
        with self._lock:
            known = np.zeros(0, int)
            if self._compiled:
                executor, index_of_number = self._compiled
                species = index_of_number.take(numbers + 1, mode="clip")
                if species.min(initial=0) >= 0:
                    return executor, species
                known = np.flatnonzero(index_of_number >= 0) - 1
            species_of(numbers, self.elements)  # says which atom is of an unknown element
            wanted = {SYMBOLS[number] for number in np.union1d(known, numbers)}
            if self._compilations >= _MOST_PARTIAL_COMPILATIONS or self.backend in _COMPILED:
                wanted = set(self.elements)
            self._compile(tuple(e for e in self.elements if e in wanted) or self.elements[:1])
            return self.prepare(numbers)

    def _compile(self, elements: tuple[str, ...]) -> None:
        index_of_number = np.full(len(SYMBOLS) + 2, -1, np.int32)  # with a guard at either end
        index_of_number[[SYMBOLS.index(symbol) + 1 for symbol in elements]] = range(len(elements))
        executor, where = self._executor(elements)
        self._compiled = executor, index_of_number
        self._compilations += 1
        if not self._quiet:
            _log.info("Running %s", where)

    def _program(self, elements: tuple[str, ...], tables: str | None = None) -> Program:
        if isinstance(self.model, RuntimeFile):
            return self.model.schedule().program
        assert isinstance(self.model, Model)
        program = program_with(self.model, self._descriptors)
        return for_inference(program, self.model.weights, elements, tables)

    def _natively(self, file: RuntimeFile) -> NativeExecutor:
        try:
            return NativeExecutor(file.content, self.precision, self.threads)
        except ModelError as error:
            raise ModelError(f"{file.path}: {error}") from None

    def _executor(self, elements: tuple[str, ...]) -> tuple[Executor, str]:
        model, precision = self.model, self.precision
        if isinstance(model, OpaqueSavedModel):
            from tensorpotential.execution.tf.signatures import SavedModelExecutor

            return SavedModelExecutor(model, self._quiet), "the SavedModel's own graph"
        if isinstance(model, OnnxFile):
            threads = self.threads or 1  # the operations are too small for more to be a sure gain
            return OnnxExecutor(model, threads), f"in onnxruntime, in {precision}, on the CPU"
        if isinstance(model, RuntimeFile) and self.backend != "native":
            with contextlib.suppress(InstallationError):
                self._natively(model)  # only the runtime checks that the nodes fit
        if self.backend == "numpy":
            return NumpyExecutor(self._program(elements), precision), f"in NumPy, in {precision}"
        if self.backend in FRAMEWORKS:
            kind = framework_module(self.backend).Framework
            if isinstance(model, RuntimeFile):
                plan = model.schedule()
            else:
                plan = schedule(self._program(elements), in_phases=False)
            chunked = ChunkExecutor(kind, plan, precision, self.threads or usable_cpus())
            return chunked, f"in {kind.name}, in {precision}, on the {chunked.framework.device}"

        if isinstance(model, RuntimeFile):
            native = self._natively(model)
        else:
            tables = None if self.exact else precision
            content = runtime_file.encode(self._program(elements, tables), precision)
            native = NativeExecutor(content, precision, self.threads)
        kernels = f"with {native.instruction_set} kernels on {native.threads} threads"
        return native, f"natively, in {precision}, {kernels}"
