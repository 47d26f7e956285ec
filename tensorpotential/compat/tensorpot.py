"""Upstream GRACE's `TensorPotential`: a `TPModel` with methods for checkpoints and exports."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorpotential.compat.tpmodel import ExtractBasisFunctions, TPModel, refuse_gmm_uq_model
from tensorpotential.errors import MissingFileError, OptionError, checks_keywords
from tensorpotential.execution.loading import reading
from tensorpotential.model.formats.checkpoint import checkpoint_tensors, read_counters
from tensorpotential.model.formats.tensor_bundle import write_bundle
from tensorpotential.model.locate import AnyPath, checkpoint_prefix

# Keywords that steer upstream GRACE's own fitting loop. They are accepted and have no effect.
_FIT_KEYWORDS = frozenset(
    "global_batch_size global_test_batch_size loss_function regularization_loss compute_metrics "
    "strategy model_train_function loss_norm_by_batch_size".split()
)

_log = logging.getLogger(__name__)


class TensorPotential:
    """A `TPModel`, in `.model`, with methods that load and save its checkpoints and export it.

    `potential` is what `load_instructions` or a preset returns. The weights are random until a
    checkpoint is loaded. Their dtype is `param_dtype`, or else that of model.yaml, or else float64;
    a checkpoint brings its own. Default paths are in the folder seed/<seed>.
    """

    @checks_keywords(*sorted(_FIT_KEYWORDS))
    def __init__(
        self,
        potential: Mapping[str, Any] | Iterable[Any],
        fit_config: Mapping[str, Any] | None = None,
        *,
        model_compute_function: ExtractBasisFunctions | None = None,
        param_dtype: Any = None,
        float_dtype: Any = None,
        eager_mode: bool = False,
        jit_compile: bool = True,
        seed: int = 42,
        **fit_keywords: Any,
    ) -> None:
        self.model = TPModel(potential, model_compute_function, seed=seed)
        self.model.build(param_dtype, float_dtype=float_dtype)
        self.model.decorate_compute_function(jit_compile=jit_compile and not eager_mode)
        self.epoch = self.step = 0
        self._folder = Path("seed", str(seed))

    def _prefix(self, checkpoint_name: AnyPath | None, suffix: str) -> Path:
        default = self._folder / "checkpoints" / f"checkpoint{suffix}"
        return Path(checkpoint_name or default).expanduser()

    @checks_keywords()
    def load_checkpoint(
        self,
        checkpoint_name: AnyPath | None = None,
        suffix: str = "",
        expect_partial: bool = False,
        verbose: bool = False,
        raise_errors: bool = True,
        assert_consumed: bool = False,
        assert_existing_objects_matched: bool = False,
        model_only: bool = False,
    ) -> None:
        """Load the weights of a checkpoint, and its epoch and step unless `model_only` is set.

        Without `raise_errors`, a missing checkpoint is only a warning. A checkpoint must always
        hold exactly the model's weights: `expect_partial` and the two `assert_` flags have no
        effect.
        """
        try:
            prefix = checkpoint_prefix(self._prefix(checkpoint_name, suffix))
        except MissingFileError as error:
            if raise_errors:
                raise
            _log.warning("%s The weights stay as they are.", error)
            return
        with reading(prefix):
            self.model.load_weights(prefix)
            if not model_only:
                counters = read_counters(prefix)
                self.epoch, self.step = counters["epoch"], counters["step"]
        _log.log(logging.INFO if verbose else logging.DEBUG, "Loaded the checkpoint %s", prefix)

    @checks_keywords()
    def save_checkpoint(
        self,
        suffix: str = "",
        checkpoint_name: AnyPath | None = None,
        verbose: bool = False,
        is_mid_epoch: bool = False,
    ) -> None:
        """Write a checkpoint, by default to seed/<seed>/checkpoints/checkpoint<suffix>."""
        if is_mid_epoch:
            raise OptionError(
                "only gracemaker can save a fit within an epoch. Leave out is_mid_epoch."
            )
        prefix = self._prefix(checkpoint_name, suffix)
        prefix = prefix.with_suffix("") if prefix.suffix == ".index" else prefix
        counters = {"epoch": self.epoch, "step": self.step}
        model = self.model.snapshot()
        write_bundle(prefix, checkpoint_tensors(model, self.model.keyed_by_position, counters))
        _log.log(logging.INFO if verbose else logging.DEBUG, "Wrote the checkpoint %s", prefix)

    @checks_keywords()
    def save_model(
        self,
        model_name: str | None = None,
        jit_compile: bool = True,
        exact_path: AnyPath | None = None,
    ) -> None:
        """Export a SavedModel to `exact_path`, or else to seed/<seed>/<model_name>."""
        path = exact_path or self._folder / (model_name or "saved_model")
        self.model.save_model(path, jit_compile)

    @checks_keywords()
    def save_model_with_aux_computes(
        self,
        model_name: str | None = None,
        jit_compile: bool = True,
        exact_path: AnyPath | None = None,
        communicated_keys: Sequence[str] | None = None,
        gmm_uq_model: Any = None,
    ) -> None:
        """Do the same as `save_model`.

        Every SavedModel of ours has the signature `compute_energy`, and none has one for a single
        layer.
        """
        refuse_gmm_uq_model(gmm_uq_model)
        if communicated_keys:
            _log.warning("communicated_keys has no effect: for MPI, export a runtime file")
        self.save_model(model_name, jit_compile, exact_path)

    @checks_keywords()
    def export_to_yaml(
        self, model_name: str | None = None, exact_filename: AnyPath | None = None
    ) -> None:
        """Export an FS file to `exact_filename`, or else to seed/<seed>/<model_name>."""
        self.model.export_to_yaml(exact_filename or self._folder / (model_name or "FS_model.yaml"))

    @staticmethod
    def load_model(path: AnyPath) -> Any:
        """Load a SavedModel with TensorFlow, and return TensorFlow's object for it."""
        from tensorpotential.execution.tf.signatures import load_saved_model

        return load_saved_model(Path(path).expanduser())
