#include "jobs/spec/job_spec.h"

#include <algorithm>

#include "base/error.h"

namespace rowmill::jobs {

void RoleSpec::AddStandardPorts() {
  for (const char* label : {"http", "ssh"}) {
    if (std::ranges::count(ports, label, &PortRequest::label) == 0) ports.push_back({label});
  }
}

std::vector<TaskSpec> JobSpec::Tasks() const {
  std::vector<TaskSpec> tasks;
  for (const RoleSpec& role : roles) {
    for (int64_t index = 0; index < role.count; ++index) tasks.push_back({&role, index});
  }
  return tasks;
}

Resources JobSpec::Total() const {
  Resources total = Resources::None();
  for (const RoleSpec& role : roles) {
    total.cpus += role.count * role.resources.cpus;
    total.memory_mb += role.count * role.resources.memory_mb;
    total.gpus += role.count * role.resources.gpus;
    total.shared_memory_mb += role.count * role.resources.shared_memory_mb;
  }
  return total;
}

std::string Serialize(const JobSpec& job) try {
  return Json(job).dump(2) + '\n';
} catch (const Json::type_error&) {
  throw InputError("the job's paths and arguments must be UTF-8");
}

JobSpec ParseJobSpec(const std::string& text, const std::string& source) try {
  // The folder of a job that an earlier release launched lacks the newer fields.
  Json fields = JobSpec();
  fields.erase("roles");
  fields.update(ParseShallow(text));
  return fields.get<JobSpec>();
} catch (const Json::exception& error) {
  throw InputError("{} does not describe a job of this rowmill: {}", source, error.what());
}

}  // namespace rowmill::jobs
