"""The subcommands of grace_utils: which files each reads, and how it names those that it writes.

Each function has the name of its subcommand. tensorpotential.export does the writing.
"""

import logging
from argparse import Namespace
from functools import partial
from pathlib import Path

from tensorpotential.errors import CudaError, ModelError, OptionError, errors_at
from tensorpotential.execution.cuda import kernel_file
from tensorpotential.execution.cuda.cards import describe_card, parse_architecture
from tensorpotential.execution.loading import open_location, with_architecture
from tensorpotential.export import writing
from tensorpotential.export.runtime_cache import export_through_cache
from tensorpotential.export.runtime_file import runtime_content
from tensorpotential.grades.active_set import ActiveSet
from tensorpotential.grades.files import GradeFile, own_cluster_file, read_grade_file
from tensorpotential.instructions.lowering import lower
from tensorpotential.instructions.model_yaml import ModelYaml, read_model_yaml
from tensorpotential.model import Model
from tensorpotential.model.formats import onnx_file
from tensorpotential.model.formats.runtime_file import SUFFIX, read_runtime_file
from tensorpotential.model.formats.saved_model import OpaqueSavedModel, has_grades
from tensorpotential.model.locate import Location, find_yaml_unless_export, locate
from tensorpotential.model.summary import summarize

_DTYPES = {"fp32": "float32", "fp64": "float64"}
# The endings that the name of each kind of export may have. The first is added if it has none.
_ENDINGS = {
    "saved_model": ("",),
    "fs": (".yaml", ".yml"),
    "native": (SUFFIX,),
    "onnx": (onnx_file.SUFFIX,),
    "cuda": (kernel_file.SUFFIX,),
}

_log = logging.getLogger(__name__)


def _locate(arguments: Namespace) -> Location:
    return locate(arguments.potential, arguments.checkpoint_path)


def _open(arguments: Namespace) -> tuple[Location, Model]:
    """Find and load the model that -p and -c name."""
    location = _locate(arguments)
    return location, _model_at(location, arguments)


def _model_at(
    location: Location, arguments: Namespace, description: ModelYaml | None = None
) -> Model:
    """Load a model with its instructions, and refuse a --param_dtype that is not its own."""
    model = with_architecture(open_location(location, description))
    if arguments.param_dtype not in (None, model.dtype):
        raise OptionError(
            f"--param_dtype is {arguments.param_dtype}, but {location.prefix or location.path} is "
            f"in {model.dtype}. Leave it out; cast_model changes the precision."
        )
    return model


def _described_alone(arguments: Namespace) -> Path | None:
    """The model.yaml, if -p names one or its folder, and no weights are named."""
    return None if arguments.checkpoint_path else find_yaml_unless_export(arguments.potential)


def _suffix(arguments: Namespace) -> str:
    """The value of --output-suffix, with one leading dash."""
    if "/" in arguments.output_suffix:
        raise OptionError("the output suffix is part of a file's name, and cannot hold a /.")
    return "-" + arguments.output_suffix.removeprefix("-")


def _suffixed(path: Path, suffix: str) -> Path:
    """The path with the suffix added: before the ending of a YAML file, or else at the end."""
    if path.suffix.lower() in (".yaml", ".yml") and not path.is_dir():
        return path.with_name(f"{path.stem}{suffix}{path.suffix}")
    return Path(f"{path.resolve() if path.name in ('', '..') else path}{suffix}")


def _save(location: Location, model: Model, new: Model, yaml: Path, prefix: Path) -> None:
    """Write `new`, which was made from `model`, as a model.yaml and a checkpoint."""
    writing.refuse_to_overwrite_inputs([yaml, Path(f"{prefix}.index")], location.files)
    writing.save_with_checkpoint(new, model, yaml, prefix)


def _save_beside(arguments: Namespace, location: Location, model: Model, new: Model) -> None:
    """Write `new` beside the files of `model`, under their names with the output suffix.

    A model that came from an export goes into a new folder beside that export.
    """
    suffix = _suffix(arguments)
    if location.kind == "checkpoint":
        yaml, prefix = _suffixed(location.path, suffix), Path(f"{location.prefix}{suffix}")
    else:
        folder = _suffixed(location.path, suffix)
        folder = folder.with_suffix("") if location.kind == "FS file" else folder
        yaml, prefix = folder / "model.yaml", folder / "checkpoint"
    _save(location, model, new, yaml, prefix)


