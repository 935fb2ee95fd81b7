// OpenPAI's job files. docs/jobs.md lists the fields.
#pragma once

#include <string>
#include <vector>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

struct JobFile {
  JobSpec job;
  // Fields of the file that have no effect anywhere, and those that have one only in a container.
  std::vector<std::string> unused;
  std::vector<std::string> for_containers;
};

// For a job that is only to be printed, kHidden leaves each <% $secrets.name %> as it is written.
enum class Secrets { kFilledIn, kHidden };

// Reads either version, as JSON or YAML. Throws an InputError that names the line and the field.
JobFile ReadJobFile(const std::string& path, Secrets secrets);
// A relative codeDir is looked for beside `path`.
JobFile ParseJobFile(const std::string& text, const std::string& path,
                     Secrets secrets = Secrets::kFilledIn);

// As version 2 YAML, which has no place for fixed ports, variables or a code folder.
std::string WriteJobFile(const JobSpec& job);

}  // namespace rowmill::jobs
