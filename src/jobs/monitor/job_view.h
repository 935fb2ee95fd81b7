// Inspects or stops a running job.
#pragma once

#include <string>

#include "base/os/clock.h"
#include "jobs/job_folder.h"
#include "jobs/job_status.h"
#include "jobs/schedulers/scheduler.h"

namespace rowmill::jobs {

// A job that has been submitted, by this process or another.
class JobView {
 public:
  // Throws an InputError if the folder holds no job. A supervisor that has gone is started again
  // with `program`, since the rowmill that submitted the job may have been moved.
  JobView(JobFolder folder, std::vector<std::string> program);

  const JobFolder& folder() const { return folder_; }
  // Cheap enough to call ten times a second: the scheduler is asked only now and then.
  JobStatus Status();
  // Returns when the job is over.
  JobStatus Stop();

 private:
  JobFolder folder_;
  JobSpec job_;
  const Scheduler& scheduler_;
  double opened_at_ = Now();
  double check_at_ = 0;
  double answered_at_ = 0;
  JobStatus checked_;
};

// What --json prints: the status, with the folder as `logs`.
Json ToJson(const JobStatus& status, const JobFolder& folder);
// A line for the job and a table of its tasks.
std::string Summary(const JobStatus& status);
// Why a job did not succeed, and the last lines of the task that failed.
std::string FailureReport(const JobFolder& folder, const JobStatus& status);

}  // namespace rowmill::jobs
