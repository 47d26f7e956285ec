"""Makes a calculator with a cluster model, under the name that upstream GRACE has for this."""

from typing import Any

from tensorpotential.calculator import TPCalculator
from tensorpotential.model.locate import AnyPath

__all__ = ["get_gmm_uq_calculator"]


def get_gmm_uq_calculator(
    model_yaml: AnyPath,
    checkpoint: AnyPath | None,
    gmm_artifact_path: AnyPath,
    *,
    param_dtype: Any = None,
    compute_dsigma_dr: bool = True,
    **kwargs: Any,
) -> TPCalculator:
    """Return a TPCalculator that also gives the grades of the cluster model `gmm_artifact_path`.

    `param_dtype` has no effect: the precision is that of the checkpoint. With `compute_dsigma_dr`
    the results include the gradient of the uncertainty. Further keywords go to the calculator.
    """
    options = {**kwargs, "checkpoint": checkpoint, "enable_uq_if_available": False}
    calc = TPCalculator(model_yaml, **options)
    calc.load_uq_artifacts(gmm_artifact_path, compute_dsigma_dr=compute_dsigma_dr)
    return calc
