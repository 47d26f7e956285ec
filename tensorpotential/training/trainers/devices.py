"""The processes and devices that share a fit."""

import json
import os
from dataclasses import dataclass

import numpy as np

from tensorpotential.errors import InputError


@dataclass
class Devices:
    """Where a fit runs. This base class is one process on a CPU.

    A worker is a process, and each of its devices takes one batch in every step. All workers must
    make the same calls in the same order.
    """

    kind: str = "CPU"  # or "GPU"
    per_worker: int = 1
    worker: int = 0  # the number of this process
    workers: int = 1

    @property
    def count(self) -> int:
        """The number of devices of all workers."""
        return self.per_worker * self.workers

    @property
    def own(self) -> slice:
        """Picks this worker's items from a list that has one item for each device."""
        return slice(self.per_worker * self.worker, self.per_worker * (self.worker + 1))

    def sum_over_workers(self, values: np.ndarray) -> np.ndarray:
        """Add up an array over all workers. Each of them gets the sum."""
        return values


def cluster_position() -> tuple[int, int]:
    """This worker's number and the number of workers, from the variable TF_CONFIG."""
    if not os.environ.get("TF_CONFIG"):
        return 0, 1
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        roles = [
            (kind, k) for kind in ("chief", "worker") for k in range(len(cluster.get(kind, ())))
        ]
        return roles.index((task["type"], int(task["index"]))), len(roles)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            "the variable TF_CONFIG names no worker of its cluster. Unset it, or write it as "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
