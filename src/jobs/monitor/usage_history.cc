#include "jobs/monitor/usage_history.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace rowmill::jobs {
namespace {

constexpr double kFadeSeconds = 30;
// Points are apart by at least the task's age divided by this.
constexpr double kPointsPerAge = 300;

}  // namespace

std::string UsageHistory::Add(size_t number, const Figures& reading, double wall_time) {
  Task& task = tasks_[number];
  if (!task.latest) {
    task = {.latest = reading, .charted = reading, .first_at = wall_time, .charted_at = wall_time};
    return "";
  }
  Figures& before = *task.latest;
  const Figures rates = Rates(before, reading);
  for (const auto& [name, value] : rates) status_.tasks[number].usage[name] = value;

  // The others wait for the task that is busy for the largest share of the time.
  if (rates.contains("busy_share") && reading.at("step") > before["step"]) {
    const double seconds = reading.at("running_seconds") - before["running_seconds"];
    const double fade = std::exp(-seconds / kFadeSeconds);
    task.busy_seconds = task.busy_seconds * fade + rates.at("busy_share") * seconds;
    task.seconds = task.seconds * fade + seconds;
    const auto busiest = std::ranges::max_element(tasks_, {}, &Task::BusyShare);
    status_.bottleneck = status_.tasks[busiest - tasks_.begin()].name;
  }
  before = reading;

  if (wall_time - task.charted_at < (wall_time - task.first_at) / kPointsPerAge) return "";
  Json point = Rates(task.charted, reading);
  point["task"] = number;
  point["time"] = wall_time;
  task.charted = reading;
  task.charted_at = wall_time;
  return Dump(point) + '\n';
}

}  // namespace rowmill::jobs
