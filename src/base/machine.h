#pragma once

#include <cstdint>
#include <optional>
#include <string>

// What the operating system says about this machine and process.
namespace rowmill {

// The cores that this process may use: its affinity mask, capped by its cgroup's CPU quota.
int UsableCores();

// The tightest CPU quota, in cores, on the cgroups that `membership` (the text of
// /proc/self/cgroup) names below `root`, and on their ancestors.
std::optional<double> CgroupQuota(const std::string& root, const std::string& membership);

// "always", "madvise", "never", or "unavailable".
std::string HugePageMode();

std::string CpuName();
std::string HostName();
uint64_t PeakMemoryBytes();

}  // namespace rowmill
