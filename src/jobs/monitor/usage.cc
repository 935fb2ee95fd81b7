#include "jobs/monitor/usage.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "data/cells/values.h"

namespace rowmill::jobs {
namespace {

struct Ratio {
  const char* name;
  const char* total;
  const char* per;
};

constexpr std::array kRatios = {Ratio{"cpus", "cpu_seconds", "seconds"},
                                Ratio{"sent_bytes_per_second", "sent_bytes", "seconds"},
                                Ratio{"received_bytes_per_second", "received_bytes", "seconds"},
                                Ratio{"examples_per_second", "examples", "running_seconds"},
                                Ratio{"loss", "loss", "examples"},
                                Ratio{"busy_share", "busy_seconds", "running_seconds"}};
constexpr std::array kLevels = {"memory_bytes", "gpu_percent", "gpu_memory_bytes", "step", "rows"};

enum GpuColumn { kGpuIndex, kUuid, kPercent, kMegabytes, kGpuColumns };

std::vector<std::vector<std::string_view>> GpuRows(std::string_view listing) {
  std::vector<std::vector<std::string_view>> rows;
  for (const std::string_view line : Split(listing, '\n')) {
    std::vector<std::string_view> cells = Split(line, ',');
    std::ranges::transform(cells, cells.begin(), Trim);
    if (cells.size() == kGpuColumns && data::ParseNumber(cells[kGpuIndex]))
      rows.push_back(std::move(cells));
  }
  return rows;
}

}  // namespace

void AddTrainingFigures(std::string_view metrics, Figures& reading) {
  std::map<std::string_view, Figures> processes;  // By their labels.
  for (const std::string_view line : Split(metrics, '\n')) {
    const size_t open = line.find('{');
    const size_t close = line.find("} ");
    if (!line.starts_with("rowmill_") || close == line.npos || open > close) continue;
    const std::optional<double> value = data::ParseNumber(line.substr(close + 2));
    if (value && std::isfinite(*value))
      processes[line.substr(open, close - open)][std::string(line.substr(0, open))] = *value;
  }
  for (auto& [labels, process] : processes) {
    const auto raise = [&](const char* name, double value) {
      reading[name] = std::max(reading[name], value);
    };
    const double seconds = process["rowmill_running_seconds_total"];
    const double rows = process["rowmill_rows"];
    const bool is_worker = labels.find("\"worker\"") != labels.npos;
    raise("running_seconds", seconds);
    raise("step", process["rowmill_step"]);
    raise("busy_seconds", is_worker ? seconds - process["rowmill_waiting_seconds_total"]
                                    : process["rowmill_serving_seconds_total"]);
    if (!is_worker || rows != 0) reading["rows"] += rows;
    if (!is_worker) continue;
    reading["examples"] += process["rowmill_examples_total"];
    reading["loss"] += process["rowmill_loss_total"];
  }
}

std::vector<std::string> GpuQuery() {
  return {"nvidia-smi", "--query-gpu=index,uuid,utilization.gpu,memory.used",
          "--format=csv,noheader,nounits"};
}

std::vector<std::string> GpuIndices(std::string_view listing) {
  std::vector<std::string> indices;
  for (const auto& row : GpuRows(listing)) indices.emplace_back(row[kGpuIndex]);
  return indices;
}

void AddGpuFigures(std::string_view listing, std::string_view visible, Figures& reading) {
  const std::vector<std::string_view> names = Split(visible, ',');
  double percent = 0;
  int busy_gpus = 0;
  for (const auto& row : GpuRows(listing)) {
    const auto names_it = [&](std::string_view name) {
      return name == row[kGpuIndex] || (name.starts_with("GPU-") && row[kUuid].starts_with(name));
    };
    if (std::ranges::none_of(names, names_it)) continue;
    // Either may be "[N/A]".
    if (const std::optional<double> megabytes = data::ParseNumber(row[kMegabytes]))
      reading["gpu_memory_bytes"] += *megabytes * (1 << 20);
    if (const std::optional<double> value = data::ParseNumber(row[kPercent])) {
      percent += *value;
      reading["gpu_percent"] = percent / ++busy_gpus;
    }
  }
}

Figures Rates(const Figures& before, const Figures& now) {
  const auto growth = [&](const char* name) {
    return now.at(name) - (before.contains(name) ? before.at(name) : 0);
  };
  Figures rates;
  for (const char* name : kLevels) {
    if (now.contains(name)) rates[name] = now.at(name);
  }
  for (const auto& [name, total, per] : kRatios) {
    // A total falls when its process is replaced.
    if (now.contains(total) && now.contains(per) && growth(per) > 0 && growth(total) >= 0)
      rates[name] = growth(total) / growth(per);
  }
  return rates;
}

}  // namespace rowmill::jobs
