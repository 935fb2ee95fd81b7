#include "jobs/spec/job_spec.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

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

std::vector<std::string> JobSpec::ArgumentsFor(const RoleSpec& role, const char* command,
                                               const char* example,
                                               const char* role_example) const {
  std::vector<std::string> arguments;
  for (const std::string& argument : scheduler_arguments) {
    const size_t colon = argument.starts_with('-') ? std::string::npos : argument.find(':');
    const std::string owner = colon == std::string::npos ? role.name : argument.substr(0, colon);
    const std::string flag = argument.substr(colon + 1);
    if (!flag.starts_with('-') || std::ranges::count(roles, owner, &RoleSpec::name) == 0 ||
        std::ranges::any_of(flag, [](unsigned char c) { return c < ' '; })) {
      throw InputError(
          "--scheduler-arg is '{}', but must be one flag of {}, such as {}, or a role's "
          "name and a flag, such as {}:{}",
          Printable(argument), command, example, role.name, role_example);
    }
    if (owner == role.name) arguments.push_back(flag);
  }
  return arguments;
}

std::string Serialize(const JobSpec& job) try {
  return Json(job).dump(2) + '\n';
} catch (const Json::type_error&) {
  throw InputError("the job's paths and arguments must be UTF-8");
}

JobSpec ParseJobSpec(const std::string& text, const std::string& source) try {
  const Json fields = ParseShallow(text);
  if (fields.at("roles").empty()) throw InputError("{} describes a job with no roles", source);
  return fields.get<JobSpec>();
} catch (const Json::exception& error) {
  throw InputError("{} does not describe a job of this rowmill: {}", source, error.what());
}

}  // namespace rowmill::jobs
