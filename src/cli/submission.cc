#include "cli/submission.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/build_info.h"
#include "base/error.h"
#include "base/log.h"
#include "base/math.h"
#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "base/text.h"
#include "cli/launch.h"
#include "cluster/membership/discovery.h"
#include "cluster/rpc/job_key.h"
#include "data/source/input_files.h"
#include "io/file_system.h"
#include "jobs/monitor/job_view.h"
#include "jobs/schedulers/kubernetes/manifests.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/spec/job_file.h"

namespace rowmill::cli {
namespace {

constexpr jobs::Resources kDefaultResources{.cpus = 1, .memory_mb = 2048};
// Tasks save a checkpoint when they are stopped. Slurm and Kubernetes allow as long by default.
constexpr double kDefaultGrace = 30;

std::string CountFlag(cluster::Role role) { return fmt::format("{}s", NameOf(role)); }
std::string ResourcesFlag(cluster::Role role) { return fmt::format("{}-resources", NameOf(role)); }

struct SubmitOptions {
  jobs::LaunchOptions launch;
  std::map<cluster::Role, std::vector<std::string>> resources;  // For each of the command's roles.
  bool print_job = false;

  // For a command with these flags, which say what roles it has.
  OptionList List(const OptionList& command_flags) {
    using enum cluster::Role;
    OptionList list = launch.List();
    Reword(list, "on", "Run as a job with logs and a page, on local, slurm or kubernetes");
    Reword(list, "grace",
           "How long a task that is stopped has to save before it is killed. Default: 30");
    for (const cluster::Role role : {kWorker, kServer, kGraphServer}) {
      if (std::ranges::count(command_flags, CountFlag(role), &Option::name) == 0) continue;
      list.push_back(
          {ResourcesFlag(role), &resources[role], "KEY=N,...",
           fmt::format("What each {} asks for. Default: cpu=1,memory=2G,gpu=0", NameOf(role))});
    }
    list.push_back(
        {"print-job", &print_job, "", "Print this job as an OpenPAI file, and run nothing"});
    return list;
  }
};

// Flags that give these values. A --config file is thus resolved here, where it can be read.
std::vector<std::string> Arguments(const Json& values) {
  std::vector<std::string> words;
  for (const auto& [name, value] : values.items()) {
    for (const Json& item : value) {
      words.push_back(item.is_boolean()
                          ? "--" + name
                          : fmt::format("--{}={}", name,
                                        item.is_string() ? item.get<std::string>() : Dump(item)));
    }
  }
  return words;
}

// What a server must ask for if its rows are to reach --memory-limit, which is at most 90% of that.
int64_t MegabytesForLimit(const Json& values) {
  if (!values.contains("memory-limit")) return 0;
  const uint64_t limit = ParseSize(values["memory-limit"].get<std::string>(), "--memory-limit");
  return static_cast<int64_t>(DivideUp(limit / 9 * 10, uint64_t{1} << 20));
}

// Finds a mistyped file name now, and not after the job has waited in a queue.
void CheckInputs(const OptionList& flags) {
  for (const Option& flag : flags) {
    const auto* patterns = std::get_if<std::vector<std::string>*>(&flag.target);
    if (flag.items == Option::kInputFiles && patterns != nullptr &&
        !data::CanReread(data::FindInputFiles(**patterns)))
      throw InputError("every worker reads --{}, so in a job it cannot be a pipe", flag.name);
  }
}

// A model that is saved anywhere else would go with its pod.
void RequireLastingOut(const std::string& out, const jobs::JobSpec& job, bool dry_run) {
  const auto is_on_a_volume = [&](const std::string& path) {
    return std::ranges::any_of(
        job.volumes, [&](const std::string& text) { return jobs::Volume(text).Holds(path); });
  };
  if (io::IsUrl(out) || (is_on_a_volume(io::AbsolutePath(out)) &&
                         (out.starts_with('/') || is_on_a_volume(job.launch_folder))))
    return;
  const std::string message = fmt::format(
      "--out is {}, which would be lost with the pods. Put it on a --volume, or on s3://",
      Printable(out, 200));
  if (!dry_run) throw InputError("{}", message);
  log::Warning("{}", message);
}

// The Jobs' own policies then retry the job, and it needs nothing more of this machine.
void LeaveToKubernetes(const Json& values, bool dry_run, jobs::JobSpec& job) {
  // A pod may wait this long for a node to be added, without costing the others a retry.
  constexpr const char* kStartSeconds = "3600";
  RequireLastingOut(values.value("out", ""), job, dry_run);
  job.tasks_recover = true;
  for (jobs::RoleSpec& role : job.roles) {
    role.task_retries = job.retries;
    // The first worker to succeed ends the Job, and that must be the chief, who has the result.
    if (role.may_leave)
      role.command = role.command.substr(std::strlen("exec ")) +
                     " && { [ -s $ROWMILL_RESULT_FILE ] || sleep 30; }";
  }
  job.retries = 0;
  job.variables[cluster::kStartSecondsVariable] = kStartSeconds;
  const std::string key = ProcessVariable("ROWMILL_KEY");
  job.secret_variables["ROWMILL_KEY"] = key.empty() ? cluster::JobKey::NewSecret()
                                        : dry_run   ? "<ROWMILL_KEY>"
                                                    : key;
  if (Dump(values).find("\"s3://") == std::string::npos) return;
  for (const char* name : {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION",
                           "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                           "AWS_SESSION_TOKEN", "AWS_EC2_METADATA_DISABLED"}) {
    const std::string value = ProcessVariable(name);
    if (value.empty()) continue;
    job.secret_variables[name] = dry_run ? fmt::format("<{}>", name) : value;
    log::InfoOnce("the pods get your AWS_* variables in a Secret");
  }
}

Json ReadResult(const jobs::JobFolder& folder) {
  Json result = Json::parse(ReadFrom(folder.ResultPath()), nullptr, false);
  if (!result.is_object())
    throw Error("the job succeeded, but {} does not hold its result", folder.ResultPath());
  return result;
}

// The tasks get the flags' `values`. `program` is how a shell starts rowmill where they run.
jobs::JobSpec DescribeJob(const CommandLine& line, const SubmitOptions& options, Json values,
                          const std::string& program) {
  for (const char* name : {"ps_hosts", "worker_hosts", "job_name", "task_index"}) {
    if (values.contains(name))
      throw InputError("--{} is for a task that is started by hand, and not for a whole job", name);
  }
  jobs::JobSpec job{
      .name = "rowmill-" + line.command(),
      .retries = values.value("max-restarts", cluster::ClusterOptions::kDefaultRestarts),
      .hopeless_status = 2};
  std::ranges::replace(job.name, ' ', '-');
  values.erase("max-restarts");
  if (line.json() && !options.print_job) values["json"] = true;
  if (log::IsQuiet() && !options.print_job) values["quiet"] = true;

  const std::string& image = options.launch.image;
  for (const auto& [role, resources] : options.resources) {
    const auto count =
        values.value(CountFlag(role), CountRange(role == cluster::Role::kGraphServer ? 0 : 1));
    if (count.most == 0) continue;
    values[CountFlag(role)] = count;
    jobs::Resources defaults = kDefaultResources;
    if (role == cluster::Role::kWorker && values.value("device", "") == "cuda") defaults.gpus = 1;
    const int64_t needed_mb = role == cluster::Role::kServer ? MegabytesForLimit(values) : 0;
    defaults.memory_mb = std::max(defaults.memory_mb, needed_mb);
    jobs::RoleSpec& spec = job.roles.emplace_back(jobs::RoleSpec{
        .name = NameOf(role),
        .count = count.most,
        .image = image.empty() ? fmt::format("rowmill:{}", Version()) : image,
        .resources = jobs::ParseResources(resources, defaults, ResourcesFlag(role))});
    if (spec.resources.memory_mb < needed_mb / 10 * 9) {
      throw InputError(
          "--memory-limit is above the memory in --{}, which is all that a server gets",
          ResourcesFlag(role));
    }
    std::ranges::replace(spec.name, '-', '_');
    spec.AddStandardPorts();
    if (!count.least) continue;
    spec.may_leave = true;
    spec.successes_to_succeed = 1;
    spec.task_retries = job.retries;
  }
  std::ranges::stable_sort(job.roles, {}, &jobs::RoleSpec::may_leave);
  for (jobs::RoleSpec& role : job.roles) {
    Json own = values;
    own.emplace("threads", role.resources.cpus);
    role.command =
        fmt::format("exec {} {} {}", program, line.command(), ShellCommand(Arguments(own)));
  }
  return job;
}

void PrintJobFile(const CommandLine& line, const SubmitOptions& options, const Json& values) {
  jobs::JobSpec job = DescribeJob(line, options, values, "rowmill");
  // A file is launched many times, so nothing tells a retry from a new job but --resume.
  if (!values.contains("resume")) job.retries = 0;
  // OpenPAI would take <% for a template. It can only stand within single quotes.
  for (jobs::RoleSpec& role : job.roles) {
    for (size_t at = 0; (at = role.command.find("<%", at)) != std::string::npos;)
      role.command.insert(++at, "''");
  }
  const std::string text = jobs::WriteJobFile(job);
  line.Print({{"text", text}}, text);
}

void SubmitTraining(const CommandLine& line, SubmitOptions& options, const OptionList& flags) {
  jobs::LaunchOptions& launch = options.launch;
  const Json values = ToJson(flags);
  const bool in_image = jobs::Scheduler::Named(launch.on).has_containers();
  jobs::JobSpec job =
      DescribeJob(line, options, values, in_image ? "rowmill" : ShellCommand(line.program()));
  if (!in_image && !launch.dry_run) CheckInputs(flags);
  launch.grace = launch.grace.value_or(kDefaultGrace);
  launch.ApplyTo(job, line.program());
  // With this, a later attempt knows its job's checkpoints from an older model in the same folder.
  job.variables[cluster::kJobVariable] = job.id;
  const jobs::JobFolder folder = launch.FolderFor(job);
  if (line.json() || in_image) job.variables[jobs::kResultFileVariable] = folder.ResultPath();
  if (in_image) LeaveToKubernetes(values, launch.dry_run, job);

  const std::optional<jobs::JobStatus> ended = Launch(line, job, folder, launch);
  if (!ended) return;
  const jobs::JobStatus& status = *ended;
  if (status.state == jobs::State::kSucceeded) {
    if (line.json()) line.Print(ReadResult(folder), "");
    return;
  }
  const auto failed = std::ranges::find(status.tasks, status.failed_task, &jobs::TaskStatus::name);
  if (failed != status.tasks.end() && failed->exit_status == job.hopeless_status)
    throw InputError("{}", jobs::FailureReport(folder, status));
  throw Error("{}", jobs::FailureReport(folder, status));
}

}  // namespace

void TrainOrSubmit(CommandLine& line, const OptionList& flags, const train::RunOptions& training,
                   FunctionRef<std::optional<api::CommandResult>()> run) {
  SubmitOptions options;
  const OptionList submit_flags = options.List(flags);
  OptionList all = flags;
  Append(all, "Scheduler", submit_flags);
  line.Parse(all);
  training.RequireOut();
  if (options.print_job) return PrintJobFile(line, options, ToJson(flags));
  if (!options.launch.on.empty()) return SubmitTraining(line, options, flags);
  for (const Option& flag : submit_flags) {
    if (flag.is_set()) throw InputError("--{} needs --on local, slurm or kubernetes", flag.name);
  }
  line.Print(run());
}

}  // namespace rowmill::cli
