#include "jobs/monitor/pod_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/os/process.h"
#include "base/text.h"
#include "cluster/task_metrics.h"
#include "data/cells/values.h"

namespace rowmill::jobs {
namespace {

struct Source {
  std::string_view key;
  const char* figure;
  double scale;
};

// The keys of both versions of cgroups.
constexpr std::array kSources = {
    Source{"uptime", "seconds", 1}, Source{"usage_usec", "cpu_seconds", 1e-6},
    Source{"usage_nsec", "cpu_seconds", 1e-9}, Source{"anon", "memory_bytes", 1},
    Source{"total_rss", "memory_bytes", 1}};

// Positions in a line of /proc/net/dev, after the interface's name.
enum NetworkField { kReceived = 0, kSent = 8, kNetworkFields = 16 };

std::vector<std::string_view> Words(std::string_view text) {
  std::vector<std::string_view> words = Split(Trim(text), ' ');
  std::erase(words, "");
  return words;
}

}  // namespace

std::string ProbeScript() {
  return fmt::format(
      "exec 2>/dev/null; echo uptime $(cat /proc/uptime); cat /proc/net/dev \"${}\"/*.prom; "
      "cd /sys/fs/cgroup; cat cpu.stat memory.stat memory/memory.stat; "
      "echo usage_nsec $(cat cpuacct/cpuacct.usage); [ \"${{{}-all}}\" ] && {}; true",
      cluster::kMetricsFolderVariable, kVisibleGpus, ShellCommand(GpuQuery()));
}

Figures ParseProbe(std::string_view output) {
  Figures reading;
  for (const std::string_view line : Split(output, '\n')) {
    const size_t colon = line.find(':');
    const std::vector<std::string_view> words = Words(line.substr(colon + 1));
    if (colon != line.npos) {
      if (words.size() != kNetworkFields || Trim(line.substr(0, colon)) == "lo") continue;
      reading["received_bytes"] += data::ParseNumber(words[kReceived]).value_or(0);
      reading["sent_bytes"] += data::ParseNumber(words[kSent]).value_or(0);
    } else if (words.size() >= 2) {
      const auto* source = std::ranges::find(kSources, words[0], &Source::key);
      const std::optional<double> value = data::ParseNumber(words[1]);
      if (source != kSources.end() && value) reading[source->figure] = *value * source->scale;
    }
  }
  AddGpuFigures(output, Join(GpuIndices(output), ","), reading);  // A pod sees only its own.
  AddTrainingFigures(output, reading);
  return reading;
}

}  // namespace rowmill::jobs
