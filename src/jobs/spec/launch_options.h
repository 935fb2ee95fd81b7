// The flags that launch a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "jobs/job_folder.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Where and how a job runs, as opposed to what it is.
struct LaunchOptions {
  std::string on;
  std::string logs;
  bool dry_run = false;
  bool detach = false;
  std::optional<int64_t> page_port;
  std::optional<double> grace;
  std::vector<std::string> scheduler_arguments;
  std::string image;
  std::vector<std::string> volumes;

  OptionList List();
  static Option PagePort(std::optional<int64_t>* port);

  // Fills in the part of the job that these decide. `program` starts rowmill on this machine.
  void ApplyTo(JobSpec& job, const std::vector<std::string>& program) const;
  // --logs, or a new folder named after the job. Nothing is made yet.
  JobFolder FolderFor(const JobSpec& job) const;
};

// From "cpu=4,memory=8G,gpu=1", given as its items. `flag` is for the error message.
Resources ParseResources(const std::vector<std::string>& items, Resources defaults,
                         const std::string& flag);

}  // namespace rowmill::jobs
