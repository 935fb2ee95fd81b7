// The PAI_* variables, by which a task knows itself and finds the others.
#pragma once

#include <string>
#include <vector>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

struct TaskAddress {
  std::string host;
  PortsByLabel ports;
};

// Those that are the same for all tasks, followed by the job's own. `addresses` is by task number.
Variables SharedVariables(const JobSpec& job, const std::vector<TaskAddress>& addresses);

// `index` and the host are text, so that a scheduler's placeholder can stand for them.
Variables OwnVariables(const RoleSpec& role, const std::string& index, const TaskAddress& address);

}  // namespace rowmill::jobs
