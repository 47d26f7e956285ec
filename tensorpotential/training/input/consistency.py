"""Refuses an input.yaml whose keys contradict each other."""

import logging
from pathlib import Path

from tensorpotential.errors import ModelError, OptionError, suggest
from tensorpotential.instructions.builtin.cutoffs import cutoff_matrix
from tensorpotential.instructions.lowering import lower
from tensorpotential.potentials import get_preset
from tensorpotential.training.initial.architecture import DataFacts, new_instructions
from tensorpotential.training.input.settings import BadKey, Data, Fit, Input, LossSettings

# Arguments of a preset, each with the key of input.yaml that sets the same thing.
_ALSO_SET_BY = {
    "cutoff_dict": "cutoff_dict",
    "avg_n_neigh": "avg_n_neigh",
    "constant_out_scale": "scale",
    "atomic_shift_map": "shift",
}
# Options of a term of the loss, each with the types of term that it works with.
_TYPES_FOR_OPTION = {
    "use_l2_norm": ("huber", "piecewise_linear"),
    "use_frobenius_norm": ("piecewise_linear",),
    "scale_w_by_norm": ("huber",),
}

_log = logging.getLogger(__name__)


def check_consistency(settings: Input) -> None:
    """Raise BadKey for the first contradiction. No data file or model file is opened."""
    _check_data(settings.data)
    _check_potential(settings)
    _check_loss(settings.fit.full_loss)
    _check_fit(settings.fit)


def _check_data(data: Data) -> None:
    if not (data.path if data.distributed else data.filename):
        if data.distributed:
            raise BadKey("data.path", "this key is missing. Give the folder of the shards.")
        cure = "Set data.distributed to true." if data.path else "Name the training data in it."
        raise BadKey("data.filename", f"this key is missing. {cure}")
    names = (data.filename, data.test_filename, data.path, data.test_path)
    listed = [name for some in names for name in some or ()]
    for name in data.files:
        if Path(name).expanduser() not in (Path(x).expanduser() for x in listed):
            raise BadKey("data.files", f"{name} is not among the data. {suggest(name, listed)}")
    if data.test_shards and (not data.distributed or data.test_path):
        raise BadKey("data.test_shards", "it needs data.distributed, and no data.test_path.")
    for key in ("train_size", "test_size", "validation_size"):
        if (size := getattr(data, key)) and size > 1 and size % 1:
            raise BadKey(f"data.{key}", "give a fraction below 1, or a whole number.")


def _check_potential(settings: Input) -> None:
    """Check the keys of the model. A preset is built on trial, to check its arguments."""
    potential = settings.potential
    if potential.kwargs and not potential.preset and not potential.custom:
        raise BadKey(
            "potential.kwargs",
            "these are the arguments of a preset, but potential.preset is missing. Add it for a "
            "new model. For a loaded model, remove them: they cannot change it.",
        )
    if potential.finetune_foundation_model or potential.filename:
        return
    for argument, place in _ALSO_SET_BY.items():
        section = settings if place == "cutoff_dict" else potential
        if argument in potential.kwargs and getattr(section, place):
            raise BadKey(f"potential.kwargs.{argument}", f"give it or {place}, not both.")
    if "atomic_shift_map" in potential.kwargs and potential.free_atom_energies:
        raise BadKey(
            "potential.kwargs.atomic_shift_map", "give it or free_atom_energies, not both."
        )
    if potential.preset and potential.preset.startswith("TENSOR"):
        raise BadKey("potential.preset", "not supported: tensor-valued targets cannot be fitted.")
    if not potential.preset and not potential.custom:
        return  # the model may come from the flag -p, or from a restart
    if settings.cutoff == "n/a":
        raise BadKey("cutoff", "a new model needs one. Give it in Å, such as 6.")
    elements = potential.elements or ("H",)
    key = "cutoff_dict"  # the key to name if the next step fails
    try:
        cutoff_matrix(settings.cutoff_dict or {}, elements, settings.cutoff)
        if potential.preset:
            key = "potential.preset"
            name = get_preset(potential.preset).__name__  # the user may have given an alias
            if settings.cutoff_dict and name in ("FS", "LINEAR"):
                raise BadKey("cutoff_dict", f"{name} has one cutoff for all pairs. Remove it.")
            key = "potential.kwargs"
            lower(new_instructions(settings, DataFacts(elements)), "float64")
    except (ModelError, OptionError) as error:
        raise BadKey(key, str(error)) from None


def _check_loss(loss: LossSettings) -> None:
    if not any(term.weight for term in loss.terms.values()):
        raise BadKey("fit.loss", "all weights are 0. Give energy or forces a weight above 0.")
    for name, term in loss.terms.items():
        for option, types in _TYPES_FOR_OPTION.items():
            if getattr(term, option, False) and term.type not in types:
                raise BadKey(
                    f"fit.loss.{name}.{option}", f"it needs the type {' or '.join(types)}."
                )
        if term.delta_1 > term.delta_2:
            raise BadKey(f"fit.loss.{name}.delta_1", f"it exceeds delta_2, {term.delta_2}.")
    if switch := loss.switch:
        if switch.learning_rate and switch.learning_rate_reduction_factor:
            raise BadKey("fit.loss.switch.learning_rate", "give it or its factor, not both.")
        if switch.after_iter != "auto" and switch.after_iter > 1 and switch.after_iter % 1:
            raise BadKey("fit.loss.switch.after_iter", "give an epoch, or a fraction below 1.")


def _check_fit(fit: Fit) -> None:
    if fit.scheduler and fit.learning_rate_reduction:
        raise BadKey("fit.learning_rate_reduction", "give it or fit.scheduler, not both.")
    kind, params = fit.schedule
    if fit.optimizer != "Adam":
        options = fit.scipy
        c1 = 1e-4 if options.c1 is None else options.c1  # SciPy's defaults
        c2 = 0.9 if options.c2 is None else options.c2
        if not 0 < c1 < c2:
            raise BadKey("fit.opt_params", "c1 must lie above 0 and below c2, by default 0.9.")
        return
    adam = fit.adam
    clips = [key for key in ("clipnorm", "global_clipnorm", "clipvalue") if adam.gives(key)]
    if len(clips) > 1:
        raise BadKey(f"fit.opt_params.{clips[1]}", f"give it or {clips[0]}, not both.")
    if kind == "exponential_decay" and not (params.minimum_learning_rate and adam.learning_rate):
        raise BadKey("fit.scheduler", "an exponential decay needs learning rates above 0.")
    if kind and kind != "reduce_on_plateau" and params.minimum_learning_rate > adam.learning_rate:
        message = "The learning rate will rise, since minimum_learning_rate is %g"
        _log.warning(message, params.minimum_learning_rate)
