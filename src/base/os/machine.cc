#include "base/os/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/os/plain_files.h"
#include "base/text.h"

namespace rowmill {
namespace {

namespace fs = std::filesystem;

// The value of the first `name: value` line.
std::string Property(const fs::path& path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::string(Trim(line.substr(line.find(':') + 1)));
  }
  return "";
}

// Reads either cgroup version's files.
std::optional<double> QuotaIn(const fs::path& folder) {
  std::istringstream text(ReadFrom(folder / "cpu.max") + ReadFrom(folder / "cpu.cfs_quota_us") +
                          ReadFrom(folder / "cpu.cfs_period_us"));
  double quota = 0;
  double period = 0;
  if (text >> quota >> period && quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

std::optional<ContainerUse> MemoryIn(const fs::path& folder) {
  ContainerUse use;
  std::istringstream limit(ReadFrom(folder / "memory.max") +
                           ReadFrom(folder / "memory.limit_in_bytes"));
  if (!(limit >> use.limit) || use.limit >= uint64_t{1} << 62) return std::nullopt;
  std::istringstream statistics(ReadFrom(folder / "memory.stat"));
  std::string name;
  for (uint64_t bytes = 0; statistics >> name >> bytes;) {
    if (name == "anon" || name == "total_rss") use.used = bytes;
  }
  return use;
}

template <class Visit>
void ForEachCgroup(const std::string& root, const std::string& membership, const Visit& visit) {
  for (const std::string_view line : Split(membership, '\n')) {
    const std::vector<std::string_view> parts = Split(line, ':');  // id:controllers:path
    if (parts.size() < 3) continue;
    // containerd puts colons in the path too.
    const std::string_view path = line.substr(parts[0].size() + parts[1].size() + 2);
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      visit(fs::path(root) / parts[1] / group);
      if (group.empty()) break;
    }
  }
}

}  // namespace

std::optional<double> CgroupQuota(const std::string& root, const std::string& membership) {
  std::optional<double> tightest;
  ForEachCgroup(root, membership, [&](const fs::path& folder) {
    if (const auto quota = QuotaIn(folder)) tightest = std::min(*quota, tightest.value_or(*quota));
  });
  return tightest;
}

std::optional<ContainerUse> CgroupMemory(const std::string& root, const std::string& membership) {
  std::optional<ContainerUse> tightest;
  ForEachCgroup(root, membership, [&](const fs::path& folder) {
    const auto use = MemoryIn(folder);
    if (use && (!tightest || use->limit < tightest->limit)) tightest = use;
  });
  return tightest;
}

std::optional<ContainerUse> ContainerMemory() {
  return CgroupMemory("/sys/fs/cgroup", ReadFrom("/proc/self/cgroup"));
}

int UsableCores() {
  cpu_set_t set;
  int cores = sched_getaffinity(0, sizeof set, &set) == 0
                  ? CPU_COUNT(&set)
                  : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  if (const auto quota = CgroupQuota("/sys/fs/cgroup", ReadFrom("/proc/self/cgroup"))) {
    cores = std::min(cores, static_cast<int>(std::lround(*quota)));
  }
  return std::max(cores, 1);
}

std::string HugePageMode() {
  const std::string modes = ReadFrom("/sys/kernel/mm/transparent_hugepage/enabled");
  const size_t open = modes.find('[');
  if (open == std::string::npos) return "unavailable";
  return modes.substr(open + 1, modes.find(']') - open - 1);
}

std::string CpuName() { return Property("/proc/cpuinfo", "model name"); }

std::string HostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

uint64_t MachineMemoryBytes() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(getpagesize());
}

uint64_t UsableMemoryBytes() {
  uint64_t most = MachineMemoryBytes();
  if (const auto container = ContainerMemory()) most = std::min(most, container->limit);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0) most = std::min<uint64_t>(most, limit.rlim_cur);
  }
  return most;
}

uint64_t ResidentBytes() {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * static_cast<uint64_t>(getpagesize());
}

uint64_t PeakMemoryBytes() {
  return std::strtoull(Property("/proc/self/status", "VmHWM").c_str(), nullptr, 10) * 1024;
}

std::vector<std::string> ProcessStat(pid_t pid) {
  const std::string stat = ReadFrom("/proc/" + std::to_string(pid) + "/stat");
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return {};
  const std::vector<std::string_view> fields =
      Split(std::string_view(stat).substr(name_end + 2), ' ');
  return {fields.begin(), fields.end()};
}

std::string ProcessIdSpace() {
  std::error_code ignored;
  return ReadFrom("/proc/sys/kernel/random/boot_id") + HostName() +
         fs::read_symlink("/proc/self/ns/pid", ignored).string();
}

}  // namespace rowmill
