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

// The roles whose tasks get variables each. A process can have only so many, so a very large role's
// do not.
std::vector<const RoleSpec*> ListedRoles(const JobSpec& job);

// Those that are the same for all tasks and name none of them, followed by the job's own.
Variables JobVariables(const JobSpec& job);
// The same, with those for each task. `addresses` is by task number, and may end early.
Variables SharedVariables(const JobSpec& job, const std::vector<TaskAddress>& addresses);

// `index` and the host are text, so that a scheduler's placeholder can stand for them.
Variables OwnVariables(const RoleSpec& role, const std::string& index, const TaskAddress& address);

}  // namespace rowmill::jobs
