// Runs a training command under a scheduler.
#pragma once

#include <string>
#include <vector>

#include "base/options.h"
#include "cli/command_line.h"
#include "cluster/task.h"
#include "jobs/spec/launch_options.h"

namespace rowmill::cli {

// Gives a training command --on, which runs it as a job with no job file:
//
//   Submission submission(line, {Role::kWorker, Role::kServer});
//   line.Parse(submission.With(flags));
//   if (submission.is_wanted()) return submission.Run(flags);
//
// Each task runs the same command, and finds its place from OpenPAI's variables.
class Submission {
 public:
  // Workers come first. For a role named R, the count is the flag --Rs, and --R-resources is added.
  Submission(const CommandLine& line, const std::vector<cluster::Role>& roles);

  // The command's own flags, and those for submitting it.
  OptionList With(OptionList flags);
  // Throws an InputError if some of those were given without --on.
  bool is_wanted();
  // The tasks get `flags`, with the values that they have now.
  void Run(const OptionList& flags);

 private:
  struct RoleOptions {
    cluster::Role role;
    std::vector<std::string> resources;
  };

  OptionList List();
  // `program` is how a shell starts rowmill where the tasks run.
  jobs::JobSpec Describe(const OptionList& flags, const std::string& program) const;

  const CommandLine& line_;
  std::vector<RoleOptions> roles_;
  jobs::LaunchOptions options_;
  bool print_job_ = false;
};

}  // namespace rowmill::cli
