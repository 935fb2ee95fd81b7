#include "jobs/schedulers/slurm_script.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/error.h"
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
};

// Those for all roles, and those that start with "ROLE:" for this one.
std::vector<std::string> ArgumentsFor(const JobSpec& job, const RoleSpec& role) {
  std::vector<std::string> arguments;
  for (const std::string& argument : job.scheduler_arguments) {
    const size_t colon = argument.starts_with('-') ? std::string::npos : argument.find(':');
    const std::string owner = colon == std::string::npos ? role.name : argument.substr(0, colon);
    const std::string flag = argument.substr(colon + 1);
    if (!flag.starts_with('-') || std::ranges::count(job.roles, owner, &RoleSpec::name) == 0 ||
        std::ranges::any_of(flag, [](unsigned char c) { return c < ' '; })) {
      throw InputError(
          "--scheduler-arg is '{}', but must be one flag of sbatch, such as --time=60, or a role's "
          "name and a flag, such as {}:--partition=gpu",
          Printable(argument), role.name);
    }
    if (owner == role.name) arguments.push_back(flag);
  }
  return arguments;
}

std::vector<Component> Components(JobSpec& job, const SlurmCluster& cluster) {
  std::vector<Component> components;
  for (RoleSpec& role : job.roles) {
    // Steps get whole cores, and would wait for each other if the job had fewer.
    const Resources each{
        .cpus = static_cast<int64_t>(RoundUp(role.resources.cpus, cluster.threads_per_core)),
        .memory_mb = cluster.counts_memory ? role.resources.memory_mb : 0,
        .gpus = cluster.counts_gpus ? role.resources.gpus : 0};
    const std::vector<std::string> arguments = ArgumentsFor(job, role);
    auto same = std::ranges::find_if(components, [&](const Component& component) {
      return component.each == each && component.arguments == arguments;
    });
    if (same == components.end()) same = components.insert(same, {each, arguments});
    same->tasks += role.count;
    same->roles.push_back(&role);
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

std::string AskFor(const Component& component) {
  const Resources& each = component.each;
  std::vector<std::string> flags = {fmt::format("--ntasks={}", component.tasks),
                                    fmt::format("--cpus-per-task={}", each.cpus)};
  if (each.memory_mb != 0)
    flags.push_back(fmt::format("--mem-per-cpu={}M", DivideUp(each.memory_mb, each.cpus)));
  if (each.gpus != 0) flags.push_back(fmt::format("--gpus-per-task={}", each.gpus));
  return Directives(flags) + Directives(component.arguments);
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
  if (total.gpus != 0) flags.push_back(fmt::format("--gpus={}", total.gpus));
  return Directives(flags) + Directives(arguments);
}

std::vector<std::string> Step(const Resources& each, bool is_pooled) {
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
                         : fmt::format("--gpus{}={}", is_pooled ? "" : "-per-task", each.gpus)};
}

}  // namespace

SlurmCluster SlurmCluster::Parse(const std::string& listing) {
  SlurmCluster cluster{.counts_memory = false, .counts_gpus = false};
  std::set<std::string_view> nodes;  // Each is listed for each of its partitions.
  for (const std::string_view line : Split(listing, '\n')) {
    const std::vector<std::string_view> cells = Split(line, '|');
    if (cells.size() != 4) continue;
    nodes.insert(cells[0]);
    cluster.counts_memory |= cells[1] != "1";  // What a node has unless slurm.conf says.
    const double threads = std::clamp(data::ParseNumber(cells[2]).value_or(1), 1.0, 8.0);
    cluster.threads_per_core = std::max(cluster.threads_per_core, static_cast<int64_t>(threads));
    cluster.counts_gpus |= cells[3].find("gpu") != std::string_view::npos;
  }
  cluster.nodes = std::ssize(nodes);
  return nodes.empty() ? SlurmCluster() : cluster;
}

SlurmPlan PlanForSlurm(JobSpec job, const SlurmCluster& cluster) {
  const std::vector<Component> components = Components(job, cluster);
  // With too few nodes for the components, the steps divide one node's allocation instead.
  const bool is_pooled = std::ssize(components) > cluster.nodes;
  const std::string common = Directives({"--job-name=" + job.name, "--requeue"});
  std::vector<std::string> parts;
  for (size_t i = 0; i < components.size(); ++i) {
    std::vector<std::string> names;
    for (RoleSpec* role : components[i].roles) {
      names.push_back(role->name);
      role->step = Step(components[i].each, is_pooled);
      if (!is_pooled && components.size() > 1)
        role->step.push_back(fmt::format("--het-group={}", i));
    }
    parts.push_back(
        fmt::format("# For {}\n{}{}", Join(names, ", "), common, AskFor(components[i])));
  }
  return {is_pooled ? common + AskForOneNode(components) : Join(parts, "#SBATCH hetjob\n"),
          std::move(job)};
}

std::string BatchScript(const SlurmPlan& plan, const std::string& folder) {
  return fmt::format(
      "#!/bin/bash\n{}\n# Starts each task with its role's step, and applies the job's rules.\n"
      "exec {} <<'JOB'\n{}JOB\n",
      plan.directives, ShellCommand(WithArguments(plan.job.program, {"job", "supervise", folder})),
      Serialize(plan.job));
}

}  // namespace rowmill::jobs
