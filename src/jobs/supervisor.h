// Runs a job to its end, and retries it where its rules say so.
#pragma once

#include "jobs/job_folder.h"
#include "jobs/job_status.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Runs a job's attempts by its rules, and keeps its folder up to date. Returns the job's state,
// which is not a final one if the scheduler or a signal took the supervisor away first. Another may
// then carry on.
State Supervise(const JobSpec& job, const JobFolder& folder);

// Saves the status of a job that is over, and its page.
void RecordEnd(const JobFolder& folder, const JobStatus& status);

}  // namespace rowmill::jobs
