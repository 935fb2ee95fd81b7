#include "jobs/schedulers/kubectl.h"

#include "base/os/process.h"

namespace rowmill::jobs {

std::vector<std::string> Kubectl(const JobSpec& job, const std::vector<std::string>& words) {
  return WithArguments(WithArguments({"kubectl"}, job.scheduler_arguments), words);
}

std::string RunKubectl(const JobSpec& job, const std::vector<std::string>& words,
                       const std::string& input) {
  constexpr double kTimeout = 120;
  return Capture(Kubectl(job, words), input).Output(kTimeout);
}

}  // namespace rowmill::jobs
