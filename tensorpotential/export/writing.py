"""The exports, with one function for each format: checkpoint, FS, runtime file, CUDA kernels,
ONNX and SavedModel.

Each writes under a temporary name, reads the result back and checks it (checks.py). Only then does
the file get its real name. Where a function takes `original`, that is the model which `model` was
cast or reduced from, and the check compares with it.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tensorpotential._support.atomic_write import (
    destination,
    naming_file_in_errors,
    note_inputs,
    put_in_place,
    replace_folder,
    scratch_beside,
    write_atomically,
)
from tensorpotential._support.progress import working
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.execution.cuda import kernel_file
from tensorpotential.execution.native.executor import NativeExecutor
from tensorpotential.execution.predictor import Predictor
from tensorpotential.export.checks import EXACT, ROUNDED, TABULATED, check_grades, check_results
from tensorpotential.export.onnx.converter import convert_in_child
from tensorpotential.export.runtime_file import save_runtime_file
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.files import GradeFile
from tensorpotential.grades.graders import RuntimeFileGrader, SignatureGrader
from tensorpotential.instructions.model_yaml import ModelYaml, encode_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats import saved_model
from tensorpotential.model.formats.checkpoint import (
    checkpoint_tensors,
    encode_checkpoint,
    read_model,
    restore,
)
from tensorpotential.model.formats.fs_reader import is_fs_file, read_fs_file
from tensorpotential.model.formats.fs_writer import encode_fs_file
from tensorpotential.model.formats.onnx_file import read_onnx_file, with_metadata
from tensorpotential.model.formats.runtime_file import read_runtime_file
from tensorpotential.model.formats.tensor_bundle import write_bundle
from tensorpotential.program.inference import for_inference
from tensorpotential.program.schedule import schedule

_log = logging.getLogger(__name__)


def refuse_to_overwrite_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise if writing one of `outputs` would overwrite one of `inputs`.

    An output that is a folder must not contain an input either.
    """
    sources = [path.resolve() for path in inputs]
    note_inputs(sources)
    for output in outputs:
        for source in sources:
            if output.exists() and any(map(output.samefile, [source, *source.parents])):
                raise OptionError(
                    f"{output} would replace the input {source}. Choose another name."
                )


@contextlib.contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder beside `path`. An OSError is reported as one of `path`."""
    with naming_file_in_errors(path), working(f"Writing and checking {path}"):
        with scratch_beside(path) as scratch:
            yield scratch


@contextlib.contextmanager
def _trial_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write and check. If nothing is raised, it becomes `path`."""
    with _scratch_folder(path) as scratch:
        yield scratch / path.name
        put_in_place(scratch / path.name, path)
    _log.info("Wrote %s", path)


def save_with_checkpoint(model: Model, original: Model, yaml: Path, prefix: Path) -> None:
    """Write a model as a model.yaml and a checkpoint."""
    description = {yaml: encode_model_yaml(model.instructions, model.dtype)}
    tolerance = ROUNDED if (original.dtype, model.dtype) == ("float64", "float32") else EXACT
    data, index = ({path: x} for path, x in encode_checkpoint(model, prefix).items())
    with _scratch_folder(yaml) as trial:
        write_atomically({trial / x.name: y for x, y in (data | index | description).items()})
        copy = read_model(trial / yaml.name, trial / prefix.name)
        check_results(original, Predictor.for_checking(copy), tolerance, yaml)
    # If the process is killed here, it must not leave two files that load but do not belong
    # together. An old index does not fit the new data, so it is replaced last. A model.yaml that
    # did not exist before is written only after its checkpoint.
    write_atomically(data | (description | index if yaml.exists() else index | description))
    _log.info("Wrote %s and the checkpoint %s", yaml, prefix)


def save_checkpoint_alone(model: Model, prefix: Path, keyed_by_position: bool) -> None:
    """Write only the checkpoint, for a model.yaml that already exists.

    `keyed_by_position` says whether that model.yaml is an old one, which lists its instructions
    without keys.
    """
    description = ModelYaml(tuple(model.instructions.values()), keyed_by_position)
    tensors = checkpoint_tensors(model, keyed_by_position)
    with _scratch_folder(prefix) as trial:
        write_bundle(trial / prefix.name, tensors)
        copy = restore(description, trial / prefix.name)
        check_results(model, Predictor.for_checking(copy), EXACT, prefix)
    write_bundle(prefix, tensors)
    _log.info("Wrote the checkpoint %s", prefix)


