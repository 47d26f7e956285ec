"""One update of the Adam optimizer, with the formulas of Keras, on all weights as one vector."""

import math
from collections.abc import Mapping

import numpy as np

from tensorpotential.training.input.settings import AdamParams
from tensorpotential.training.optimizers.soap import Rotations
from tensorpotential.training.weight_vector import WeightVector

# The optimizer's state, as vectors: weights, first_moment and second_moment. With `amsgrad` there
# is also largest_moment, and with `use_ema` the moving average of the weights, average.
# With `soap` there are covariances and bases, and the moments are in those bases.
Slots = Mapping[str, np.ndarray]

# `ema_momentum: auto` averages over this share of the updates so far, and at most over so many.
_AVERAGED_SHARE, _MOST_AVERAGED = 1 / 30, 500


class Adam:
    """Adam with clipping, decoupled weight decay, AMSGrad and a moving average of the weights."""

    def __init__(self, params: AdamParams, vector: WeightVector) -> None:
        self._params = params
        self._boundaries = np.cumsum(vector.sizes)[:-1]  # between the variables
        self.rotations = Rotations(vector) if params.soap else None
        self._decays = params.decay_all or np.repeat(vector.decays, vector.sizes)

    @np.errstate(all="ignore")  # an overflow is found at the end
    def update(self, old: Slots, gradient: np.ndarray, rate: float, iteration: int) -> Slots | None:
        """The next state, or None if it would not be finite. `iteration` counts from 1."""
        params, gradient, weights = self._params, self._clipped(gradient), old["weights"]
        if self.rotations:
            old = self.rotations.updated(old, gradient, iteration)
            gradient = self.rotations.rotated(gradient, old["bases"])
        new = dict(old)
        if params.weight_decay:
            weights = weights - weights * self._decays * (rate * params.weight_decay)
        first = new["first_moment"] = _moved(old["first_moment"], gradient, params.beta_1)
        second = new["second_moment"] = _moved(old["second_moment"], gradient**2, params.beta_2)
        if "largest_moment" in old:
            second = new["largest_moment"] = np.maximum(old["largest_moment"], second)
        unbiased = math.sqrt(1 - params.beta_2**iteration) / (1 - params.beta_1**iteration)
        step = rate * unbiased * first / (np.sqrt(second) + params.epsilon)
        if self.rotations:
            step = self.rotations.rotated(step, old["bases"], back=True)
        new["weights"] = weights - step
        if "average" in old:
            momentum = params.ema_momentum
            if momentum == "auto":
                momentum = 1 - 1 / min(max(_AVERAGED_SHARE * iteration, 1), _MOST_AVERAGED)
            new["average"] = _moved(old["average"], new["weights"], momentum)
        return new if np.isfinite(new["weights"]).all() and np.isfinite(second).all() else None

    def _clipped(self, gradient: np.ndarray) -> np.ndarray:
        params = self._params
        if params.clipvalue:
            return gradient.clip(-params.clipvalue, params.clipvalue)
        if limit := params.clipnorm or params.global_clipnorm:
            parts = np.split(gradient, self._boundaries) if params.clipnorm else [gradient]
            return np.concatenate([x * (limit / max(_norm(x), limit)) for x in parts])
        return gradient


def _moved(average: np.ndarray, value: np.ndarray, momentum: float) -> np.ndarray:
    """An exponential moving average after one more value."""
    return average + (value - average) * (1 - momentum)


def _norm(x: np.ndarray) -> float:
    """The Euclidean norm. It is summed in float64, since the squares may overflow float32."""
    return math.sqrt(np.einsum("i,i->", x, x, dtype=float))
