#include "cpu_count.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "input_limits.h"

namespace grace {
namespace {

constexpr long kNoLimit = LONG_MAX;

// The positive number with which the variable begins.
long number_in(const char* variable, long otherwise = kNoLimit) {
  const char* text = std::getenv(variable);
  const long number = text ? std::strtol(text, nullptr, 10) : 0;
  return number > 0 ? number : otherwise;
}

// Slurm binds a job to its CPUs only on some clusters, so the affinity mask is not enough.
long slurm_cpus() {
  const long on_node = number_in("SLURM_CPUS_ON_NODE");
  const long tasks =
      number_in("SLURM_STEP_TASKS_PER_NODE", 1);  // srun sets it, and sbatch does not
  return std::min(on_node, number_in("SLURM_CPUS_PER_TASK", on_node / tasks));
}

long quota_in(const std::string& folder) {
  long quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {  // version 2; else version 1
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kNoLimit;
}

long smallest_quota(const std::string& mount, std::string group) {
  // A container may have only its own part of the tree mounted, and still be told the whole path.
  while (!group.empty() && access((mount + group).c_str(), F_OK) != 0)
    group.erase(0, group.find('/', 1));
  long smallest = quota_in(mount + group);
  for (size_t slash; (slash = group.rfind('/')) != std::string::npos;)
    smallest = std::min(smallest, quota_in(mount + group.erase(slash)));
  return smallest;
}

}  // namespace

long cgroup_cpu_quota(const std::string& root) {
  long smallest = kNoLimit;
  // Each line is number:controllers:path. The line of version 2 names no controller.
  std::ifstream lines(root + "/proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(lines, number, ':') &&
                                               std::getline(lines, controllers, ':') &&
                                               std::getline(lines, group);) {
    const bool is_version_1 = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!is_version_1 && !controllers.empty()) continue;
    const std::string mount = root + (is_version_1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    smallest = std::min(smallest, smallest_quota(mount, group));
  }
  return smallest;
}

int default_thread_count() {
  long count = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
  count = std::min({count, cgroup_cpu_quota(), slurm_cpus(), number_in("OMP_NUM_THREADS")});
  return static_cast<int>(std::clamp<long>(count, 1, kMaxThreads));
}

}  // namespace grace
