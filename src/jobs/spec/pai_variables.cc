#include "jobs/spec/pai_variables.h"

#include <fmt/format.h>

#include "base/text.h"
#include "cluster/membership/discovery.h"

namespace rowmill::jobs {
namespace {

std::string Listed(const std::vector<uint16_t>& ports) {
  return fmt::format("{}", fmt::join(ports, ","));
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

Variables SharedVariables(const JobSpec& job, const std::vector<TaskAddress>& addresses) {
  Variables variables;
  Variables squeezed;
  std::vector<std::string> roles;
  std::vector<std::string> instances;
  for (const RoleSpec& role : job.roles) {
    const auto tasks = std::span(addresses).subspan(instances.size(), role.count);
    AddAddresses(role.name, tasks, variables);
    AddAddresses(cluster::PaiSpelling(role.name), tasks, squeezed);
    roles.push_back(role.name);
    for (int64_t i = 0; i < role.count; ++i)
      instances.push_back(fmt::format("{}:{}", role.name, i));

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
  variables.merge(squeezed);
  variables["PAI_JOB_NAME"] = job.name;
  variables["PAI_USER_NAME"] = job.user;
  variables["PAI_DEFAULT_FS_URI"] = "";
  variables["PAI_TASK_ROLE_LIST"] = Join(roles, ",");
  variables["PAI_TASK_ROLE_COUNT"] = std::to_string(roles.size());
  variables["PAI_TASK_ROLE_INSTANCES"] = Join(instances, ",");
  variables["PAI_JOB_TASK_COUNT"] = std::to_string(instances.size());
  variables["PYTHONUNBUFFERED"] = "1";  // Or a script's log would come in blocks, late.
  for (const auto& [name, value] : job.variables) variables[name] = value;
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
