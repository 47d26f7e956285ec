"""Refuses an input.yaml whose keys contradict each other."""

import logging

from tensorpotential.errors import ModelError, OptionError
from tensorpotential.instructions.builtin.cutoffs import cutoff_matrix
from tensorpotential.instructions.lowering import lower
from tensorpotential.potentials import get_preset
from tensorpotential.training.initial.architecture import DataFacts, new_instructions
from tensorpotential.training.input.settings import Data, Fit, Input, LossSettings

# A preset's arguments that a key of input.yaml sets too.
_ALSO_SET_BY = {
    "cutoff_dict": "cutoff_dict",
    "avg_n_neigh": "avg_n_neigh",
    "constant_out_scale": "scale",
    "atomic_shift_map": "shift",
}

_log = logging.getLogger(__name__)


class Conflict(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def check_consistency(settings: Input) -> None:
    _check_data(settings.data)
    _check_potential(settings)
    _check_loss(settings.fit.full_loss)
    _check_fit(settings.fit)


def _check_data(data: Data) -> None:
    if not (data.path if data.distributed else data.filename):
        if data.distributed:
            raise Conflict("data.path", "add it, with the folder that grace_preprocess wrote.")
        cure = "Set data.distributed to true." if data.path else "Add it, with the training data."
        raise Conflict("data.filename", f"this key is missing. {cure}")
    if data.test_shards and (not data.distributed or data.test_path):
        raise Conflict("data.test_shards", "it needs data.distributed, and no data.test_path.")
    for key in ("train_size", "test_size", "validation_size"):
        if (size := getattr(data, key)) and size > 1 and size % 1:
            raise Conflict(f"data.{key}", "give a fraction below 1, or a whole number.")


def _check_potential(settings: Input) -> None:
    potential = settings.potential
    if potential.kwargs and not potential.preset and not potential.custom:
        raise Conflict(
            "potential.kwargs",
            "these are the arguments of a preset, but potential.preset is missing. Add it for a "
            "new model. For a loaded model, remove them: they cannot change it.",
        )
    if potential.finetune_foundation_model or potential.filename:
        return
    for argument, place in _ALSO_SET_BY.items():
        section = settings if place == "cutoff_dict" else potential
        if argument in potential.kwargs and getattr(section, place):
            raise Conflict(f"potential.kwargs.{argument}", f"give it or {place}, not both.")
    if potential.preset and potential.preset.startswith("TENSOR"):
        raise Conflict("potential.preset", "not supported: tensor-valued targets cannot be fitted.")
    if not potential.preset and not potential.custom:
        return  # -p or a restart may bring the model
    if settings.cutoff == "n/a":
        raise Conflict("cutoff", "a new model needs one. Give it in Å, such as 6.")
    elements = potential.elements or ("H",)
    key = "cutoff_dict"
    try:
        cutoff_matrix(settings.cutoff_dict or {}, elements, settings.cutoff)
        if potential.preset:
            key = "potential.preset"
            name = get_preset(potential.preset).__name__
            if settings.cutoff_dict and name in ("FS", "LINEAR"):
                raise Conflict("cutoff_dict", f"{name} has one cutoff for all pairs. Remove it.")
            key = "potential.kwargs"
            lower(new_instructions(settings, DataFacts(elements)), "float64")
    except (ModelError, OptionError) as error:
        raise Conflict(key, str(error)) from None


def _check_loss(loss: LossSettings) -> None:
    if not any(term.weight for term in loss.terms.values()):
        raise Conflict("fit.loss", "it fits nothing. Give energy or forces a weight above 0.")
    for name, term in loss.terms.items():
        needs = {
            "use_l2_norm": ("huber", "piecewise_linear"),
            "use_frobenius_norm": ("piecewise_linear",),
            "scale_w_by_norm": ("huber",),
        }
        for option, types in needs.items():
            if getattr(term, option, False) and term.type not in types:
                raise Conflict(
                    f"fit.loss.{name}.{option}", f"it needs the type {' or '.join(types)}."
                )
        if term.delta_1 > term.delta_2:
            raise Conflict(f"fit.loss.{name}.delta_1", f"it exceeds delta_2, {term.delta_2}.")
    if switch := loss.switch:
        if switch.learning_rate and switch.learning_rate_reduction_factor:
            raise Conflict("fit.loss.switch.learning_rate", "give it or its factor, not both.")
        if switch.after_iter != "auto" and switch.after_iter > 1 and switch.after_iter % 1:
            raise Conflict("fit.loss.switch.after_iter", "give an epoch, or a fraction below 1.")


def _check_fit(fit: Fit) -> None:
    if fit.scheduler and fit.learning_rate_reduction:
        raise Conflict("fit.learning_rate_reduction", "give it or fit.scheduler, not both.")
    kind, params = fit.schedule
    if fit.optimizer != "Adam":
        options = fit.scipy
        c1 = 1e-4 if options.c1 is None else options.c1
        c2 = 0.9 if options.c2 is None else options.c2
        if not 0 < c1 < c2:
            raise Conflict("fit.opt_params", "c1 must lie above 0 and below c2, by default 0.9.")
        return
    adam = fit.adam
    clips = [key for key in ("clipnorm", "global_clipnorm", "clipvalue") if adam.gives(key)]
    if len(clips) > 1:
        raise Conflict(f"fit.opt_params.{clips[1]}", f"give it or {clips[0]}, not both.")
    if kind == "exponential_decay" and not (params.minimum_learning_rate and adam.learning_rate):
        raise Conflict("fit.scheduler", "an exponential decay needs learning rates above 0.")
    if kind and kind != "reduce_on_plateau" and params.minimum_learning_rate > adam.learning_rate:
        message = "The learning rate will rise, since minimum_learning_rate is %g"
        _log.warning(message, params.minimum_learning_rate)
