"""Lists what docs/api.md promises, one fact to a line. A release keeps its list in released/."""

import argparse
import contextlib
import inspect
import io
import typing
from importlib import import_module
from pathlib import Path
from unittest import mock

import pydantic

COMMANDS = sorted(path.name for path in (Path(__file__).parents[2] / "bin").iterdir())
NAMES = {
    "": "__version__ Model fit learn load_model save_runtime_file TensorPotential TPModel",
    ".calculator": "TPCalculator grace_fm predict_structures relax_structures",
    ".calculator.asecalculator": "TPCalculator",
    ".calculator.bulk": "predict_structures",
    ".calculator.foundation_models": "grace_fm get_or_download_checkpoint get_or_download_model "
    "download_fm get_or_download_kokkos GRACEModels MODELS_NAME_LIST MODELS_METADATA "
    "MODELS_ALIASES_DICT FOUNDATION_CACHE_DIR FOUNDATION_CHECKPOINTS_CACHE_DIR",
    ".jax": "Potential Neighbors",
    ".torch": "Potential to_tensors",
    ".constants": "PREDICT_ATOMIC_ENERGY PREDICT_TOTAL_ENERGY PREDICT_FORCES PREDICT_VIRIAL",
    ".tensorpot": "TensorPotential",
    ".tpmodel": "TPModel ExtractBasisFunctions",
    ".instructions": None,
    ".instructions.base": "load_instructions save_instructions_dict InstructionManager",
    ".instructions.custom": None,
    ".potentials": "get_preset get_preset_settings",
    ".potentials.presets": "LINEAR FS GRACE_1LAYER_latest GRACE_2LAYER_latest",
    ".utils": "convert_model_reduce_elements load_metrics Parity",
    ".uq.factories": "get_gmm_uq_calculator",
    ".cli.gracemaker": "main",
    ".cli.grace_uq": "main",
    ".cli.grace_utils": "main",
    ".errors": "TensorPotentialError ModelError MissingFileError StructureError OptionError "
    "MinimumDistanceError DataError InputError FitError TeacherError InstallationError "
    "MissingExtraError",
}
METHODS = {
    "Model": "cast with_weights reduce_elements",
    "TensorPotential": "load_checkpoint save_checkpoint save_model save_model_with_aux_computes "
    "export_to_yaml load_model",
    "TPModel": "build summary decorate_compute_function compute save_model export_to_yaml",
    "TPCalculator": "set get_heat_flux get_hessian enable_uq disable_uq "
    "load_uq_artifacts set_active_set",
    "InstructionManager": "get_instructions",
    "Potential": "neighbors energy evaluate is_current to_model forward",
}


def _of_callable(path, function):
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    yield f"{path} needs ({', '.join(x.name for x in named if x.default is x.empty)})"
    for k, x in enumerate(parameters):
        place = f" at {k}" if x.kind == x.POSITIONAL_OR_KEYWORD else ""
        is_plain = x.default is None or isinstance(x.default, (bool, int, float, str, tuple))
        if x not in named:
            yield f"{path} takes further {x.kind.description} arguments"
        elif x.default is not x.empty or place:
            for where in sorted({place, ""}):  # one with a place can still be given by name
                yield f"{path} takes {x.name}{where}" + f" = {x.default!r}" * is_plain


def _of_settings(path, cls):
    fields = cls.model_fields
    yield f"{path} needs ({', '.join(sorted(k for k, x in fields.items() if x.is_required()))})"
    for name, field in fields.items():
        yield f"{path} takes {name}"
        for kind in typing.get_args(field.annotation) or [field.annotation]:
            if inspect.isclass(kind) and not typing.get_args(kind):
                if issubclass(kind, pydantic.BaseModel):
                    yield from _of_settings(f"{path}.{name}", kind)


def _of_object(path, found, seen):
    yield path
    if not callable(found) or id(found) in seen or typing.get_args(found):
        return
    seen.add(id(found))
    if inspect.isclass(found) and issubclass(found, pydantic.BaseModel):
        yield from _of_settings(path, found)
    elif inspect.isclass(found) and issubclass(found, Exception):
        yield from (f"{path} is a {base.__name__}" for base in found.__mro__[1:-3])
    else:
        yield from _of_callable(path, found)
        for method in METHODS.get(path.rpartition(".")[2], "").split():
            if hasattr(found, method):
                yield from _of_callable(f"{path}.{method}", getattr(found, method))


def _of_parser(path, parser):
    yield path
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _of_parser(f"{path} {name}", subparser)
        elif not isinstance(action, argparse._HelpAction):
            for flag in action.option_strings:
                yield f"{path} {flag}"
                yield from (f"{path} {flag} {choice}" for choice in action.choices or ())


def _parser_of(command):
    def stop(parser, *_):
        found.append(parser)
        raise SystemExit

    found = []
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
        with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
            import_module(f"tensorpotential.cli.{command}").main([])
    return found[0] if found else argparse.ArgumentParser()


def facts():
    from tensorpotential.training.input.settings import AdamParams, Input, ScipyParams

    seen = set()
    for suffix, names in NAMES.items():
        module = import_module(f"tensorpotential{suffix}")
        for name in names.split() if names else module.__all__:
            yield from _of_object(f"{module.__name__}.{name}", getattr(module, name), seen)
    for command in COMMANDS:
        yield from _of_parser(command, _parser_of(command))
    yield from _of_settings("input.yaml", Input)
    for optimizer, keys in [("Adam", AdamParams), ("BFGS", ScipyParams)]:
        yield from _of_settings(f"opt_params of {optimizer}", keys)


if __name__ == "__main__":
    print(*facts(), sep="\n")
