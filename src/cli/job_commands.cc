#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>
#include <iterator>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "jobs/monitor/job_view.h"
#include "jobs/monitor/log_follower.h"
#include "jobs/monitor/page_server.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/schedulers/task_agent.h"
#include "jobs/spec/job_file.h"
#include "jobs/spec/pai_variables.h"
#include "jobs/supervisor.h"

namespace rowmill::cli {
namespace {

void PrintStatus(const CommandLine& line, const jobs::JobFolder& folder,
                 const jobs::JobStatus& status) {
  line.Print(ToJson(status, folder), Summary(status));
}

jobs::JobView ParseJob(CommandLine& line, OptionList flags = {}) {
  return jobs::JobView(jobs::JobFolder(line.Parse(std::move(flags), "DIR")), line.program());
}

void LaunchCommand(CommandLine& line) {
  jobs::LaunchOptions options;
  OptionList flags;
  Append(flags, "Scheduler", options.List());
  const std::string path = line.Parse(flags, "JOB");
  auto [job, unused, for_containers] =
      jobs::ReadJobFile(path, options.dry_run ? jobs::Secrets::kHidden : jobs::Secrets::kFilledIn);
  if (options.dry_run && job.commands_are_secret)
    log::Warning("{}: --dry-run does not fill in $secrets", path);
  options.ApplyTo(job, line.program());
  if (!jobs::Scheduler::Named(job.scheduler).has_containers())
    unused.insert(unused.begin(), for_containers.begin(), for_containers.end());
  if (job.scheduler == "local" && !job.gpu_type.empty()) unused.emplace_back("gpuType");
  if (job.scheduler == "local" && !job.queue.empty()) unused.emplace_back("the queue " + job.queue);
  if (jobs::ListedRoles(job).size() < job.roles.size())
    log::Warning(
        "the tasks of a very large role have no PAI_HOST_IP_* and PAI_PORT_LIST_* variables");
  if (!unused.empty()) {
    log::Warning("{}: these fields have no effect on {}: {}", path, job.scheduler,
                 Printable(Join(unused, ", "), 1000));
  }

  const jobs::JobFolder folder = options.FolderFor(job);
  const std::optional<jobs::JobStatus> status = Launch(line, job, folder, options);
  if (!status) return;
  PrintStatus(line, folder, *status);
  if (status->state != jobs::State::kSucceeded)
    throw Error("{}", jobs::FailureReport(folder, *status));
}

void StatusCommand(CommandLine& line) {
  jobs::JobView view = ParseJob(line);
  PrintStatus(line, view.folder(), view.Status());
}

void StopCommand(CommandLine& line) {
  jobs::JobView view = ParseJob(line);
  PrintStatus(line, view.folder(), view.Stop());
}

// The logs of the tasks that `names` picks out, by their own names or their roles'. If it is empty,
// all the job's logs.
std::vector<jobs::LogFile> ChosenLogs(const jobs::JobFolder& folder,
                                      const std::vector<std::string>& names) {
  jobs::JobStatus status = folder.ReadStatus();
  if (names.empty()) return folder.Logs(status);
  for (const std::string& name : names) {
    if (std::ranges::count(status.tasks, name, &jobs::TaskStatus::name) == 0 &&
        std::ranges::count(status.tasks, name, &jobs::TaskStatus::role) == 0) {
      throw InputError("--task is '{}', but the job has no such task or role. Its first task is {}",
                       Printable(name), status.tasks.at(0).name);
    }
  }
  std::erase_if(status.tasks, [&](const jobs::TaskStatus& task) {
    return std::ranges::count(names, task.name) + std::ranges::count(names, task.role) == 0;
  });
  const std::vector<jobs::LogFile> logs = folder.Logs(status);
  return {logs.begin() + 1, logs.end()};  // Without the job's events.
}

void LogsCommand(CommandLine& line) {
  std::vector<std::string> names;
  bool follow = false;
  std::optional<int64_t> tail;
  jobs::JobView view =
      ParseJob(line, {{"task", &names, "NAMES", "Only these tasks or roles: worker-0,ps"},
                      {"follow", &follow, "", "Go on printing until the job is over"},
                      {"tail", &tail, "N", "Start at the last N lines of each log"}});
  // Logs can be read when the scheduler cannot be reached.
  const std::vector<jobs::LogFile> logs = ChosenLogs(view.folder(), names);
  const bool is_one_task = logs.front().task == logs.back().task;
  Json lines = Json::array();
  const auto print = [&](const jobs::LogFile& log, std::string_view text) {
    if (!line.json()) return PrintLogLine(is_one_task ? "" : log.task, text, jobs::Stream::kOutput);
    lines.push_back({{"task", log.task},
                     {"stream", log.stream == jobs::Stream::kOutput ? "stdout" : "stderr"},
                     {"text", text}});
  };
  const auto go_on = [&] {
    if (!follow || jobs::IsOver(view.Status().state)) return false;
    ThrowIfInterrupted();
    return true;
  };
  jobs::FollowLogs(logs, tail, go_on, print);
  line.Print({{"lines", std::move(lines)}}, "");
}

void PageCommand(CommandLine& line) {
  std::optional<int64_t> port;
  jobs::JobView view = ParseJob(line, {jobs::LaunchOptions::PagePort(&port)});
  jobs::PageServer page(view.folder(), static_cast<uint16_t>(port.value_or(0)));
  page.Start(view.Status());
  line.Print({{"url", page.url()}}, page.url() + '\n');
  for (; !InterruptRequested(); Sleep(0.2)) page.Show(view.Status());
}

void SuperviseCommand(CommandLine& line) {
  const jobs::JobFolder folder(line.Parse({}, "DIR"));
  const jobs::JobSpec job =
      jobs::ParseJobSpec({std::istreambuf_iterator<char>(std::cin), {}}, "standard input");
  if (jobs::Supervise(job, folder) != jobs::State::kSucceeded) throw CommandLine::Exit{1};
}

void AgentCommand(CommandLine& line) {
  line.Parse({});
  jobs::RunTaskAgent(line.program().front());
}

}  // namespace

std::vector<Command> JobCommands() {
  return {{"launch", "Run an OpenPAI job file here, on Slurm or on Kubernetes", LaunchCommand},
          {"job status", "Show the state of the job whose logs are in DIR, and of its tasks",
           StatusCommand},
          {"job logs", "Print the logs in DIR", LogsCommand},
          {"job page", "Serve the page of the job in DIR, until Ctrl-C", PageCommand},
          {"job stop", "Stop the job in DIR, and wait until it has ended", StopCommand},
          {"job supervise", "(internal) Run the tasks of a job that launch has described",
           SuperviseCommand},
          {"job agent", "(internal) Run and measure one of those tasks", AgentCommand}};
}

}  // namespace rowmill::cli
