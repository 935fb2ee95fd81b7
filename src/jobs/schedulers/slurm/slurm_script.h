// Writes the batch script of a job.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// What a script must know of its cluster. The defaults stand for a large one.
struct SlurmCluster {
  std::map<std::string, int64_t> nodes;  // By partition.
  std::string usual_partition;
  std::set<std::string> gpu_types;
  int64_t threads_per_core = 1;
  bool counts_memory = true;
  bool counts_gpus = true;

  // From the output of `sinfo --noheader --Node --format=kFormat`.
  static constexpr const char* kFormat = "%P|%m|%Z|%G";
  static SlurmCluster Parse(const std::string& listing);
};

// Sets each role's step. Returns the #SBATCH lines, which ask for each role's own resources as the
// components of a heterogeneous job.
std::string PlanForSlurm(JobSpec& job, const SlurmCluster& cluster);

// A batch script with those lines, which runs the job's supervisor. It needs no other file.
std::string BatchScript(const JobSpec& job, const std::string& directives,
                        const std::string& folder);

// A batch script for some tasks of the job's last role, each of which is a job in an array.
std::string ArrayScript(const JobSpec& job, const std::string& name, const std::string& indexes,
                        const Variables& variables, const std::string& folder);

}  // namespace rowmill::jobs
