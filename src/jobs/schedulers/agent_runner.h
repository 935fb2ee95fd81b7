// Implements Runner with processes, on this host or under Slurm.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "jobs/job_folder.h"
#include "jobs/schedulers/runner.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// For the last tasks of a job, which have no agents and no entry in `variables`. It is given the
// variables that all tasks share, once the others' addresses are known.
using RunnerForRest = std::function<std::unique_ptr<Runner>(const Variables& shared)>;

// Runs each task under an agent (task_agent.h), which is a child of this process, or of the srun
// that its role's step names. `variables` are by task number, and the job's own win over them. No
// descendant of this process outlives the runner. `job` and `folder` must outlive it.
std::unique_ptr<Runner> MakeAgentRunner(const JobSpec& job, const JobFolder& folder,
                                        std::vector<Variables> variables,
                                        const RunnerForRest& rest = {});

}  // namespace rowmill::jobs
