"""The devices of a fit, on one machine or several."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorpotential.backends.cluster import cluster_position
from tensorpotential.errors import FitError
from tensorpotential.program.arrays import Array


class Devices:
    """Each replica of the fit has one. All workers must make the same calls in the same order."""

    def __init__(self, mirrored: bool) -> None:
        self.worker, self.workers = cluster_position()
        self._strategy: Any = None
        if self.workers > 1:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        self.is_gpu = bool(tf.config.list_logical_devices("GPU"))
        if self._strategy is None:
            found = tf.config.list_logical_devices("GPU" if self.is_gpu else "CPU")
            self.local = [device.name for device in (found if mirrored else found[:1])]
            if len(self.local) > 1:
                on_cpu = None if self.is_gpu else tf.distribute.ReductionToOneDevice()
                self._strategy = tf.distribute.MirroredStrategy(self.local, on_cpu)
        if self._strategy is not None:
            self.local = list(self._strategy.extended.worker_devices)
        self.replicas = len(self.local) * self.workers
        self.first_replica = len(self.local) * self.worker

    def sum(self, values: Sequence[Array]) -> Array:
        """Over all replicas, given the values of the local ones."""
        if self._strategy is None:
            return values[0]
        remaining = iter(values)
        spread = self._strategy.experimental_distribute_values_from_function(
            lambda _: next(remaining)
        )
        try:
            return self._strategy.reduce("SUM", spread, axis=None)
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError):
            raise FitError(
                "the contact with another worker is lost. See its output, and start all of them "
                "again with -rl."
            ) from None

    def sum_over_workers(self, values: np.ndarray) -> np.ndarray:
        if self.workers == 1:
            return values
        each = []
        for k, device in enumerate(self.local):
            with tf.device(device):
                each.append(tf.identity(values if k == 0 else np.zeros_like(values)))
        return np.array(self.sum(each))
