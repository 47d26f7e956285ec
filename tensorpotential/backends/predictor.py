"""One model, run by one backend."""

import logging
import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from tensorpotential.backends.executor import Detail, Executor, Prediction
from tensorpotential.backends.locks import ForkSafeLock
from tensorpotential.backends.native_executor import NativeExecutor
from tensorpotential.backends.numpy_executor import NumpyExecutor
from tensorpotential.chemistry import SYMBOLS
from tensorpotential.errors import ModelError, OptionError, StructureError, suggest
from tensorpotential.formats import runtime_file
from tensorpotential.formats.locate import AnyPath, load_model
from tensorpotential.formats.runtime_file import RuntimeFile
from tensorpotential.limits import MAX_THREADS
from tensorpotential.model import Model
from tensorpotential.neighbors.structure import Structure
from tensorpotential.precision import precision_name
from tensorpotential.program.inference import for_inference

BACKENDS = ("auto", "native", "numpy")

# A model of more elements is compiled for those met so far; for all once that has happened often.
_FEW_ELEMENTS = 4
_MOST_PARTIAL_COMPILATIONS = 3

_log = logging.getLogger(__name__)


def open_model(model: Any, checkpoint: AnyPath | None) -> Model | RuntimeFile:
    if not isinstance(model, (Model, str, os.PathLike)):
        raise OptionError(f"the model must be a path or a Model, not a {type(model).__name__}.")
    if not isinstance(model, Model):
        path = Path(model).expanduser()
        if not runtime_file.is_runtime_file(path):
            return load_model(path, checkpoint)
    if checkpoint is not None:
        raise OptionError(f"{model} has its own weights. Leave out checkpoint=.")
    return model if isinstance(model, Model) else runtime_file.read_runtime_file(path)


class Predictor:
    """Copies and pickles carry the model, and compile it anew."""

    def __init__(
        self,
        model: Model | RuntimeFile,
        backend: str = "auto",
        precision: Any = None,
        exact: bool = False,
        threads: int | None = None,
    ) -> None:
        if backend not in BACKENDS:
            raise OptionError(f"there is no backend {backend!r}. {suggest(backend, BACKENDS)}")
        if threads is not None and not (
            isinstance(threads, Integral) and 0 < threads <= MAX_THREADS
        ):
            raise OptionError(f"threads cannot be {threads!r}. Use 1 to {MAX_THREADS}, or None.")
        if exact and isinstance(model, RuntimeFile) and not model.exact:
            raise OptionError(
                f"{model.path} holds spline tables, so it cannot be run with exact=True. "
                "Use its model.yaml, or write the file with exact=True."
            )
        self.model = model
        self.backend = "native" if backend == "auto" else backend
        self.exact = bool(exact)
        self.threads = None if threads is None else int(threads)
        if isinstance(model, Model):
            default, self.cutoffs = model.dtype, model.lowered.program.cutoffs
            self.has_pair_cutoffs = model.lowered.has_pair_cutoffs
        else:
            default, self.cutoffs = model.precision, model.cutoffs
            self.has_pair_cutoffs = model.has_pair_cutoffs
        self.precision = default if precision is None else precision_name(precision)

        self._lock = ForkSafeLock()
        self._compilations = 0
        self._compiled: tuple[Executor, np.ndarray] | None = None
        if isinstance(model, RuntimeFile) or len(model.elements) <= _FEW_ELEMENTS:
            self._compile(model.elements)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.model, self.backend, self.precision, self.exact, self.threads)

    @property
    def elements(self) -> tuple[str, ...]:
        return self.model.elements

    def predict(self, structure: Structure, detail: Detail) -> Prediction:
        executor, species = self._prepare(structure.numbers)
        return executor.compute(structure, species, detail)

    def _prepare(self, numbers: np.ndarray) -> tuple[Executor, np.ndarray]:
        with self._lock:
            known = np.zeros(0, int)
            if self._compiled:
                executor, index_of_number = self._compiled
                species = index_of_number.take(numbers + 1, mode="clip")
                if species.min(initial=0) >= 0:
                    return executor, species
                known = np.flatnonzero(index_of_number >= 0) - 1
            self._check_elements(numbers)
            wanted = {SYMBOLS[number] for number in np.union1d(known, numbers)}
            if self._compilations >= _MOST_PARTIAL_COMPILATIONS:
                wanted = set(self.elements)
            self._compile(tuple(e for e in self.elements if e in wanted) or self.elements[:1])
            return self._prepare(numbers)

    def _check_elements(self, numbers: np.ndarray) -> None:
        for atom in np.flatnonzero(~np.isin(numbers, [SYMBOLS.index(e) for e in self.elements])):
            number = numbers[atom]
            symbol = SYMBOLS[number] if 0 <= number < len(SYMBOLS) else f"element {number}"
            raise StructureError(
                f"atom {atom} is {symbol}, but the model knows only {', '.join(self.elements)}. "
                f"Use a model that was fitted to {symbol}."
            )

    def _compile(self, elements: tuple[str, ...]) -> None:
        index_of_number = np.full(len(SYMBOLS) + 2, -1, np.int32)  # with a guard at either end
        index_of_number[[SYMBOLS.index(symbol) + 1 for symbol in elements]] = range(len(elements))
        self._compiled = self._executor(elements), index_of_number
        self._compilations += 1

    def _executor(self, elements: tuple[str, ...]) -> Executor:
        model = self.model
        if self.backend == "numpy":
            _log.info("Running in NumPy, in %s", self.precision)
            if isinstance(model, RuntimeFile):
                return NumpyExecutor(model.program(), self.precision)
            program = for_inference(model.lowered.program, model.weights, elements)
            return NumpyExecutor(program, self.precision)

        if isinstance(model, RuntimeFile):
            try:
                native = NativeExecutor(model.content, self.precision, self.threads)
            except ModelError as error:
                raise ModelError(f"{model.path}: {error}") from None
        else:
            tables = None if self.exact else self.precision
            program = for_inference(model.lowered.program, model.weights, elements, tables)
            content = runtime_file.encode(program, self.precision)
            native = NativeExecutor(content, self.precision, self.threads)
        details = self.precision, native.instruction_set, native.threads
        _log.info("Running natively, in %s, with %s kernels on %d threads", *details)
        return native
