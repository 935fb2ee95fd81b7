#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <iterator>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/launch.h"
#include "jobs/monitor/page_server.h"
#include "jobs/schedulers/task_agent.h"
#include "jobs/spec/job_file.h"
#include "jobs/supervisor.h"

namespace rowmill {
namespace {

void PrintStatus(const CommandLine& line, const JobFolder& folder, const JobStatus& status) {
  line.Print(ToJson(status, folder), Summary(status));
}

JobView ParseJob(CommandLine& line, OptionList flags = {}) {
  return JobView(JobFolder(line.Parse(std::move(flags), "DIR")), line.program());
}

void LaunchCommand(CommandLine& line) {
  LaunchOptions options;
  OptionList flags;
  Append(flags, "Scheduler", options.List());
  const std::string path = line.Parse(flags, "JOB");
  auto [job, unused, for_containers] =
      ReadJobFile(path, options.dry_run ? Secrets::kHidden : Secrets::kFilledIn);
  if (options.dry_run && job.commands_are_secret)
    log::Warning("{}: --dry-run does not fill in $secrets", path);
  options.ApplyTo(job, line.program());
  if (!Scheduler::Named(job.scheduler).has_containers())
    unused.insert(unused.begin(), for_containers.begin(), for_containers.end());
  if (!unused.empty()) {
    log::Warning("{}: these fields have no effect on {}: {}", path, job.scheduler,
                 Printable(Join(unused, ", "), 1000));
  }

  const JobFolder folder = options.FolderFor(job);
  const std::optional<JobStatus> status = Launch(line, job, folder, options);
  if (!status) return;
  PrintStatus(line, folder, *status);
  if (status->state != State::kSucceeded) throw Error("{}", FailureReport(folder, *status));
}

void StatusCommand(CommandLine& line) {
  JobView view = ParseJob(line);
  PrintStatus(line, view.folder(), view.Status());
}

void StopCommand(CommandLine& line) {
  JobView view = ParseJob(line);
  PrintStatus(line, view.folder(), view.Stop());
}

// The tasks that `names` picks out, by their own names or their roles'. All, if it is empty.
std::vector<std::string> Chosen(const JobStatus& status, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(status.tasks, name, &TaskStatus::name) == 0 &&
        std::ranges::count(status.tasks, name, &TaskStatus::role) == 0) {
      throw InputError("--task is '{}', but the job has no such task or role. Its first task is {}",
                       Printable(name), status.tasks.at(0).name);
    }
  }
  std::vector<std::string> chosen;
  if (names.empty()) chosen.emplace_back();  // The job's own events.
  for (const TaskStatus& task : status.tasks) {
    if (names.empty() ||
        std::ranges::count(names, task.name) + std::ranges::count(names, task.role) != 0)
      chosen.push_back(task.name);
  }
  return chosen;
}

void LogsCommand(CommandLine& line) {
  std::vector<std::string> names;
  bool follow = false;
  std::optional<int64_t> tail;
  JobView view =
      ParseJob(line, {{"task", &names, "NAMES", "Only these tasks or roles: worker-0,ps"},
                      {"follow", &follow, "", "Go on printing until the job is over"},
                      {"tail", &tail, "N", "Start at the last N lines of each log"}});
  // Logs can be read when the scheduler cannot be reached.
  const std::vector<std::string> tasks = Chosen(view.folder().ReadStatus(), names);
  LogFollower follower(view.folder(), tasks, tail);
  Json lines = Json::array();
  const auto print = [&](const LogLine& text) {
    if (!line.json())
      return PrintLogLine({.task = text.task, .stream = Stream::kOutput, .text = text.text},
                          tasks.size() > 1, true);
    lines.push_back({{"task", text.task},
                     {"stream", text.stream == Stream::kOutput ? "stdout" : "stderr"},
                     {"text", text.text}});
  };
  while (follow && !IsOver(view.Status().state)) {
    ThrowIfInterrupted();
    const bool more = follower.Read(print);
    std::fflush(stdout);
    if (!more) Sleep(0.1);
  }
  follower.Finish(print);
  std::fflush(stdout);
  line.Print({{"lines", std::move(lines)}}, "");
}

void PageCommand(CommandLine& line) {
  std::optional<int64_t> port;
  JobView view = ParseJob(line, {LaunchOptions::PagePort(&port)});
  PageServer page(view.folder(), static_cast<uint16_t>(port.value_or(0)));
  page.Start(view.Status());
  line.Print({{"url", page.url()}}, page.url() + '\n');
  for (; !InterruptRequested(); Sleep(0.2)) page.Show(view.Status());
}

void SuperviseCommand(CommandLine& line) {
  const JobFolder folder(line.Parse({}, "DIR"));
  const JobSpec job =
      ParseJobSpec({std::istreambuf_iterator<char>(std::cin), {}}, "standard input");
  if (Supervise(job, folder, Scheduler::Named(job.scheduler)) != State::kSucceeded)
    throw CommandLine::Exit{1};
}

void AgentCommand(CommandLine& line) {
  line.Parse({});
  RunTaskAgent(line.program().front());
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

}  // namespace rowmill
