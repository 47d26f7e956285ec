"""Upstream GRACE's `TPModel`, with the methods and keywords that its scripts use.

mutable_model.py keeps track of the instructions and the weights.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorpotential._support.precision import precision_name
from tensorpotential.compat.mutable_model import MutableModel
from tensorpotential.errors import OptionError, checks_keywords
from tensorpotential.export import writing
from tensorpotential.model import Model
from tensorpotential.model.descriptors import AUTO, find_descriptor
from tensorpotential.model.locate import AnyPath
from tensorpotential.model.summary import summarize


@dataclass(frozen=True)
class ExtractBasisFunctions:
    """Says which descriptors a `TPModel` returns, and from which reductions they come.

    "AUTO" means the first reduction to scalars for 1L_basis, and the last for 2L_basis.
    """

    reduce_1L_instruction_name: str = AUTO
    reduce_2L_instruction_name: str = AUTO
    extract_1L_basis: bool = True
    extract_2L_basis: bool = False


class TPModel(MutableModel):
    """A model whose instructions and weights can change. A calculator follows those changes.

    `instructions` is what `load_instructions` or a preset returns. If another `TPModel` has loaded
    a checkpoint for these instructions, this one starts from the same weights. Otherwise they are
    drawn at random, from `seed`.
    """

    @checks_keywords()
    def __init__(
        self,
        instructions: Mapping[str, Any] | Iterable[Any],
        compute_function: ExtractBasisFunctions | None = None,
        train_function: Any = None,  # used only within upstream GRACE's fits
        aux_compute: Any = None,
        *,
        name: str = "TPModel",
        seed: int = 42,
    ) -> None:
        if not isinstance(compute_function, (ExtractBasisFunctions, type(None))):
            raise OptionError("the compute function must be an ExtractBasisFunctions, or None.")
        if aux_compute:
            raise OptionError(
                "aux_compute is not supported. Leave it out: every export has `compute_energy`."
            )
        super().__init__(instructions, seed)
        self.name = name
        self.descriptor_sources = {}
        self._extracted: list[str] = []  # the descriptors that `compute` and exports return
        if chosen := compute_function:
            names = chosen.reduce_1L_instruction_name, chosen.reduce_2L_instruction_name
            self.descriptor_sources = {"1L_basis": names[0], "2L_basis": names[1]}
            self._extracted = ["1L_basis"] * chosen.extract_1L_basis
            self._extracted += ["2L_basis"] * chosen.extract_2L_basis
        self._jit_compile = True
        self._function: tuple[Model, Any] | None = None  # `compute`, and the model it was built for

    @checks_keywords()
    def build(
        self,
        param_dtype: Any = None,
        input_signature_float_dtype: Any = None,
        jit_compile: bool | None = None,
        *,
        float_dtype: Any = None,
        dtype: Any = None,
    ) -> None:
        """Set the dtype of the weights. A checkpoint that is loaded later brings its own.

        `input_signature_float_dtype` changes nothing, since `compute` takes bond vectors of either
        dtype.
        """
        if jit_compile is not None:
            self.decorate_compute_function(jit_compile=jit_compile)
        dtypes = {precision_name(x) for x in (param_dtype, float_dtype, dtype) if x is not None}
        if len(dtypes) > 1:
            raise OptionError(
                "the dtype is given as float32 and as float64. Give only param_dtype."
            )
        if dtypes:
            self._set_dtype(dtypes.pop())

    @checks_keywords("float_dtype")  # the name of the first argument in upstream GRACE 0.5
    def decorate_compute_function(
        self, input_signature_float_dtype: Any = None, jit_compile: bool = True, **others: Any
    ) -> None:
        """Say whether XLA compiles `compute`. The dtype changes nothing, as in `build`."""
        self._jit_compile, self._function = jit_compile, None

    def compute(self, input_data: Mapping[str, Any]) -> dict[str, Any]:
        """Evaluate the model with TensorFlow, with the inputs and outputs of a SavedModel."""
        from tensorpotential.execution.tf import graph
        from tensorpotential.execution.tf.arrays import without_tf32

        model, sources = self.snapshot(), self.descriptor_sources
        if self._function is None or self._function[0] is not model:
            found = {name: find_descriptor(model, name, sources[name]) for name in self._extracted}
            function = graph.FlatGraph(model, found).compute
            self._function = model, graph.compiled(function, self._jit_compile)
        with without_tf32():
            return self._function[1](graph.completed(input_data))

    @checks_keywords("separator", "separator_length")  # they only style upstream GRACE's text
    def summary(self, verbose: int = 1, **others: Any) -> str:
        """Describe the model as a table. `verbose` 1 adds the settings, and 2 the blocks."""
        model = self._current()
        return summarize(model.instructions.values(), model.lowered, model.dtype, verbose)

    @checks_keywords()
    def export_to_yaml(self, filename: AnyPath) -> None:
        """Export a linear or Finnis-Sinclair model as an FS file."""
        writing.export_fs_file(self.snapshot(), Path(filename).expanduser())

    @checks_keywords()
    def save_model(
        self,
        path: AnyPath,
        jit_compile: bool = True,
        input_signature_float_dtype: Any = None,
        gmm_uq_model: Any = None,
        *,
        float_dtype: Any = None,  # the name of the third argument in upstream GRACE 0.5
    ) -> None:
        """Write a SavedModel, which takes its inputs in float64."""
        refuse_gmm_uq_model(gmm_uq_model)
        for dtype in (input_signature_float_dtype, float_dtype):
            if precision_name(dtype or "float64") != "float64":
                raise OptionError("a SavedModel takes its inputs in float64. Leave out the dtype.")
        if set(self.descriptor_sources.values()) - {AUTO}:
            raise OptionError(
                "a SavedModel can have only the descriptors that AUTO selects. Use AUTO in "
                "ExtractBasisFunctions, or pass this TPModel to the calculator."
            )
        target = Path(path).expanduser()
        writing.export_saved_model(self.snapshot(), target, None, jit_compile, self._extracted)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_function": None}


def refuse_gmm_uq_model(given: object) -> None:
    """Raise if a script passes upstream GRACE's uncertainty model to an export."""
    if given is not None:
        raise OptionError(
            "leave out gmm_uq_model, and export with `grace_uq build`, which adds the grades."
        )
