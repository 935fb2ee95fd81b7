// Keeps a job's use of resources over time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/job_status.h"
#include "jobs/monitor/usage.h"

namespace rowmill::jobs {

// Turns the tasks' readings into their current rates, the job's bottleneck, and points for charts.
class UsageHistory {
 public:
  // `status` must outlive this.
  explicit UsageHistory(JobStatus& status) : status_(status), tasks_(status.tasks.size()) {}

  // The task's totals start again.
  void Reset(size_t task) { tasks_[task] = {}; }
  // Updates the status. Returns a line of JSON for the charts, or nothing: points come ever more
  // seldom, so that a week's job has about 2,500 for each task.
  std::string Add(size_t number, const Figures& reading, double wall_time);

 private:
  struct Task {
    std::optional<Figures> latest;
    Figures charted;
    double first_at = 0;
    double charted_at = 0;
    // Sums over the time spent training, in which the past fades.
    double busy_seconds = 0;
    double seconds = 0;

    double BusyShare() const { return seconds > 0 ? busy_seconds / seconds : 0; }
  };

  JobStatus& status_;
  std::vector<Task> tasks_;
};

}  // namespace rowmill::jobs
