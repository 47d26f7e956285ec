"""Writes a model in another form. Nothing gets its name before it has been read back, and has given
the model's energies and forces."""

import contextlib
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorpotential._support.atomic_write import (
    destination,
    note_inputs,
    put_in_place,
    replace_folder,
    scratch_beside,
    write_atomically,
)
from tensorpotential._support.progress import working
from tensorpotential.errors import ModelError, OptionError
from tensorpotential.execution.agreement import deviation, probes
from tensorpotential.execution.predictor import Predictor
from tensorpotential.export.onnx.converter import convert_in_child
from tensorpotential.export.runtime_file import save_runtime_file
from tensorpotential.grades.cluster_file import ClusterFile
from tensorpotential.grades.files import GradeFile
from tensorpotential.grades.graders import Grader, ModelGrader, RuntimeFileGrader, SignatureGrader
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

_SAME, _TABULATED, _ROUNDED = 1e-9, 1e-6, 2e-4
_GRADES = {"float64": 1e-3, "float32": 1e-2}  # both kinds magnify errors by orders of magnitude

_log = logging.getLogger(__name__)


def spare_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """An output may be a folder; it must then hold no input either."""
    sources = [path.resolve() for path in inputs]
    note_inputs(sources)
    for output in outputs:
        for source in sources:
            if output.exists() and any(map(output.samefile, [source, *source.parents])):
                raise OptionError(
                    f"{output} would replace the input {source}. Choose another name."
                )


def _check(
    original: Model, copy: Predictor, tolerance: float, path: Path, plainly: bool = False
) -> None:
    if plainly:
        found = deviation(Predictor(original, "numpy", "float64", quiet=True), copy, of_virial=True)
    else:
        found = deviation(Predictor.for_checking(original), copy)
    if not found <= tolerance:
        raise ModelError(
            f"{path} was not written: read back, its energies or forces differ from the model's "
            f"by {found:.1e} of their size, where {tolerance:.0e} is allowed."
        )
    _log.info("Read back, it gives the model's energies and forces to %.0e", max(found, 1e-16))


def _check_grades(
    model: Model, file: GradeFile, copy: Grader, elements: Sequence[str], dtype: str, path: Path
) -> None:
    original = Predictor.for_checking(model)
    grader = ModelGrader(model, file, backend=original.backend, precision="float64", exact=True)
    crystal = probes(elements)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the export has said which elements lack data
        wanted, found = (x.grades(crystal)[:, 0] for x in (grader, copy))
    if not (np.abs(found - wanted) <= _GRADES[dtype] * wanted.clip(1)).all():
        raise ModelError(
            f"{path} was not written: read back, its grades differ from those of {file.path}. "
            "Try --exact, or build that file anew."
        )
    _log.info("It holds the grades of %s", file.path)


@contextlib.contextmanager
def _making(path: Path) -> Iterator[Path]:
    """A folder beside `path` in which to write it and try it out. Errors name `path` itself."""
    try:
        with working(f"Writing and checking {path}"), scratch_beside(path) as scratch:
            yield scratch
    except OSError as error:
        if isinstance(error, ModelError):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def save_with_checkpoint(model: Model, original: Model, yaml: Path, prefix: Path) -> None:
    """`model` is `original`, or was cast or reduced from it."""
    description = {yaml: encode_model_yaml(model.instructions, model.dtype)}
    tolerance = _ROUNDED if (original.dtype, model.dtype) == ("float64", "float32") else _SAME
    data, index = ({path: x} for path, x in encode_checkpoint(model, prefix).items())
    with _making(yaml) as trial:
        write_atomically({trial / x.name: y for x, y in (data | index | description).items()})
        copy = read_model(trial / yaml.name, trial / prefix.name)
        _check(original, Predictor.for_checking(copy), tolerance, yaml)
    # A kill must not leave a pair that loads but does not belong together. An earlier index does
    # not fit the new data, so it goes last; and a first model.yaml waits for its checkpoint.
    write_atomically(data | (description | index if yaml.exists() else index | description))
    _log.info("Wrote %s and the checkpoint %s", yaml, prefix)


