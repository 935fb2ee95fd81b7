#include "jobs/schedulers/kubernetes/kubectl.h"

#include <algorithm>
#include <iterator>

#include "base/os/process.h"
#include "jobs/schedulers/kubernetes/pod_settings.h"

namespace rowmill::jobs {

std::vector<std::string> Kubectl(const JobSpec& job, const std::vector<std::string>& words) {
  std::vector<std::string> command = {"kubectl"};
  std::ranges::copy_if(job.scheduler_arguments, std::back_inserter(command),
                       PodSettings::IsForKubectl);
  return WithArguments(command, words);
}

std::string RunKubectl(const JobSpec& job, const std::vector<std::string>& words,
                       const std::string& input) {
  constexpr double kTimeout = 120;
  return Capture(Kubectl(job, words), input).Output(kTimeout);
}

}  // namespace rowmill::jobs
