// How many threads to use by default. Python asks this code too, so that all parts agree.
#pragma once

#include <string>

namespace grace {

// The smallest of: the CPUs in the affinity mask, the CPU quota of the process's cgroups, the CPUs
// that Slurm has given to this task, and OMP_NUM_THREADS.
int default_thread_count();

// The smallest CPU quota of the process's cgroup and of its ancestors, rounded up to whole CPUs.
// Without any quota it is LONG_MAX. Tests give a `root`, which holds /proc and /sys for them.
long cgroup_cpu_quota(const std::string& root = "");

}  // namespace grace