def save_checkpoint_alone(model: Model, prefix: Path, keyed_by_position: bool) -> None:
    description = ModelYaml(tuple(model.instructions.values()), keyed_by_position)
    tensors = checkpoint_tensors(model, keyed_by_position)
    with _making(prefix) as trial:
        write_bundle(trial / prefix.name, tensors)
        copy = restore(description, trial / prefix.name)
        _check(model, Predictor.for_checking(copy), _SAME, prefix)
    write_bundle(prefix, tensors)
    _log.info("Wrote the checkpoint %s", prefix)


def export_fs_file(model: Model, path: Path, original: Model | None = None) -> None:
    if path.exists() and not is_fs_file(path) and path.stat().st_size:
        raise OptionError(f"{path} exists and is no FS file. Choose another name, or remove it.")
    content = encode_fs_file(model)
    with _making(path) as scratch:
        write_atomically({(trial := scratch / path.name): content})
        _check(original or model, Predictor.for_checking(read_fs_file(trial)), _TABULATED, path)
        put_in_place(trial, path)
    _log.info("Wrote %s", path)


def export_runtime_file(
    model: Model,
    path: Path,
    elements: Sequence[str] | None = None,
    exact: bool = False,
    grades: GradeFile | None = None,
) -> None:
    with _making(path) as scratch:
        trial = scratch / path.name
        save_runtime_file(model, trial, elements=elements, exact=exact, grades=grades)
        copy = Predictor.for_checking(read_runtime_file(trial))
        _check(model, copy, _SAME if exact else _TABULATED, path)
        if grades:
            _check_grades(model, grades, RuntimeFileGrader(copy), copy.elements, "float64", path)
        put_in_place(trial, path)
    _log.info("Wrote %s", path)


def export_onnx_file(model: Model, path: Path, original: Model | None = None) -> None:
    if path.is_dir():
        raise OptionError(f"{path} is a folder. Choose another name.")
    _log.info("Converting the model with tf2onnx, which can take a minute")
    with _making(path) as scratch:
        plan = schedule(for_inference(model.lowered.program, model.weights), in_phases=False)
        try:
            content = with_metadata(convert_in_child(plan, model.dtype), model)
        except ModelError as error:
            raise ModelError(f"{path} was not written: {error}") from None
        write_atomically({(trial := scratch / path.name): content})
        copy = Predictor(replace(read_onnx_file(trial), path=path), quiet=True)
        tolerance = _ROUNDED if model.dtype == "float32" else _SAME
        _check(original or model, copy, tolerance, path, plainly=True)
        put_in_place(trial, path)
    _log.info("Wrote %s", path)


def require_room_for_saved_model(path: Path) -> None:
    if path.exists() and not saved_model.is_saved_model(path):
        if not path.is_dir() or any(path.iterdir()):
            raise OptionError(f"{path} exists and is no SavedModel. Move it, or use another name.")


def export_saved_model(
    model: Model,
    path: Path,
    original: Model | None = None,
    jit_compile: bool = True,
    descriptors: Sequence[str] = (),
    clusters: ClusterFile | None = None,
) -> None:
    require_room_for_saved_model(path)
    _log.info("Tracing the model with TensorFlow, and then compiling it once as a check")
    from tensorpotential.export.saved_model import write_saved_model

    with _making(destination(path)) as scratch:
        trial = scratch / "export"
        write_saved_model(model, trial, jit_compile, descriptors, clusters)
        stored = read_model(trial / "model.yaml", trial / saved_model.VARIABLES)
        _check(original or model, Predictor.for_checking(stored), _SAME, path)
        graph = Predictor(saved_model.read_metadata(trial), quiet=True)
        _check(model, graph, _ROUNDED if model.dtype == "float32" else _SAME, path)
        if clusters:
            _check_grades(
                model, clusters, SignatureGrader(graph), model.elements, model.dtype, path
            )
        replace_folder(trial, path, saved_model.OWN_ENTRIES)
    _log.info("Wrote the SavedModel %s", path)