def export_fs_file(model: Model, path: Path, original: Model | None = None) -> None:
    """Write an FS model as the YAML file that the pair style `grace/fs` reads."""
    if path.exists() and not is_fs_file(path) and path.stat().st_size:
        raise OptionError(
            f"{path} exists and is not an FS file. Choose another name, or remove it."
        )
    content = encode_fs_file(model)
    with _trial_file(path) as trial:
        write_atomically({trial: content})
        check_results(
            original or model, Predictor.for_checking(read_fs_file(trial)), TABULATED, path
        )


def export_runtime_file(
    model: Model,
    path: Path,
    elements: Sequence[str] | None = None,
    exact: bool = False,
    grades: GradeFile | None = None,
) -> None:
    """Write a runtime file (*.grace). `save_runtime_file` explains the arguments."""
    with _trial_file(path) as trial:
        save_runtime_file(model, trial, elements=elements, exact=exact, grades=grades)
        copy = Predictor.for_checking(read_runtime_file(trial))
        check_results(model, copy, EXACT if exact else TABULATED, path)
        if grades:
            check_grades(model, grades, RuntimeFileGrader(copy), copy.elements, "float64", path)


def export_kernel_file(
    runtime_content: bytes,
    path: Path,
    precisions: Sequence[str],
    architectures: Sequence[int],
    driver_version: int | None = None,
) -> None:
    """Write the CUDA kernels for a runtime file.

    Only a GPU can check this export, so the runtime does that whenever it loads the file.
    """
    NativeExecutor(runtime_content, precisions[0])  # refuses a program that is not sound
    with naming_file_in_errors(path), scratch_beside(path):  # a bad place fails before compiling
        content = kernel_file.encode(runtime_content, precisions, architectures, driver_version)
        write_atomically({path: content})
    _log.info("Wrote %s", path)


def export_onnx_file(model: Model, path: Path, original: Model | None = None) -> None:
    """Write an ONNX file. The conversion needs TensorFlow and tf2onnx."""
    if path.is_dir():
        raise OptionError(f"{path} is a folder. Choose another name.")
    _log.info("Converting the model with tf2onnx, which can take a minute")
    with _trial_file(path) as trial:
        plan = schedule(for_inference(model.lowered.program, model.weights), in_phases=False)
        try:
            content = with_metadata(convert_in_child(plan, model.dtype), model)
        except ModelError as error:
            raise ModelError(f"{path} was not written: {error}") from None
        write_atomically({trial: content})
        copy = Predictor(replace(read_onnx_file(trial), path=path), quiet=True)
        tolerance = ROUNDED if model.dtype == "float32" else EXACT
        check_results(original or model, copy, tolerance, path, in_numpy=True)


def require_room_for_saved_model(path: Path) -> None:
    """Raise unless `path` is free, an empty folder, or an earlier SavedModel."""
    if path.exists() and not saved_model.is_saved_model(path):
        if not path.is_dir() or any(path.iterdir()):
            raise OptionError(
                f"{path} exists and is not a SavedModel. Move it, or use another name."
            )


def export_saved_model(
    model: Model,
    path: Path,
    original: Model | None = None,
    jit_compile: bool = True,
    descriptors: Sequence[str] = (),
    clusters: ClusterFile | None = None,
) -> None:
    """Write a TensorFlow SavedModel, and check both its weights and its graph.

    `descriptors` names further outputs, and `clusters` adds the signatures for grades.
    """
    require_room_for_saved_model(path)
    _log.info("Tracing the model with TensorFlow, and then compiling it once as a check")
    from tensorpotential.export.saved_model import write_saved_model

    with _scratch_folder(destination(path)) as scratch:
        trial = scratch / "export"
        write_saved_model(model, trial, jit_compile, descriptors, clusters)
        stored = read_model(trial / "model.yaml", trial / saved_model.VARIABLES)
        check_results(original or model, Predictor.for_checking(stored), EXACT, path)
        graph = Predictor(saved_model.read_metadata(trial), quiet=True)
        check_results(model, graph, ROUNDED if model.dtype == "float32" else EXACT, path)
        if clusters:
            check_grades(model, clusters, SignatureGrader(graph), model.elements, model.dtype, path)
        replace_folder(trial, path, saved_model.OWN_ENTRIES)
    _log.info("Wrote the SavedModel %s", path)