def _cast(arguments: Namespace, location: Location, model: Model) -> Model:
    """The model in the precision of -to."""
    if _DTYPES[arguments.curr] != model.dtype:
        raise OptionError(
            f"-curr is {arguments.curr}, but {location.prefix or location.path} is in "
            f"{model.dtype}. Use -curr fp{model.dtype[-2:]}."
        )
    new = model.cast(_DTYPES[arguments.to])
    if pinned := [k for k, item in new.instructions.items() if getattr(item, "epsilon", None)]:
        _log.warning(
            "%s keep their epsilon through a key that only this package reads. Upstream GRACE will "
            "give other numbers for atoms with few, distant neighbours.",
            ", ".join(map(repr, pinned)),
        )
    return new


def summary(arguments: Namespace) -> None:
    """Print the instructions of a model. A model.yaml needs no checkpoint for this."""
    if yaml := _described_alone(arguments):
        instructions = read_model_yaml(yaml).instructions
        dtype = arguments.param_dtype or instructions[0].origin_dtype or "float64"
        instructions = tuple(item.for_dtype(dtype) for item in instructions)
        try:
            lowered = lower(instructions, dtype)
        except ModelError as error:
            raise ModelError(f"{yaml}: {error}") from None
        print(summarize(instructions, lowered, dtype, arguments.verbose))
        return
    found = open_location(_locate(arguments))
    if isinstance(found, Model):
        print(summarize(found.instructions.values(), found.lowered, found.dtype, arguments.verbose))
        return
    print(f"Elements: {' '.join(found.elements)}\nCutoff: {found.cutoffs.max():g} Angstrom")
    if isinstance(found, OpaqueSavedModel):
        print(f"The instructions are unknown: {found.advice}")
    else:
        print(f"Precision: {found.precision}\nA{found.kind[1:]} holds no instructions.")


def update_model(arguments: Namespace) -> None:
    """Convert a model.yaml in upstream GRACE's old list form, and its checkpoint."""
    yaml = _described_alone(arguments) or _locate(arguments).yaml
    if yaml is None:
        _open(arguments)  # refuses an export that has no instructions, and says why
    if yaml is None or not (description := read_model_yaml(yaml)).keyed_by_position:
        _log.info("%s is already in the new format", yaml or arguments.potential)
        return
    location = _locate(arguments)
    model = _model_at(location, arguments, description)
    _save_beside(arguments, location, model, model)


def reduce_elements(arguments: Namespace) -> None:
    """Write a copy of the model that has only some of its elements."""
    location, model = _open(arguments)
    reduced = model.reduce_elements(arguments.elements)
    if location.kind == "FS file":
        writing.export_fs_file(reduced, _suffixed(location.path, _suffix(arguments)), model)
    else:
        _save_beside(arguments, location, model, reduced)


def cast_model(arguments: Namespace) -> None:
    """Write a copy of the model in another precision, beside it."""
    location, model = _open(arguments)
    _save_beside(arguments, location, model, _cast(arguments, location, model))


def cast_model_param(arguments: Namespace) -> None:
    """Write a copy of the model in another precision, as a new folder and as a SavedModel."""
    location, model = _open(arguments)
    new = _cast(arguments, location, model)
    source = location.prefix if location.kind == "checkpoint" and location.prefix else location.path
    folder, export = source.parent / f"casted{_suffix(arguments)}", Path("casted_model")
    writing.refuse_to_overwrite_inputs([export], location.files)
    writing.require_room_for_saved_model(export)
    _save(location, model, new, folder / "model.yaml", folder / "checkpoint")
    writing.export_saved_model(new, export)


def resave_checkpoint(arguments: Namespace) -> None:
    """Write a copy of the checkpoint without the counters and the optimizer of its fit."""
    location = _locate(arguments)
    description = read_model_yaml(location.path) if location.kind == "checkpoint" else None
    model = _model_at(location, arguments, description)
    if description is None:
        _save_beside(arguments, location, model, model)
        return
    prefix = Path(f"{location.prefix}{_suffix(arguments)}")
    writing.refuse_to_overwrite_inputs([Path(f"{prefix}.index")], location.files)
    if (partner := _suffixed(location.path, _suffix(arguments))).exists():
        _log.warning("%s now goes with %s, and no longer with %s", prefix, location.path, partner)
    writing.save_checkpoint_alone(model, prefix, description.keyed_by_position)


