#include "jobs/schedulers/slurm/slurm_script.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "base/math.h"
#include "base/os/process.h"
#include "base/text.h"
#include "data/cells/values.h"

namespace rowmill::jobs {
namespace {

// Roles whose tasks are alike to Slurm.
struct Component {
  Resources each;
  std::vector<std::string> arguments;
  int64_t tasks = 0;
  std::vector<RoleSpec*> roles;
  std::string gpu_type;  // With its colon.
};

// The user's flags come last, and win.
Component ComponentOf(const JobSpec& job, RoleSpec& role, const SlurmCluster& cluster) {
  // Steps get whole cores, and would wait for each other if the job had fewer.
  Component component{
      .each = {.cpus = static_cast<int64_t>(RoundUp(role.resources.cpus, cluster.threads_per_core)),
               .memory_mb = cluster.counts_memory ? role.resources.memory_mb : 0,
               .gpus = cluster.counts_gpus ? role.resources.gpus : 0},
      .tasks = role.count,
      .roles = {&role}};
  std::vector<std::string>& arguments = component.arguments;
  if (!job.queue.empty()) arguments.push_back("--partition=" + job.queue);
  // A site tells its GPUs apart by their type, or else by their nodes' features.
  if (component.each.gpus != 0 && !job.gpu_type.empty()) {
    const auto type = std::ranges::find_if(cluster.gpu_types, [&](const std::string& name) {
      return EqualsIgnoringCase(name, job.gpu_type);
    });
    if (type != cluster.gpu_types.end()) component.gpu_type = *type + ':';
    if (type == cluster.gpu_types.end()) arguments.push_back("--constraint=" + job.gpu_type);
  }
  arguments =
      WithArguments(arguments, job.ArgumentsFor(role, "sbatch", "--time=60", "--partition=gpu"));
  return component;
}

std::string PartitionOf(const Component& component, const SlurmCluster& cluster) {
  std::string partition = cluster.usual_partition;
  for (const std::string& argument : component.arguments) {
    for (const std::string_view flag : {"--partition", "-p"}) {
      if (argument.starts_with(flag))
        partition = argument.substr(
            std::min(argument.find_first_not_of("= ", flag.size()), argument.size()));
    }
  }
  return partition;
}

// Whether the components are all in one partition, which has too few nodes to give each its own.
bool MustShareANode(const std::vector<Component>& components, const SlurmCluster& cluster) {
  const std::string partition = PartitionOf(components[0], cluster);
  const auto found = cluster.nodes.find(partition);
  return found != cluster.nodes.end() && found->second < std::ssize(components) &&
         std::ranges::all_of(components, [&](const Component& component) {
           return PartitionOf(component, cluster) == partition;
         });
}

// Of the roles that the job's own allocation holds.
std::vector<Component> Components(JobSpec& job, const SlurmCluster& cluster) {
  std::vector<Component> components;
  for (RoleSpec& role : job.roles) {
    if (role.may_leave) continue;
    const Component own = ComponentOf(job, role, cluster);
    const auto same = std::ranges::find_if(components, [&](const Component& component) {
      return component.each == own.each && component.arguments == own.arguments;
    });
    if (same == components.end()) {
      components.push_back(own);
    } else {
      same->tasks += role.count;
      same->roles.push_back(&role);
    }
  }
  // Slurm plans them in order, on nodes of their own. One that could run anywhere would otherwise
  // take the only node that suits another, and the job would never start.
  std::ranges::stable_sort(components, std::greater(), [](const Component& component) {
    return std::tuple(component.each.gpus, component.each.memory_mb, component.each.cpus);
  });
  return components;
}

// sbatch splits these lines at spaces, and knows quotes and backslashes but no expansion.
std::string Directive(const std::string& flag) {
  if (flag.find_first_of(" \"'#\\") == std::string::npos) return fmt::format("#SBATCH {}\n", flag);
  std::string text = "#SBATCH \"";
  for (const char c : flag) text.append(c == '"' || c == '\\' ? "\\" : "").append(1, c);
  return text + "\"\n";
}

std::string Directives(const std::vector<std::string>& flags) {
  std::string text;
  for (const std::string& flag : flags) text += Directive(flag);
  return text;
}

std::vector<std::string> FlagsFor(const Component& component) {
  const Resources& each = component.each;
  std::vector<std::string> flags = {fmt::format("--ntasks={}", component.tasks),
                                    fmt::format("--cpus-per-task={}", each.cpus)};
  if (each.memory_mb != 0)
    flags.push_back(fmt::format("--mem-per-cpu={}M", DivideUp(each.memory_mb, each.cpus)));
  if (each.gpus != 0)
    flags.push_back(fmt::format("--gpus-per-task={}{}", component.gpu_type, each.gpus));
  return WithArguments(flags, component.arguments);
}

std::string AskForOneNode(const std::vector<Component>& components) {
  Resources total = Resources::None();
  std::vector<std::string> arguments;
  for (const Component& component : components) {
    total.cpus += component.tasks * component.each.cpus;
    total.memory_mb += component.tasks * component.each.memory_mb;
    total.gpus += component.tasks * component.each.gpus;
    for (const std::string& argument : component.arguments) {
      if (std::ranges::count(arguments, argument) == 0) arguments.push_back(argument);
    }
  }
  std::vector<std::string> flags = {"--nodes=1", "--ntasks=1",
                                    fmt::format("--cpus-per-task={}", total.cpus)};
  if (total.memory_mb != 0) flags.push_back(fmt::format("--mem={}M", total.memory_mb));
  if (total.gpus != 0)
    flags.push_back(fmt::format("--gpus={}{}", components[0].gpu_type, total.gpus));
  return Directives(flags) + Directives(arguments);
}

std::vector<std::string> Step(const Component& component, bool is_pooled) {
  const Resources& each = component.each;
  return {"srun",
          "--quiet",
          "--exact",
          "--export=ALL",
          "--mpi=none",
          "--nodes=1",
          "--ntasks=1",
          fmt::format("--cpus-per-task={}", each.cpus),
          fmt::format("--mem={}M", each.memory_mb),  // 0 shares the job's.
          each.gpus == 0 ? "--gres=none"
                         : fmt::format("--gpus{}={}{}", is_pooled ? "" : "-per-task",
                                       component.gpu_type, each.gpus)};
}

}  // namespace

SlurmCluster SlurmCluster::Parse(const std::string& listing) {
  SlurmCluster cluster{.counts_memory = false, .counts_gpus = false};
  for (const std::string_view line : Split(listing, '\n')) {
    const std::vector<std::string_view> cells = Split(line, '|');
    if (cells.size() != 4) continue;
    const std::string partition(cells[0].substr(0, cells[0].find('*')));
    ++cluster.nodes[partition];
    if (cells[0].ends_with('*')) cluster.usual_partition = partition;
    for (const std::string_view resource : Split(cells[3], ',')) {
      const std::vector<std::string_view> parts =
          Split(resource.substr(0, resource.find('(')), ':');
      if (parts.size() == 3 && parts[0] == "gpu") cluster.gpu_types.emplace(parts[1]);
    }
    cluster.counts_memory |= cells[1] != "1";  // What a node has unless slurm.conf says.
    const double threads = std::clamp(data::ParseNumber(cells[2]).value_or(1), 1.0, 8.0);
    cluster.threads_per_core = std::max(cluster.threads_per_core, static_cast<int64_t>(threads));
    cluster.counts_gpus |= cells[3].find("gpu") != std::string_view::npos;
  }
  return cluster.nodes.empty() ? SlurmCluster() : cluster;
}

std::string PlanForSlurm(JobSpec& job, const SlurmCluster& cluster) {
  const std::vector<Component> components = Components(job, cluster);
  // With too few nodes for the components, the steps divide one node's allocation instead.
  const bool is_pooled = MustShareANode(components, cluster);
  const std::string common = Directives({"--job-name=" + job.name, "--requeue"});
  std::vector<std::string> parts;
  for (size_t i = 0; i < components.size(); ++i) {
    std::vector<std::string> names;
    for (RoleSpec* role : components[i].roles) {
      names.push_back(role->name);
      role->step = Step(components[i], is_pooled);
      if (!is_pooled && components.size() > 1)
        role->step.push_back(fmt::format("--het-group={}", i));
    }
    parts.push_back(fmt::format("# For {}\n{}{}", Join(names, ", "), common,
                                Directives(FlagsFor(components[i]))));
  }
  if (RoleSpec& last = job.roles.back(); last.may_leave) {
    Component one_task = ComponentOf(job, last, cluster);
    one_task.tasks = 1;
    last.step = FlagsFor(one_task);
  }
  return is_pooled ? common + AskForOneNode(components) : Join(parts, "#SBATCH hetjob\n");
}

std::string BatchScript(const JobSpec& job, const std::string& directives,
                        const std::string& folder) {
  return fmt::format(
      "#!/bin/bash\n{}\n# srun would bind each step to the CPUs of the step that submitted this.\n"
      "unset \"${{!SLURM_CPU_BIND@}}\" \"${{!SLURM_MEM_BIND@}}\"\n"
      "# Starts each task with its role's step, and applies the job's rules.\n"
      "exec {} <<'JOB'\n{}JOB\n",
      directives, ShellCommand(WithArguments(job.program, {"job", "supervise", folder})),
      Serialize(job));
}

std::string ArrayScript(const JobSpec& job, const std::string& name, const std::string& indexes,
                        const Variables& variables, const std::string& folder) {
  const RoleSpec& role = job.roles.back();
  std::vector<std::string> command = {"PAI_CURRENT_TASK_ROLE_NAME=" + role.name};
  for (const auto& [variable, value] : variables)
    command.push_back(fmt::format("{}={}", variable, value));
  const std::string log =
      ShellQuoted(fmt::format("{}/{}-", folder, role.name)) + "$SLURM_ARRAY_TASK_ID";
  return fmt::format(
      "#!/bin/bash\n{0}\nexport PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX=$SLURM_ARRAY_TASK_ID\n"
      "cd {1} && exec env {2} >>{3}.stdout 2>>{3}.stderr\n",
      Directives(
          WithArguments(role.step, {"--job-name=" + name, "--requeue", "--array=" + indexes})),
      ShellQuoted(job.launch_folder),
      ShellCommand(WithArguments(command, {"bash", "-c", role.command})), log);
}

}  // namespace rowmill::jobs
