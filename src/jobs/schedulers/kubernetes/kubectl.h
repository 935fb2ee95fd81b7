// Runs kubectl.
#pragma once

#include <string>
#include <vector>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// A kubectl command line, with the job's --scheduler-arg flags.
std::vector<std::string> Kubectl(const JobSpec& job, const std::vector<std::string>& words);
// Runs one, and returns its output.
std::string RunKubectl(const JobSpec& job, const std::vector<std::string>& words,
                       const std::string& input = "");

}  // namespace rowmill::jobs
