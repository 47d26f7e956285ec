"""The keys of input.yaml, with their types and defaults: one class for each section.

`Input` is the whole file, and docs/input.md explains each key. A default is None where it matters
whether the user gave the key. Checks that involve several keys are in consistency.py.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    StrictBool,
    model_validator,
)

from tensorpotential._support.chemistry import SYMBOLS
from tensorpotential._support.limits import MAX_COUNT, MAX_FIT_CUTOFF, MAX_LBFGS_HISTORY
from tensorpotential._support.yaml_text import flag_from_text
from tensorpotential.data.frame import ReadOptions
from tensorpotential.data.labels.units import not_a_unit, parse_unit
from tensorpotential.errors import suggest
from tensorpotential.instructions.builtin.cutoffs import PairCutoffs
from tensorpotential.instructions.instruction import Index, Number, Positive, Settings
from tensorpotential.instructions.weights import LoraConfig


def _listed(value: Any) -> Any:
    """Let a single name stand for a list of one."""
    return [value] if isinstance(value, str) else value


def _file_name(name: str) -> str:
    if "\0" in name:
        raise ValueError("this is not a file name")
    try:
        Path(name).expanduser()
    except RuntimeError:
        raise ValueError("~ stands for the home of an unknown user; give the full path") from None
    return name


def _symbol(symbol: str) -> str:
    if symbol not in SYMBOLS[1:]:
        hint = f" Did you mean {symbol.capitalize()}?" if symbol.capitalize() in SYMBOLS else ""
        raise ValueError(f"{symbol!r} is not a chemical element.{hint}")
    return symbol


def _by_index(value: Any) -> Any:
    """Turn a mapping such as {Al: 0, Cu: 1} into the list of its elements."""
    if isinstance(value, Mapping):
        if set(map(repr, value.values())) != set(map(repr, range(len(value)))):
            raise ValueError("the indices must be 0, 1, 2, …, each used once")
        return sorted(value, key=value.__getitem__)
    return _listed(value)


def _distinct(symbols: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(symbols)) < len(symbols):
        raise ValueError("an element is listed twice")
    return symbols


NonNegative = Annotated[Number, Field(ge=0)]
Amount = Annotated[NonNegative, Field(le=MAX_COUNT)]  # a count or a fraction
PositiveAmount = Annotated[Positive, Field(le=MAX_COUNT)]
Whole = Annotated[Index, Field(le=MAX_COUNT)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Index, Field(lt=1 << 32)]
Momentum = Annotated[Number, Field(ge=0, lt=1)]
Flag = Annotated[StrictBool, BeforeValidator(flag_from_text)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
FileName = Annotated[str, AfterValidator(_file_name)]
FileNames = Annotated[tuple[FileName, ...], BeforeValidator(_listed), Field(min_length=1)]
Symbol = Annotated[str, AfterValidator(_symbol)]
Elements = Annotated[
    tuple[Symbol, ...], BeforeValidator(_by_index), Field(min_length=1), AfterValidator(_distinct)
]
Precision = Literal["float32", "float64"]


class BadKey(ValueError):
    """A key of input.yaml is wrong. reading.py adds the file and the line to the message.

    `key` is relative to the section that is being checked, and may have several parts, as in a.b.
    """

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


_NO_TENSORS = "tensor-valued targets cannot be fitted"
_NO_OWN_FUNCTION = "a fit always computes energies, forces and stresses"


class Section(Settings):
    """A block of keys in input.yaml. A key with an empty value counts as not given.

    Subclasses declare their keys as fields. The four class variables list further keys that users
    write, and say how each is treated. Any other key is refused, with a suggestion.
    """

    without_effect: ClassVar[str] = ""  # keys that only tune the speed of upstream GRACE
    unsupported: ClassVar[Mapping[str, str]] = {}  # keys that are refused, each with the reason
    other_names: ClassVar[Mapping[str, str]] = {}  # accepted spellings, each with its field
    elsewhere: ClassVar[Mapping[str, str]] = {}  # misplaced keys, each with its right section

    _given_without_effect: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="wrap")
    @classmethod
    def _known_keys(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        """Apply the four class variables, before pydantic checks the fields."""
        if not isinstance(given, Mapping):
            return validate(given)
        kept: dict[str, Any] = {}
        for key, value in given.items():
            meant = cls.other_names.get(key, key)
            if meant in kept and kept[meant] != value:
                raise BadKey(key, f"{meant} is given under two names. Remove one.")
            if meant in cls.model_fields:
                kept |= {} if value is None else {meant: value}
            elif key in cls.unsupported:
                if value:
                    raise BadKey(key, f"not supported: {cls.unsupported[key]}. Remove it.")
            elif key in cls.elsewhere:
                raise BadKey(key, f"it is not read here. Move it to {cls.elsewhere[key]}.")
            elif key not in cls.without_effect.split():
                known = [*cls.model_fields, *cls.without_effect.split()]
                raise BadKey(key, f"unknown key. {suggest(key, known)}")
        section = validate(kept)
        section._given_without_effect = frozenset(cls.without_effect.split()).intersection(given)
        return section

    def gives(self, key: str) -> bool:
        """Whether input.yaml has this key."""
        return key in self.model_fields_set or key in self._given_without_effect


class Streaming(Section):
    """`data.streaming`: the size of a batch, counted in bonds, atoms or structures."""

    target_metric: Count = 3000
    metric_strategy: Literal["neighbours", "neighbors", "atoms", "structures"] = "neighbours"

    without_effect = """num_bins sorting_buffer_size growth_fraction outlier_strategy
        initial_buckets verbose prefetch_queue_size"""


class TypeWeights(Section):
    """The factors on the weights of all structures of one config_type."""

    energy: NonNegative = 1.0
    forces: NonNegative = 1.0
    stress: NonNegative = 1.0

    other_names = {"virial": "stress"}


class FileSettings(Section):
    """An entry of `data.files`: how the structures of one file count."""

    weight: Positive = 1.0
    energy_zero: Number | dict[Symbol, Number] = 0.0  # in eV per atom; it is subtracted


def _weights_by_type(value: Any) -> Any:
    """Read each config_type as text, and a single number as the factor of all three labels."""
    if not isinstance(value, Mapping):
        return value
    return {
        str(name): x if isinstance(x, Mapping) else dict.fromkeys(TypeWeights.model_fields, x)
        for name, x in value.items()
    }


def _unit_of(kind: str) -> AfterValidator:
    """A validator that accepts any unit of this kind of quantity, such as "stress"."""

    def check(text: str) -> str:
        if parse_unit(text, kind) is None:
            raise ValueError(not_a_unit(text, kind).removesuffix("."))
        return text

    return AfterValidator(check)


class Data(Section):
    """`data`: the data files, how to read them, and how to divide them into sets."""

    filename: FileNames | None = None
    test_filename: FileNames | None = None
    test_size: Amount | None = None
    validation_size: PositiveAmount | None = None
    split_seed: Seed | None = None
    train_size: PositiveAmount | None = None
    reference_energy: Literal[0, "auto"] | dict[Symbol | Literal["shift"], Number] | None = None
    energy_units: Annotated[str, _unit_of("energy")] | None = None
    forces_units: Annotated[str, _unit_of("forces")] | None = None
    stress_units: Annotated[str, _unit_of("stress")] | None = None
    virial_units: Annotated[str, _unit_of("virial")] | None = None
    length_units: Annotated[str, _unit_of("length")] | None = None
    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None
    virial_key: str | None = None
    type_map: Elements | None = None
    dump_elements: Annotated[tuple[Symbol, ...], BeforeValidator(_listed)] | None = None
    mtp_stress_sign: Literal["plus", "minus"] | None = None
    config_type_weights: Annotated[dict[str, TypeWeights], BeforeValidator(_weights_by_type)] = {}
    files: dict[FileName, FileSettings] = {}
    save_dataset: bool = True
    pipeline: Literal["in_memory", "streaming"] = "in_memory"
    streaming: Streaming = Streaming()
    distributed: bool = False
    path: FileNames | None = None
    test_path: FileNames | None = None
    test_shards: Whole = 0

    without_effect = "max_workers distribute_values prefetch_autotune"
    unsupported = {"extra_components": _NO_TENSORS}

    @property
    def read_options(self) -> ReadOptions:
        """The keys that say how the files are to be read."""
        names = [field.name for field in fields(ReadOptions) if field.name != "by_flags"]
        return ReadOptions(**{name: getattr(self, name) for name in names})


class Potential(Section):
    """`potential`: the model to build, or the one to load."""

    preset: str | None = None
    kwargs: dict[str, Any] = {}
    custom: str | None = None
    filename: FileName | None = None
    checkpoint_name: FileName | None = None
    finetune_foundation_model: str | None = None
    reduce_elements: bool = False
    add_elements: Elements | None = None
    zbl_cutoff: Positive | PairCutoffs | None = None
    lora: dict[str, LoraConfig] | None = None
    reduce_lora: bool = False
    fade_at_cutoff: bool = True
    elements: Elements | None = None
    shift: bool | Literal["auto"] = False
    free_atom_energies: Literal["auto"] | dict[Symbol, Number] | None = None
    scale: Flag | Positive = False
    avg_n_neigh: Positive | None = None
    param_dtype: Precision | None = None

    without_effect = "dense_nbr communicated_keys"
    other_names = {"float_dtype": "param_dtype"}
    elsewhere = {"cutoff": "the top level", "cutoff_dict": "the top level"}


class Term(Section):
    """One term of the loss, such as `fit.loss.energy`."""

    weight: NonNegative
    type: Literal["square", "huber", "mae", "piecewise_linear"] = "square"
    delta: Positive = 1.0  # where Huber's loss turns from quadratic to linear
    # The piecewise linear loss has the slopes beta_1 to beta_3, with kinks at delta_1 and delta_2.
    delta_1: Positive = 0.001
    delta_2: Positive = 0.05
    beta_1: NonNegative = 1.0
    beta_2: NonNegative = 0.1
    beta_3: NonNegative = 0.01
    normalize_by_samples: bool = True

    @property
    def takes_norm(self) -> bool:
        """Whether the loss acts on the norm of an error, and not on each of its components."""
        return False


class ForceTerm(Term):
    """`fit.loss.forces`."""

    delta_1: Positive = 0.1
    delta_2: Positive = 0.5
    use_l2_norm: bool = False
    scale_w_by_norm: bool = False
    norm_threshold: Positive = 25.0

    unsupported = {"compute_norm": "it adds an experimental term"}

    @property
    def takes_norm(self) -> bool:
        return self.use_l2_norm


class StressTerm(Term):
    """`fit.loss.stress`."""

    use_frobenius_norm: bool = False

    unsupported = {"compute_invariants": "it adds an experimental term"}

    @property
    def takes_norm(self) -> bool:
        return self.use_frobenius_norm


class TermChange(Section):
    """The values that a term of the loss gets at the switch. None keeps the earlier value."""

    weight: NonNegative | None = None
    delta: Positive | None = None


class Switch(Section):
    """`fit.loss.switch`: other weights and another learning rate for the last part of a fit."""

    after_iter: Positive | Literal["auto"] = "auto"
    energy: TermChange | None = None
    forces: TermChange | None = None
    stress: TermChange | None = None
    virial: TermChange | None = None
    learning_rate: Positive | None = None
    learning_rate_reduction_factor: Positive | None = None


TERMS = ("energy", "forces", "stress", "virial")


class LossSettings(Section):
    """`fit.loss`: the terms of the loss."""

    energy: Term | None = None
    forces: ForceTerm | None = None
    stress: StressTerm | None = None
    virial: Term | None = None
    l2_reg: NonNegative = 0.0
    switch: Switch | None = None

    unsupported = {"extra_components": _NO_TENSORS}

    @property
    def terms(self) -> dict[str, Term]:
        """The terms that are given, by name."""
        return {name: term for name in TERMS if (term := getattr(self, name))}


class Weighting(Section):
    """`fit.weighting`: favour structures of low energy, and atoms with small forces.

    A structure's excess energy is its energy per atom above the baseline that `energy` names.
    """

    type: Literal["energy_based"] = "energy_based"
    energy: Literal["convex_hull", "cohesive", "zero_formation_energy"] = "convex_hull"
    DEup: Positive = 10.0  # eV per atom; structures with a larger excess energy are dropped
    DFup: Positive | None = None  # eV/Å; structures with a larger force are dropped
    DElow: NonNegative = 1.0  # eV per atom; separates the lower tier from the upper one
    DE: Positive = 1.0  # a structure's weight is 1 / (excess energy + DE)²
    DF: Positive = 1.0  # an atom's weight is that of its structure over (force² + DF)
    wlow: Annotated[Number, Field(ge=0, le=1)] | None = None  # the lower tier's share of the weight
    nfit: Count | None = None  # the most structures to keep, from the lower tier first
    n_lower: Whole | None = None  # the most structures to keep of the lower tier
    n_upper: Whole | None = None  # and of the upper tier
    reftype: Literal["all", "bulk", "cluster"] = "all"
    seed: Seed = 42


class AdamParams(Section):
    """`fit.opt_params` for Adam. The names and defaults are those of Keras."""

    learning_rate: NonNegative = 0.001
    beta_1: Momentum = 0.9
    beta_2: Momentum = 0.999
    epsilon: Positive = 1e-7
    amsgrad: bool = False
    soap: bool = False
    use_ema: bool = False
    ema_momentum: Momentum | Literal["auto"] = 0.99
    weight_decay: NonNegative = 0.0
    decay_all: bool = False
    clipnorm: Positive | None = None
    global_clipnorm: Positive | None = None
    clipvalue: Positive | None = None

    without_effect = "jit_compile name"
    unsupported = {"ema_overwrite_frequency": "the average never replaces the weights"}


# The keys of ScipyParams that each of SciPy's optimizers takes.
SCIPY_OPTIONS = {
    "BFGS": {"gtol", "xrtol", "c1", "c2"},
    "L-BFGS-B": {"gtol", "ftol", "maxcor", "maxls", "maxfun"},
}


class ScipyParams(Section):
    """`fit.opt_params` for BFGS and L-BFGS-B. None leaves the default to SciPy."""

    gtol: NonNegative | None = None
    ftol: NonNegative | None = None
    maxcor: Annotated[Count, Field(le=MAX_LBFGS_HISTORY)] | None = None
    maxls: Annotated[Count, Field(lt=1 << 31)] | None = None
    maxfun: Count | None = None
    xrtol: NonNegative | None = None
    c1: Momentum | None = None
    c2: Momentum | None = None

    without_effect = "iprint disp"
    elsewhere = {"maxiter": "fit"}


class SchedulerParams(Section):
    """`fit.scheduler_params`: how the learning rate changes during a fit."""

    minimum_learning_rate: NonNegative = 1e-4
    warmup_epochs: Amount = 0.0
    cold_learning_rate: NonNegative = 1e-7
    patience: Index = 10
    reduction_factor: Annotated[Number, Field(gt=0, le=1)] = 0.8
    cooldown: Whole = 0
    monitor: Literal["test_loss", "train_loss"] = "test_loss"
    stop_at_min: bool = False
    resume_lr: bool = True

    without_effect = "staircase"
    other_names = {
        "minimal_learning_rate": "minimum_learning_rate",
        "min": "minimum_learning_rate",
        "factor": "reduction_factor",
    }


# The optimizers, each with the `fit.opt_params` that it gets if that section is absent. If the
# section is there, the keys that it lacks have the defaults of AdamParams or of SciPy instead.
# Upstream GRACE makes the same distinction.
DEFAULT_OPT_PARAMS: Mapping[str, Mapping[str, Any]] = {
    "Adam": {"learning_rate": 0.01, "amsgrad": True},
    "L-BFGS-B": {"gtol": 1e-8, "maxcor": 200},
    "BFGS": {"gtol": 1e-8},
}


def default_length(optimizer: str, is_fine_tuning: bool) -> int:
    """The length of a fit that states none: in updates for Adam, and otherwise in iterations."""
    if optimizer == "Adam":
        return 10_000 if is_fine_tuning else 50_000
    return 100 if is_fine_tuning else 500


class Fit(Section):
    """`fit`: the loss, the optimizer, the length of the fit and its checkpoints."""

    loss: LossSettings | None = None
    energy_loss_weight: NonNegative = 1.0
    forces_loss_weight: NonNegative = 100.0
    normalize_weights: bool = False
    normalize_force_per_structure: bool = False
    loss_norm_by_batch_size: bool = False
    stability_weight: NonNegative = 0.0
    prefer_last_within: NonNegative = 0.0
    weighting: Weighting | None = None
    compute_convex_hull: bool = False
    optimizer: Literal["Adam", "L-BFGS-B", "BFGS"] = "Adam"
    opt_params: dict[str, Any] | None = None
    scheduler: (
        Literal["cosine_decay", "linear_decay", "exponential_decay", "reduce_on_plateau"] | None
    ) = None
    scheduler_params: SchedulerParams = SchedulerParams()
    learning_rate_reduction: SchedulerParams | None = None
    stop_at_min: bool = False
    maxiter: Whole | Literal["auto"] = "auto"
    target_total_updates: Count | None = None
    minutes: PositiveAmount | None = None
    batch_size: Count = 8
    test_batch_size: Count = 1
    train_shuffle: bool = True
    eval_init_stats: bool = False
    checkpoint_freq: Count = 10
    checkpoint_freq_steps: Count | None = None
    save_all_regular_checkpoints: bool = False
    reset_optimizer: bool = False
    reset_epoch_and_step: bool = False
    trainable_variable_names: Texts | None = None
    dense_max_neigh_cap: Count | None = None
    progressbar: bool = True
    export_final_model: bool = True
    trainer: Literal["auto", "native", "tensorflow"] = "auto"
    strategy: Literal["mirrored"] | None = None
    jit_compile: bool = True

    without_effect = """train_max_n_buckets test_max_n_buckets auto_bucket_max_padding
        dense_slot_budget dense_max_shapes dense_n_neigh_buckets group_similar_batches
        regroup_window_factor train_cycle test_cycle test_shuffle"""
    unsupported = dict.fromkeys(
        ["compute_function", "train_function", "compute_function_config"], _NO_OWN_FUNCTION
    )
    elsewhere = {
        "learning_rate": "fit.opt_params",
        "switch": "fit.loss",
        "l2_reg": "fit.loss",
        "config_type_weights": "data",
    }

    @property
    def full_loss(self) -> LossSettings:
        """`fit.loss`, or the loss that the two keys `*_loss_weight` describe if it is absent."""
        return self.loss or LossSettings(
            energy=Term(weight=self.energy_loss_weight),
            forces=ForceTerm(weight=self.forces_loss_weight),
        )

    @property
    def _opt_params(self) -> Mapping[str, Any]:
        return DEFAULT_OPT_PARAMS[self.optimizer] if self.opt_params is None else self.opt_params

    @property
    def adam(self) -> AdamParams:
        """`fit.opt_params`, checked as the settings of Adam."""
        return AdamParams.model_validate(self._opt_params)

    @property
    def scipy(self) -> ScipyParams:
        """`fit.opt_params`, checked as the settings of BFGS or L-BFGS-B."""
        return ScipyParams.model_validate(self._opt_params)

    @property
    def optimizer_params(self) -> AdamParams | ScipyParams:
        """`fit.opt_params`, checked as the settings of the chosen optimizer."""
        return self.adam if self.optimizer == "Adam" else self.scipy

    @property
    def schedule(self) -> tuple[str | None, SchedulerParams]:
        """The scheduler's name and its settings. The name is None for a constant learning rate."""
        if self.learning_rate_reduction:
            return "reduce_on_plateau", self.learning_rate_reduction
        return self.scheduler, self.scheduler_params


class Input(Section):
    """The whole of input.yaml."""

    seed: Seed = 1
    cutoff: Annotated[Positive, Field(le=MAX_FIT_CUTOFF)] | Literal["n/a"] = "n/a"
    cutoff_dict: PairCutoffs | str | None = None
    data: Data
    potential: Potential
    fit: Fit
