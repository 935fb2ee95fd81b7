// Implements Runner with processes, on this host or under Slurm.
#pragma once

#include <memory>
#include <vector>

#include "jobs/job_folder.h"
#include "jobs/schedulers/runner.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Runs each task under an agent (task_agent.h), which is a child of this process, or of the srun
// that its role's step names. `variables` are by task number, and the job's own win over them. No
// descendant of this process outlives the runner. `job` and `folder` must outlive it.
std::unique_ptr<Runner> MakeAgentRunner(const JobSpec& job, const JobFolder& folder,
                                        std::vector<Variables> variables);

}  // namespace rowmill::jobs
