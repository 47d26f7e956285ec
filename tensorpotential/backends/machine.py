"""What this process may use of its machine."""

import ctypes
import os


def usable_cpus() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, int(limit)) if limit.isdecimal() and int(limit) else count


def release_freed_memory() -> None:
    """A compiler leaves hundreds of megabytes in glibc's heaps."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
