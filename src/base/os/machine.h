// What the operating system says about this machine and process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rowmill {

// The cores that this process may use: its affinity mask, capped by its cgroup's CPU quota.
int UsableCores();

// The tightest CPU quota, in cores, on the cgroups that `membership` (the text of
// /proc/self/cgroup) names below `root`, and on their ancestors.
std::optional<double> CgroupQuota(const std::string& root, const std::string& membership);

struct ContainerUse {
  uint64_t limit = 0;
  uint64_t used = 0;  // By all its processes, without the page cache.
};

// The same for memory: the cgroup with the lowest limit.
std::optional<ContainerUse> CgroupMemory(const std::string& root, const std::string& membership);
// That of this process.
std::optional<ContainerUse> ContainerMemory();

// "always", "madvise", "never", or "unavailable".
std::string HugePageMode();

std::string CpuName();
std::string HostName();
uint64_t MachineMemoryBytes();
// The least of that, the container's limit and what `ulimit` allows.
uint64_t UsableMemoryBytes();
uint64_t ResidentBytes();
uint64_t PeakMemoryBytes();

// The fields of /proc/PID/stat that follow the name. None if there is no such process.
std::vector<std::string> ProcessStat(pid_t pid);
// Names this boot, host and PID namespace. Processes for which it is equal can use each other's
// ids.
std::string ProcessIdSpace();

}  // namespace rowmill
