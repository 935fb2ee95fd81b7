#include "jobs/job_status.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os/clock.h"
#include "base/text.h"

namespace rowmill::jobs {
namespace {

constexpr std::array kStateNames = {"waiting", "running", "succeeded", "failed", "stopped"};

}  // namespace

const char* NameOf(State state) { return kStateNames[static_cast<size_t>(state)]; }

void to_json(Json& json, State state) { json = NameOf(state); }

void from_json(const Json& json, State& state) {
  const auto* found = std::ranges::find(kStateNames, json.get<std::string>());
  if (found == kStateNames.end())
    throw InputError("{} is not a job's state", Printable(Dump(json)));
  state = static_cast<State>(found - kStateNames.begin());
}

JobStatus JobStatus::Of(const JobSpec& job) {
  JobStatus status{.name = job.name, .scheduler = job.scheduler, .submitted_at = WallTime()};
  for (const TaskSpec& task : job.Tasks())
    status.tasks.push_back({.name = task.name(), .role = task.role->name, .index = task.index});
  return status;
}

int64_t JobStatus::TaskRetries() const {
  int64_t total = 0;
  for (const TaskStatus& task : tasks) total += task.retries;
  return total;
}

void JobStatus::Record(const TaskStatus& task, std::string what) {
  constexpr size_t kMostChanges = 200;
  if (history.size() == kMostChanges) history.erase(history.begin());
  history.push_back({.time = WallTime(), .task = task.name, .what = std::move(what)});
}

void JobStatus::StopTasks() {
  for (TaskStatus& task : tasks) {
    if (IsOver(task.state)) continue;
    task.state = State::kStopped;
    task.reason.clear();
  }
}

void JobStatus::End(State end, std::string why) {
  StopTasks();
  state = end;
  reason = std::move(why);
  ended_at = WallTime();
}

}  // namespace rowmill::jobs
