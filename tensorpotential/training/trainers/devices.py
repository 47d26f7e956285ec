"""The processes and devices that share a fit."""

import json
import os
from dataclasses import dataclass

import numpy as np

from tensorpotential.errors import InputError

# The rank and the number of ranks from Open MPI, from MPICH and its relatives, and from srun.
_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)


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

    def finish(self) -> None:
        """Wait for all workers at the end of a fit, since one that left early would be missed."""
        self.sum_over_workers(np.zeros(1))


def mpi_position() -> tuple[int, int]:
    """This process's rank and the number of ranks, as the launcher says. It does not start MPI."""
    for rank, size in _MPI_VARIABLES:
        if os.environ.get(rank, "").isdecimal() and os.environ.get(size, "").isdecimal():
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def cluster_position() -> tuple[int, int]:
    """This worker's number and the number of workers, from TF_CONFIG or else from MPI."""
    if not os.environ.get("TF_CONFIG"):
        return mpi_position()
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
