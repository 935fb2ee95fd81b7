// Implements Runner with a Slurm job array, for workers that may come and go.
#pragma once

#include <memory>

#include "jobs/job_folder.h"
#include "jobs/schedulers/runner.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Runs the tasks of the job's last role. Each is a Slurm job of its own, so it starts when there is
// room for it, and is requeued alone. `variables` are those that all the job's tasks share.
std::unique_ptr<Runner> MakeArrayRunner(const JobSpec& job, const JobFolder& folder,
                                        const JobStatus& status, const Variables& variables);

}  // namespace rowmill::jobs
