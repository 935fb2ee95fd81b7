// Implements Runner with Kubernetes.
#pragma once

#include <memory>

#include "jobs/job_folder.h"
#include "jobs/job_status.h"
#include "jobs/schedulers/runner.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Runs `status`'s attempt as Kubernetes Jobs, and copies their pods' logs to the folder. Its events
// are how the pods differ from `status`, so it can take over from another runner at any moment. The
// pods outlive it unless it is stopped. Poll throws Interrupted if the cluster stays out of reach.
std::unique_ptr<Runner> MakePodRunner(const JobSpec& job, const JobFolder& folder,
                                      const JobStatus& status);

}  // namespace rowmill::jobs
