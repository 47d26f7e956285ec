"""What this process may use of its machine."""

import ctypes
import os

from tensorpotential.execution.native.library import load_library


def usable_cpus() -> int:
    """The number of CPUs that the affinity mask, cgroup quotas, Slurm and OMP_NUM_THREADS allow.

    The native runtime finds it, so that Python and C programs agree.
    """
    return int(load_library().grace_default_thread_count())


def allowed_cpus() -> set[int]:
    """The numbers of the CPUs that this process may run on. macOS binds no process to any."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def release_freed_memory() -> None:
    """A compiler leaves hundreds of megabytes in glibc's heaps."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
