// Acts on what becomes of a job's tasks, for the supervisor and for the local launcher.
#pragma once

#include <optional>
#include <vector>

#include "jobs/schedulers/runner.h"

namespace rowmill::jobs {

// Records the events in `status`, and has `runner` run a failed task again where the job's rules
// allow that. Returns the verdict if an event ends the attempt. Later events are then ignored.
std::optional<Verdict> ApplyEvents(const std::vector<TaskEvent>& events, const JobSpec& job,
                                   JobStatus& status, Runner& runner);

}  // namespace rowmill::jobs
