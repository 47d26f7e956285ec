"""Tells the user about each key of input.yaml that is given and has no effect on this fit.

Such keys are not refused, because the files of upstream GRACE and of its wizard are full of them.
A key that could mislead the user draws a warning. One that is harmless gets a plain line in the
log. tests/training/test_every_input_key.py checks that no key is silently ignored.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tensorpotential.errors import TensorPotentialError
from tensorpotential.instructions.builtin.readouts import ConstantScaleShiftTarget
from tensorpotential.instructions.instruction import Instruction
from tensorpotential.model import Model
from tensorpotential.training.initial.architecture import DataFacts, new_instructions
from tensorpotential.training.initial.fading import fading_instructions
from tensorpotential.training.initial.starting_point import StartFlags, StartingPoint
from tensorpotential.training.input.settings import SCIPY_OPTIONS, TERMS, Fit, Input, Section
from tensorpotential.training.sets.loading import Sets, held_out_name
from tensorpotential.training.weight_vector import WeightVector

_SCHEDULERS = "fit.scheduler_params", "fit.learning_rate_reduction"  # the sections with their keys
_PLATEAU_KEYS = "patience reduction_factor cooldown monitor stop_at_min resume_lr"
_DECAY_KEYS = "warmup_epochs cold_learning_rate"
_EDITS = "add_elements zbl_cutoff lora reduce_lora"  # of a loaded model
_PIECEWISE_KEYS = "delta_1 delta_2 beta_1 beta_2 beta_3"

_log = logging.getLogger(__name__)


class Unused(NamedTuple):
    """Keys of one section that have no effect if they are given."""

    section: str  # such as "fit.loss"; empty for the top level
    keys: str  # separated by spaces
    reason: str  # it continues the sentence "The key has no effect ..."
    level: int = logging.WARNING


def report_unused(settings: Input, candidates: Iterable[Unused]) -> None:
    """Log one line for each of the `candidates` whose keys the user has given."""
    for path, keys, reason, level in candidates:
        section = _section_at(settings, path)
        given = [
            f"{path}.{key}".lstrip(".")
            for key in keys.split()
            if section and _asks_for(section, key)
        ]
        if given:
            verb = "has" if len(given) == 1 else "have"
            _log.log(level, "%s %s no effect %s", ", ".join(given), verb, reason)


def _asks_for(section: Section, key: str) -> bool:
    """Whether the user has given this key, other than as false for an option that is off anyway."""
    field = type(section).model_fields.get(key)
    stays_off = field and field.default is False and getattr(section, key) is False
    return section.gives(key) and not stays_off


def _section_at(settings: Input, path: str) -> Section | None:
    """The section at a path such as "fit.loss", or None if it is absent."""
    section: Any = settings
    for key in filter(None, path.split(".")):
        if key == "opt_params":
            section = settings.fit.opt_params and settings.fit.optimizer_params
        else:
            section = getattr(section, key, None)
    return section or None


def unused_in_file(settings: Input) -> Iterator[Unused]:
    """The keys that the other keys of the file make ineffective."""
    yield from _of_data(settings)
    yield from _of_loss(settings.fit)
    yield from _of_optimizer(settings.fit)
    yield from _of_schedule(settings.fit)
    potential = settings.potential
    if potential.finetune_foundation_model:
        yield Unused("potential", "filename checkpoint_name", "with a foundation model")
    if potential.preset:
        yield Unused("potential", "custom", "beside potential.preset")
    for path in ("data", "data.streaming", "potential", "fit", "fit.opt_params", *_SCHEDULERS):
        if section := _section_at(settings, path):
            reason = "here: only upstream GRACE needs such tuning"
            yield Unused(path, section.without_effect, reason, logging.INFO)


def _of_data(settings: Input) -> Iterator[Unused]:
    data, fit = settings.data, settings.fit
    if not (data.train_size or data.test_size or data.validation_size):
        yield Unused("data", "split_seed", "where no structures are drawn", logging.INFO)
    if data.distributed:
        yield Unused("data", "filename test_filename", "while data.distributed is true")
        yield Unused("data", "save_dataset", "with shards, which are not copied", logging.INFO)
    else:
        yield Unused("data", "path test_path", "while data.distributed is false")
    if data.pipeline == "streaming":
        reason = "with `pipeline: streaming`, where data.streaming sets the size of a batch"
        yield Unused("fit", "batch_size", reason, logging.INFO)
    else:
        yield Unused("data", "streaming", "without `pipeline: streaming`")
        if data.distributed:
            reason = "with data.distributed, where grace_preprocess sets the size of a batch"
            yield Unused("fit", "batch_size", reason, logging.INFO)
    if not fit.full_loss.terms.keys() & {"stress", "virial"}:
        reason = "on the loss, which has no stress or virial term"
        keys = "stress_units virial_units stress_key virial_key mtp_stress_sign"
        yield Unused("data", keys, reason, logging.INFO)
    if rules := fit.weighting:
        yield Unused("fit", "normalize_force_per_structure", "beside fit.weighting")
        if (rules.n_lower, rules.n_upper) != (None, None):
            yield Unused("fit.weighting", "nfit", "beside n_lower and n_upper")


def _of_loss(fit: Fit) -> Iterator[Unused]:
    if fit.loss is None:
        return
    yield Unused("fit", "energy_loss_weight forces_loss_weight", "beside fit.loss")
    for name in TERMS:
        path, term = f"fit.loss.{name}", fit.loss.terms.get(name)
        if term is None:
            yield Unused("fit.loss.switch", name, f"without {path}")
            continue
        if term.type != "huber":
            yield Unused(path, "delta", f"with the type {term.type}")
            yield Unused(f"fit.loss.switch.{name}", "delta", f"with the type {term.type}")
        if term.type != "piecewise_linear":
            yield Unused(path, _PIECEWISE_KEYS, f"with the type {term.type}")
        if not getattr(term, "scale_w_by_norm", False):
            yield Unused(path, "norm_threshold", "without scale_w_by_norm")


def _of_optimizer(fit: Fit) -> Iterator[Unused]:
    if fit.target_total_updates and fit.maxiter != "auto":
        yield Unused("fit", "maxiter", "beside fit.target_total_updates")
    if fit.optimizer == "Adam":
        if not fit.adam.use_ema:
            yield Unused("fit.opt_params", "ema_momentum", "without use_ema")
        if not fit.adam.weight_decay:
            yield Unused("fit.opt_params", "decay_all", "without weight_decay")
        after = fit.loss.switch.after_iter if fit.loss and fit.loss.switch else "auto"
        if after != "auto" and fit.maxiter != "auto" and not fit.target_total_updates:
            if after >= max(fit.maxiter, 1):
                yield Unused("fit.loss", "switch", "because the fit ends before its after_iter")
        return
    reason = f"with {fit.optimizer}"
    of_other_optimizer = sorted(fit.scipy.model_fields_set - SCIPY_OPTIONS[fit.optimizer])
    for key in of_other_optimizer:  # upstream's wizard writes maxcor and maxls for both optimizers
        level = logging.INFO if key in ("maxcor", "maxls") else logging.WARNING
        yield Unused("fit.opt_params", key, reason, level)
    keys = "scheduler scheduler_params learning_rate_reduction stop_at_min checkpoint_freq_steps"
    yield Unused("fit", keys, reason)
    yield Unused("fit", "stability_weight", reason)
    yield Unused("fit.loss", "switch", reason)
    yield Unused("fit", "train_shuffle reset_optimizer", reason, logging.INFO)


def _of_schedule(fit: Fit) -> Iterator[Unused]:
    if fit.optimizer != "Adam":
        return
    kind, params = fit.schedule
    path = "fit.learning_rate_reduction" if fit.learning_rate_reduction else "fit.scheduler_params"
    if not fit.scheduler:
        yield Unused("fit", "scheduler_params", "without fit.scheduler")
    if kind == "reduce_on_plateau":
        yield Unused(path, _DECAY_KEYS, f"with {kind}")
        return
    yield Unused("fit", "stop_at_min", "without the scheduler reduce_on_plateau")
    if kind:
        yield Unused(path, _PLATEAU_KEYS, f"with {kind}")
        if not params.warmup_epochs:
            yield Unused(path, "cold_learning_rate", "without warmup_epochs", logging.INFO)


def unused_with_starting_point(
    settings: Input, flags: StartFlags, origin: StartingPoint
) -> Iterator[Unused]:
    """The keys that have no effect because the model is loaded, or because it is new."""
    if origin.is_restart:
        keys = f"filename checkpoint_name finetune_foundation_model reduce_elements shift {_EDITS}"
        yield Unused("potential", keys, "on a restart, which keeps its model", logging.INFO)
    else:
        if flags.potential:
            yield Unused("potential", "filename finetune_foundation_model", "beside -p")
        if flags.checkpoint:
            yield Unused("potential", "checkpoint_name", "beside -cn")
    has_rate = origin.checkpoint or (origin.state and origin.state.progress.learning_rate)
    resets = settings.fit.reset_optimizer or settings.fit.reset_epoch_and_step
    if not has_rate or (not origin.is_restart and (resets or flags.reset_epoch_and_step)):
        for path in _SCHEDULERS:
            yield Unused(path, "resume_lr", "without the rate of an earlier fit", logging.INFO)
    if origin.state:
        yield from _of_loaded_model(settings, origin.state.model, origin.is_restart)
        return
    yield Unused("potential", "reduce_elements", "on a new model", logging.INFO)
    yield Unused("potential", _EDITS, "on a new model, which its preset and kwargs describe")
    if not _has_norms_to_fade(settings):
        yield Unused("potential", "fade_at_cutoff", "on a model without norms", logging.INFO)
    if settings.potential.free_atom_energies:
        yield Unused(
            "potential", "shift", "beside potential.free_atom_energies, which sets the shifts"
        )
    if origin.checkpoint:
        yield Unused("potential", "param_dtype", "beside a checkpoint", logging.INFO)
    else:
        yield Unused("fit", "reset_optimizer reset_epoch_and_step", "on a new model", logging.INFO)
    if settings.potential.preset:
        _report_unused_arguments(settings)


def _of_loaded_model(settings: Input, model: Model, is_restart: bool) -> Iterator[Unused]:
    """The keys that describe a new model, and so cannot change a loaded one.

    A key that only repeats what the model has, as in the input of a restart, draws no warning.
    """

    def unused(path: str, keys: str, own: str, agrees: bool) -> Unused:
        reason = f"on a loaded model, which keeps {own}"
        return Unused(path, keys, reason, logging.INFO if agrees else logging.WARNING)

    potential, instructions = settings.potential, model.instructions.values()
    is_as_described = _architecture(instructions) in _architectures_of_input(settings, model)
    has_cutoff = settings.cutoff in ("n/a", round(model.cutoff, 5))
    yield unused("", "cutoff", f"its {model.cutoff:g} Å", has_cutoff or is_as_described)
    yield unused("", "cutoff_dict", "its cutoffs", is_as_described)
    yield unused("potential", "preset kwargs", "its architecture", is_as_described)
    yield unused("potential", "custom", "its architecture", is_restart)
    scales = [x.scale for x in instructions if isinstance(x, ConstantScaleShiftTarget)] or [1]
    has_scale = is_restart if potential.scale is True else potential.scale in scales
    yield unused("potential", "scale", "its scale", has_scale)
    yield unused("potential", "fade_at_cutoff", "its norms", True)
    if is_restart:
        yield unused("potential", "free_atom_energies", "its free atoms", True)
    if not any(getattr(x, "lora_config", None) for x in instructions):
        yield Unused("potential", "reduce_lora", "on a model without LoRA", logging.INFO)
    if set(potential.add_elements or ()) <= set(model.elements) and not is_restart:
        yield Unused("potential", "add_elements", "on a model that has them", logging.INFO)
    neighbors = [getattr(x, "avg_n_neigh", None) for x in instructions]
    yield unused("potential", "avg_n_neigh", "its own", potential.avg_n_neigh in neighbors)
    own = f"its {model.dtype}. `grace_utils cast_model_param` casts it"
    yield unused("potential", "param_dtype", own, potential.param_dtype == model.dtype)
    if not potential.reduce_elements:
        yield unused("potential", "elements", "its elements and their order", True)


def _architecture(instructions: Iterable[Instruction]) -> list[Mapping[str, Any]]:
    """The settings of the instructions, without those that a fit takes from its data."""
    kept = (x for x in instructions if not isinstance(x, ConstantScaleShiftTarget))
    return [x.model_dump(exclude={"avg_n_neigh"}) for x in kept]


def _architectures_of_input(settings: Input, model: Model) -> list[list[Mapping[str, Any]]]:
    """The architecture that input.yaml describes, if any: without and with fading norms."""
    if not settings.potential.preset:
        return []
    try:
        plain = new_instructions(settings, DataFacts(model.elements))
    except TensorPotentialError:
        return []
    return [_architecture(plain), _architecture(fading_instructions(plain, model.dtype))]


def _has_norms_to_fade(settings: Input) -> bool:
    if not settings.potential.preset:
        return True  # a function of the user's is not called just to find out
    plain = new_instructions(settings, DataFacts(settings.potential.elements or ("H",)))
    return fading_instructions(plain, "float32") != plain


def _report_unused_arguments(settings: Input) -> None:
    """Log the arguments that the preset accepts and ignores, found by trying another value."""
    potential = settings.potential
    facts = DataFacts(potential.elements or ("H",))

    def built_with(**changes: Any) -> Any:
        changed = potential.model_copy(update={"kwargs": potential.kwargs | changes})
        try:
            return new_instructions(settings.model_copy(update={"potential": changed}), facts)
        except TensorPotentialError:
            return None

    as_given = built_with()
    for key, value in potential.kwargs.items():
        if isinstance(value, int | float) and value is not False:
            other = False if value is True else value + 1
            if built_with(**{key: other}) == as_given:
                _log.info("potential.kwargs.%s has no effect on this %s", key, potential.preset)


def unused_with_data(settings: Input, sets: Sets, vector: WeightVector) -> Iterator[Unused]:
    """The keys that have no effect with these data sets and these trainable weights."""
    fit = settings.fit
    if not held_out_name(sets):
        yield Unused("fit", "prefer_last_within", "without a validation or test set")
    if not held_out_name(sets) and fit.schedule[1].monitor == "test_loss":
        reason = "without a test set: the training loss is monitored"
        yield from (Unused(path, "monitor", reason) for path in _SCHEDULERS)
    decays = fit.optimizer == "Adam" and fit.adam.weight_decay and not fit.adam.decay_all
    if decays and not any(vector.decays):
        reason = "here: it acts on the variables named reducing_, and none is trained"
        yield Unused("fit.opt_params", "weight_decay", reason)
    if fit.full_loss.l2_reg and not vector.l2_factors.any():
        yield Unused("fit.loss", "l2_reg", "here: none of the weights that it counts is trained")
