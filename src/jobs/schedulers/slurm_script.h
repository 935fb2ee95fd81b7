// Writes the batch script of a job.
#pragma once

#include <cstdint>
#include <string>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// What a script must know of its cluster. The defaults stand for a large one.
struct SlurmCluster {
  int64_t nodes = INT64_MAX;
  int64_t threads_per_core = 1;
  bool counts_memory = true;
  bool counts_gpus = true;

  // From the output of `sinfo --noheader --Node --format=kFormat`.
  static constexpr const char* kFormat = "%N|%m|%Z|%G";
  static SlurmCluster Parse(const std::string& listing);
};

struct SlurmPlan {
  std::string directives;  // The #SBATCH lines.
  JobSpec job;             // With each role's step.
};

// Asks for each role's own resources, as the components of a heterogeneous job.
SlurmPlan PlanForSlurm(JobSpec job, const SlurmCluster& cluster);

// A batch script that runs the job's supervisor. It needs no other file.
std::string BatchScript(const SlurmPlan& plan, const std::string& folder);

}  // namespace rowmill::jobs
