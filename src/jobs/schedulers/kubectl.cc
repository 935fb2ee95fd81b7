#include "jobs/schedulers/kubectl.h"

#include "base/os/process.h"

namespace rowmill {

std::vector<std::string> Kubectl(const JobSpec& job, const std::vector<std::string>& words) {
  std::vector<std::string> command = {"kubectl"};
  command.insert(command.end(), job.scheduler_arguments.begin(), job.scheduler_arguments.end());
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

std::string RunKubectl(const JobSpec& job, const std::vector<std::string>& words,
                       const std::string& input) {
  constexpr double kPatience = 120;
  return Capture(Kubectl(job, words), input).Output(kPatience);
}

}  // namespace rowmill
