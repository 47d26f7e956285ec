"""One update of Adam, as Keras makes it, on all weights as one vector."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tensorpotential.program.arrays import Array

Slots = Mapping[str, Array]  # weights, first_moment, second_moment; largest_moment, average


class AdamOptions(Protocol):
    beta_1: float
    beta_2: float
    epsilon: float
    ema_momentum: float
    weight_decay: float
    clipnorm: float | None
    global_clipnorm: float | None
    clipvalue: float | None


class Adam:
    def __init__(
        self, options: AdamOptions, sizes: Sequence[int], decays: Sequence[bool], jit_compile: bool
    ) -> None:
        """`sizes` and `decays` have an entry for each variable."""
        self._options, self._sizes, self._decays = options, list(sizes), decays
        self._compiled = tf.function(self._updated, jit_compile=jit_compile, autograph=False)

    def update(self, slots: Slots, gradient: Array, rate: float, iteration: int) -> Slots | None:
        """`iteration` counts from 1. There is no result if it would not be finite."""
        options = self._options
        bias = np.sqrt(1 - options.beta_2**iteration) / (1 - options.beta_1**iteration)
        rates = tf.constant([rate * bias, rate * options.weight_decay], gradient.dtype)
        updated, is_finite = self._compiled(
            tf.nest.map_structure(tf.convert_to_tensor, slots), gradient, rates
        )
        return updated if is_finite else None

    def _clipped(self, gradient: Array) -> Array:
        options = self._options
        if options.clipvalue:
            return tf.clip_by_value(gradient, -options.clipvalue, options.clipvalue)
        if limit := options.clipnorm or options.global_clipnorm:
            parts = tf.split(gradient, self._sizes) if options.clipnorm else [gradient]
            norms = (tf.norm(tf.cast(x, tf.float64)) for x in parts)  # squares overflow float32
            factors = (tf.cast(limit / tf.maximum(norm, limit), gradient.dtype) for norm in norms)
            return tf.concat([x * factor for x, factor in zip(parts, factors, strict=True)], 0)
        return gradient

    def _updated(self, slots: Slots, gradient: Array, rates: Array) -> tuple[Slots, Array]:
        options, new = self._options, dict(slots)
        g, weights = self._clipped(gradient), slots["weights"]
        if options.weight_decay:
            parts = zip(tf.split(weights, self._sizes), self._decays, strict=True)
            weights = tf.concat([x - x * rates[1] if decays else x for x, decays in parts], 0)
        new["first_moment"] += (g - slots["first_moment"]) * (1 - options.beta_1)
        new["second_moment"] += (g * g - slots["second_moment"]) * (1 - options.beta_2)
        second = new["second_moment"]
        if "largest_moment" in slots:
            second = new["largest_moment"] = tf.maximum(slots["largest_moment"], second)
        new["weights"] = weights - rates[0] * new["first_moment"] / (
            tf.sqrt(second) + options.epsilon
        )
        if "average" in slots:
            new["average"] += (new["weights"] - slots["average"]) * (1 - options.ema_momentum)
        return new, tf.reduce_all(tf.math.is_finite(new["weights"]) & tf.math.is_finite(second))
