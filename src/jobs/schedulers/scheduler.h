// The interface to the local machine, Slurm and Kubernetes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "jobs/job_folder.h"
#include "jobs/job_status.h"
#include "jobs/schedulers/runner.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// What differs between the places where a job can run. The rules, the logs and the page do not.
class Scheduler {
 public:
  // "local", "slurm" or "kubernetes".
  static const Scheduler& Named(const std::string& name);
  static std::vector<std::string> Names();

  virtual ~Scheduler() = default;

  // Whether tasks run in containers. They then outlive their supervisor, and the next adopts them.
  virtual bool has_containers() const { return false; }

  // For the launcher.

  // What Submit would hand over. Both warn of what this place lacks, and throw for what cannot
  // work.
  virtual std::string Describe(JobSpec job, const JobFolder& folder) const = 0;
  // Creates the folder and sees to it that a supervisor will run. Unless `detach`, a job on this
  // machine ends with the calling thread.
  virtual void Submit(JobSpec job, const JobFolder& folder, bool detach) const = 0;

  // For those who watch.

  // The folder's status, put right if the supervisor has not yet come or has gone. It may ask the
  // cluster, and should be called no more often than `check_interval` seconds.
  virtual JobStatus Check(const JobSpec& job, const JobFolder& folder) const = 0;
  virtual double check_interval() const { return 0.2; }
  // Ends a job that has no supervisor to heed a request to stop.
  virtual void Cancel(const JobStatus& /*status*/) const {}

  // For the supervisor. The arguments must outlive the runner.

  virtual std::unique_ptr<Runner> MakeRunner(const JobSpec& job, const JobFolder& folder,
                                             const JobStatus& status) const = 0;
  // Whether the scheduler itself is ending the tasks, so that their exits mean nothing.
  virtual bool IsTakingJobAway() const { return false; }
  // Waits until it has done so, if the supervisor's own exit would pass for the job's.
  virtual void AwaitRemoval() const {}

 protected:
  // If `submit` throws, the job is recorded as failed.
  static void SubmitOrRecordFailure(const JobFolder& folder, FunctionRef<void()> submit);
  // Starts a supervisor on this machine, which holds the lock until it ends.
  static void StartSupervisor(const JobSpec& job, const JobFolder& folder,
                              const Descriptor& locked_spec, bool detach);
};

const Scheduler& LocalScheduler();
const Scheduler& SlurmScheduler();
const Scheduler& KubernetesScheduler();

}  // namespace rowmill::jobs