def export(arguments: Namespace) -> None:
    """Write the model as a SavedModel, an FS file, a runtime file, an ONNX file or CUDA kernels."""
    name = arguments.saved_model_name
    by_ending = next((x for x in ("native", "onnx", "cuda") if name.endswith(_ENDINGS[x])), None)
    kind = arguments.format or by_ending or "saved_model"
    if arguments.exact and kind not in ("native", "cuda"):
        raise OptionError("--exact goes only with --format native. Other formats are always exact.")
    if (arguments.arch or arguments.precision) and kind != "cuda":
        raise OptionError("--arch and --precision go only with --format cuda.")
    if arguments.cached and kind != "native":
        raise OptionError("--cached goes only with --format native.")
    if kind != "saved_model" and name.endswith("/"):
        raise OptionError(f"-n {name} names a folder. Add the file's name.")
    endings = _ENDINGS[kind]
    path = Path(name if name.endswith(endings) else name + endings[0]).expanduser()
    if kind == "cuda":
        _export_kernels(arguments, path)
        return
    location = _locate(arguments)
    grade_file = Path(arguments.uq_artifacts).expanduser() if arguments.uq_artifacts else None
    writing.refuse_to_overwrite_inputs([path], [*location.files, *filter(None, [grade_file])])
    write = partial(_export_model, arguments, location, kind, path)
    if arguments.cached:
        options = arguments.elements, arguments.exact, arguments.no_uq, arguments.param_dtype
        export_through_cache(location, grade_file, options, path, write)
    else:
        write()


def _export_model(arguments: Namespace, location: Location, kind: str, path: Path) -> None:
    """Write the model in any format but that of kernels."""
    model = _model_at(location, arguments)
    if arguments.communicated_keys:
        _log.warning("-ck has no effect: for LAMMPS on several ranks, use --format native")
    grades = _grades(arguments, location, model, kind)
    writing.refuse_to_overwrite_inputs([path], [grades.path] if grades else [])
    if kind == "native":
        writing.export_runtime_file(model, path, arguments.elements, arguments.exact, grades)
        return
    chosen = model.reduce_elements(arguments.elements) if arguments.elements else model
    if kind == "fs":
        writing.export_fs_file(chosen, path, model)
    elif kind == "onnx":
        writing.export_onnx_file(chosen, path, model)
    else:
        assert not isinstance(grades, ActiveSet)
        writing.export_saved_model(chosen, path, model, clusters=grades)


def _export_kernels(arguments: Namespace, path: Path) -> None:
    """Write the kernels for a runtime file, or for the one that these arguments would export."""
    architectures = list(dict.fromkeys(map(parse_architecture, arguments.arch or ())))
    try:
        card = describe_card(0)
    except CudaError as error:
        if not architectures:
            raise OptionError(f"name the card with --arch, such as --arch sm_90: {error}") from None
        card = None

    location = _locate(arguments)
    writing.refuse_to_overwrite_inputs([path], location.files)
    if location.kind == "runtime file":
        if arguments.elements or arguments.exact or arguments.uq_artifacts or arguments.no_uq:
            raise OptionError(
                f"{location.path} already fixes the elements, the tables and the grades. Leave out "
                "-e, --exact and the options for grades."
            )
        file = read_runtime_file(location.path)
        content, own = file.content, file.precision
    else:
        model = _model_at(location, arguments)
        grades = _grades(arguments, location, model, "native")
        content = runtime_content(model, arguments.elements, None, arguments.exact, grades)
        own = model.dtype
    precisions = [arguments.precision] if arguments.precision else sorted({own, "float64"})
    # The driver here matters only if the kernels are for the card here.
    driver = None
    if card and (not architectures or card.architecture in architectures):
        architectures, driver = architectures or [card.architecture], card.driver_version
    with errors_at(location.path):
        writing.export_kernel_file(content, path, precisions, architectures, driver)


def _grades(arguments: Namespace, location: Location, model: Model, kind: str) -> GradeFile | None:
    """The cluster model or active set that goes into the export, if any."""
    if arguments.uq_artifacts:
        file = read_grade_file(Path(arguments.uq_artifacts).expanduser())
        if kind in ("fs", "onnx") or (kind == "saved_model" and isinstance(file, ActiveSet)):
            raise OptionError(f"this format cannot hold {file.path}. Use --format native.")
        file.grade_of(model)  # refuses a file of another model, before the export begins
        return file
    if arguments.no_uq or kind in ("fs", "onnx"):
        return None
    own = own_cluster_file(location, model)
    if not own and location.kind == "SavedModel" and has_grades(location.path):
        _log.warning("The export has no grades: name their file with --uq-artifacts")
    return own


def export_kokkos(arguments: Namespace) -> None:
    """Refuse this subcommand of upstream GRACE, and name what replaces it."""
    raise OptionError(
        "weights for the Kokkos pair styles cannot be written. For LAMMPS, use "
        "`export --format native -n model.grace` and pair_style grace. That export also "
        "takes --uq-artifacts."
    )
