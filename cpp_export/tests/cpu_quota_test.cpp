// The CPU quota, on copies of the files that Linux shows in containers and on clusters.
#include <climits>
#include <filesystem>
#include <fstream>
#include <map>

#include "check.h"
#include "cpu_count.h"

namespace {

// `files` are below /sys/fs/cgroup.
long quota(const std::string& own_groups, std::map<std::string, std::string> files) {
  const std::filesystem::path root = "cpu_quota_files";
  std::filesystem::remove_all(root);
  const auto write = [](const std::filesystem::path& path, const std::string& text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  };
  write(root / "proc/self/cgroup", own_groups);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  return grace::cgroup_cpu_quota(root);
}

}  // namespace

int main() {
  // Version 2: no limit, a container's own namespace, and a limit on an ancestor.
  CHECK(quota("0::/", {{"cpu.max", "max 100000"}}) == LONG_MAX);
  CHECK(quota("0::/", {{"cpu.max", "250000 100000"}}) == 3);
  CHECK(quota("0::/a/b/c", {{"a/cpu.max", "800000 100000"},
                            {"a/b/cpu.max", "100000 50000"},
                            {"a/b/c/cpu.max", "max 100000"},
                            {"other/cpu.max", "1000 100000"}}) == 2);

  // Version 1, beside an empty version 2. Only the line of the cpu controller counts.
  const std::map<std::string, std::string> files = {{"cpu/cpu.cfs_quota_us", "-1"},
                                                    {"cpu/cpu.cfs_period_us", "100000"},
                                                    {"cpu/job/cpu.cfs_quota_us", "400000"},
                                                    {"cpu/job/cpu.cfs_period_us", "100000"},
                                                    {"cpu/job/step/cpu.cfs_quota_us", "-1"}};
  CHECK(quota("3:cpuset:/job\n2:cpu,cpuacct:/\n0::/", files) == LONG_MAX);
  CHECK(quota("3:cpuset:/\n2:cpu,cpuacct:/job/step\n0::/", files) == 4);
  // Docker mounts only the container's part of the tree.
  CHECK(quota("2:cpu:/docker/1f/job/step", files) == 4);
  CHECK(quota("2:cpuacct,cpu:/docker/1f",
              {{"cpu/cpu.cfs_quota_us", "50000"}, {"cpu/cpu.cfs_period_us", "100000"}}) == 1);
  CHECK(grace::cgroup_cpu_quota("no such folder") == LONG_MAX);
}
