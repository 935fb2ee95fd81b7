#include "jobs/spec/pai_variables.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <span>

#include "base/text.h"
#include "cluster/membership/discovery.h"

namespace rowmill::jobs {
namespace {

std::string Listed(const std::vector<uint16_t>& ports) {
  return fmt::format("{}", fmt::join(ports, ","));
}

// OpenPAI fills these into a job's folders.
std::string WithNames(std::string folder, const JobSpec& job) {
  for (const auto& [variable, name] :
       {std::pair<std::string_view, const std::string&>("$PAI_JOB_NAME", job.name),
        {"$PAI_USER_NAME", job.user},
        {"$PAI_USERNAME", job.user}}) {
    for (size_t at = 0; (at = folder.find(variable, at)) != folder.npos; ++at) {
      const unsigned char next = folder[at + variable.size()];
      if (std::isalnum(next) == 0 && next != '_') folder.replace(at, variable.size(), name);
    }
  }
  return folder;
}

// Leaves alone the variables that are set.
void AddAddresses(const std::string& role, std::span<const TaskAddress> tasks,
                  Variables& variables) {
  std::vector<std::string> hosts;
  for (size_t i = 0; i < tasks.size(); ++i) {
    variables.emplace(fmt::format("PAI_HOST_IP_{}_{}", role, i), tasks[i].host);
    for (const auto& [label, ports] : tasks[i].ports) {
      variables.emplace(fmt::format("PAI_PORT_LIST_{}_{}_{}", role, i, label), Listed(ports));
      variables.emplace(fmt::format("PAI_{}_{}_{}_PORT", role, i, label), Listed(ports));
    }
    hosts.push_back(fmt::format("{}:{}", tasks[i].host, tasks[i].ports.at("http")[0]));
  }
  variables.emplace(fmt::format("PAI_TASK_ROLE_{}_HOST_LIST", role), Join(hosts, ","));
}

}  // namespace

std::vector<const RoleSpec*> ListedRoles(const JobSpec& job) {
  constexpr int64_t kLargestRole = 1024;
  constexpr int64_t kMostTasks = 3 * kLargestRole;
  std::vector<const RoleSpec*> listed;
  int64_t tasks = 0;
  for (const RoleSpec& role : job.roles) {
    if (role.count > kLargestRole || tasks + role.count > kMostTasks) continue;
    listed.push_back(&role);
    tasks += role.count;
  }
  return listed;
}

Variables SharedVariables(const JobSpec& job, const std::vector<TaskAddress>& addresses) {
  const std::vector<const RoleSpec*> listed = ListedRoles(job);
  Variables variables = JobVariables(job);
  Variables squeezed;
  std::vector<std::string> instances;
  std::span<const TaskAddress> rest = addresses;
  for (const RoleSpec& role : job.roles) {
    const auto tasks = rest.first(std::min<size_t>(role.count, rest.size()));
    rest = rest.subspan(tasks.size());
    if (std::ranges::count(listed, &role) == 0) continue;
    AddAddresses(role.name, tasks, variables);
    AddAddresses(cluster::PaiSpelling(role.name), tasks, squeezed);
    for (int64_t i = 0; i < role.count; ++i)
      instances.push_back(fmt::format("{}:{}", role.name, i));
  }
  variables.merge(squeezed);
  variables.emplace("PAI_TASK_ROLE_INSTANCES", Join(instances, ","));
  return variables;
}

Variables JobVariables(const JobSpec& job) {
  Variables variables;
  std::vector<std::string> roles;
  for (const RoleSpec& role : job.roles) {
    roles.push_back(role.name);
    const auto threshold = [](std::optional<int64_t> count) {
      return count ? std::to_string(*count) : "";
    };
    const Resources& resources = role.resources;
    variables["PAI_TASK_ROLE_TASK_COUNT_" + role.name] = std::to_string(role.count);
    variables["PAI_MIN_FAILED_TASK_COUNT_" + role.name] = threshold(role.failures_to_fail);
    variables["PAI_MIN_SUCCEEDED_TASK_COUNT_" + role.name] = threshold(role.successes_to_succeed);
    variables["PAI_RESOURCE_" + role.name] =
        fmt::format("{},{},{},{}", resources.gpus, resources.cpus, resources.memory_mb,
                    resources.shared_memory_mb);
  }
  variables["PAI_JOB_NAME"] = job.name;
  variables["PAI_USER_NAME"] = variables["PAI_USERNAME"] = job.user;
  variables["PAI_DEFAULT_FS_URI"] = "";
  variables["PAI_TASK_ROLE_LIST"] = Join(roles, ",");
  variables["PAI_TASK_ROLE_COUNT"] = std::to_string(roles.size());
  variables["PAI_JOB_TASK_COUNT"] = std::to_string(job.Tasks().size());
  variables["PYTHONUNBUFFERED"] = "1";  // Or a script's log would come in blocks, late.
  for (const auto& [name, value] : job.variables) variables[name] = value;
  for (const char* name : {"PAI_DATA_DIR", "PAI_OUTPUT_DIR", "PAI_CODE_DIR"}) {
    if (variables.contains(name)) variables[name] = WithNames(variables[name], job);
  }
  return variables;
}

Variables OwnVariables(const RoleSpec& role, const std::string& index, const TaskAddress& address) {
  const std::string http = std::to_string(address.ports.at("http")[0]);
  Variables variables = {{"PAI_CURRENT_TASK_ROLE_NAME", role.name},
                         {"PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX", index},
                         {"PAI_TASK_INDEX", index},
                         {"PAI_CURRENT_CONTAINER_IP", address.host},
                         {"PAI_CONTAINER_HOST_IP", address.host},
                         {"PAI_CURRENT_CONTAINER_PORT", http},
                         {"PAI_CONTAINER_HOST_PORT", http},
                         {"PAI_CONTAINER_SSH_PORT", std::to_string(address.ports.at("ssh")[0])}};
  for (const auto& [label, ports] : address.ports) {
    variables[fmt::format("PAI_CONTAINER_HOST_{}_PORT_LIST", label)] = Listed(ports);
    variables["PAI_CONTAINER_HOST_PORT_LIST"] += fmt::format("{}:{};", label, Listed(ports));
  }
  return variables;
}

}  // namespace rowmill::jobs
