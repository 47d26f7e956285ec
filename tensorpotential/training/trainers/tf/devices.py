"""TensorFlow's devices, on one machine or several. `tf.distribute` adds up their results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorpotential.errors import FitError
from tensorpotential.execution.tf import tf
from tensorpotential.program.arrays import Array
from tensorpotential.training.trainers.devices import Devices, cluster_position


class TensorFlowDevices(Devices):
    """The devices that TF_CONFIG names, or those of this machine: all if `mirrored`, else one."""

    def __init__(self, mirrored: bool) -> None:
        worker, workers = cluster_position()
        self._strategy: Any = None
        if workers > 1:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        kind = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
        if self._strategy is None:
            found = tf.config.list_logical_devices(kind)
            self.names = [device.name for device in (found if mirrored else found[:1])]
            if len(self.names) > 1:
                reduction = None if kind == "GPU" else tf.distribute.ReductionToOneDevice()
                self._strategy = tf.distribute.MirroredStrategy(self.names, reduction)
        if self._strategy is not None:
            self.names = list(self._strategy.extended.worker_devices)
        super().__init__(kind, len(self.names), worker, workers)

    def sum(self, values: Sequence[Array]) -> Array:
        """The sum over the devices of all workers, given the values on this worker's."""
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
        on_each_device = []
        for k, name in enumerate(self.names):
            with tf.device(name):
                on_each_device.append(tf.identity(values if k == 0 else np.zeros_like(values)))
        return np.array(self.sum(on_each_device))
