"""The processes of a fit that `mpirun` or `srun` has started. MPI adds up their gradients."""

import atexit
import socket

import numpy as np

from tensorpotential._support.extras import require
from tensorpotential.errors import InstallationError
from tensorpotential.execution.native.machine import allowed_cpus
from tensorpotential.training.trainers.devices import Devices, mpi_position


class MpiDevices(Devices):
    """One CPU device for each MPI rank."""

    def __init__(self) -> None:
        worker, workers = mpi_position()
        super().__init__("CPU", 1, worker, workers)
        self._world = require("mpi4py.MPI", extra="mpi").COMM_WORLD
        if self._world.size != workers:
            raise InstallationError(
                f"{workers} processes were started, but mpi4py sees {self._world.size}. It uses "
                "another MPI than your mpirun: load that one, or install mpi4py for it."
            )
        # A rank that fails must end the others too, or they would wait for it for ever.
        atexit.register(self._abort)
        cpus = socket.gethostname(), allowed_cpus()
        self.sharing_cpus = self._world.allgather(cpus).count(cpus)

    def sum_over_workers(self, values: np.ndarray) -> np.ndarray:
        total = np.empty_like(values)
        self._world.Allreduce(np.ascontiguousarray(values), total)
        return total

    def finish(self) -> None:
        super().finish()
        atexit.unregister(self._abort)

    def _abort(self) -> None:
        self._world.Abort(1)
