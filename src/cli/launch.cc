#include "cli/launch.h"

#include <nlohmann/json.hpp>

#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "jobs/monitor/page_server.h"

namespace rowmill {
namespace {

void RequireNoLiveJob(const CommandLine& line, const JobFolder& folder) {
  if (!folder.HasJob() || IsOver(JobView(folder, line.program()).Status().state)) return;
  throw InputError(
      "{0} holds a job that is not over. Give another --logs, or: rowmill job stop {0}",
      ShellQuoted(folder.path()));
}

JobStatus Follow(const CommandLine& line, JobView& view, PageServer& page) {
  const JobFolder& folder = view.folder();
  JobStatus status = view.Status();
  std::vector<std::string> logs = {""};
  for (const TaskStatus& task : status.tasks) logs.push_back(task.name);
  LogFollower follower(folder, logs);
  const auto print = [&](const LogLine& text) { PrintLogLine(text, true, !line.json()); };

  std::string said;
  bool is_stopping = false;
  for (; !IsOver(status.state); page.Show(status = view.Status())) {
    if (InterruptRequested() && !std::exchange(is_stopping, true)) {
      if (status.scheduler != "local")
        throw Interrupted("interrupted, but the job goes on. To end it: rowmill job stop {}",
                          ShellQuoted(folder.path()));
      folder.RequestStop();
    }
    const bool is_queued = status.state == State::kWaiting && status.scheduler != "local";
    if (is_queued && !status.reason.empty() && std::exchange(said, status.reason) != status.reason)
      log::Info("waiting: {}", said);
    const bool more = follower.Read(print);
    std::fflush(stdout);
    if (!more) Sleep(0.05);
  }
  follower.Finish(print);
  std::fflush(stdout);
  return status;
}

}  // namespace

std::optional<JobStatus> Launch(const CommandLine& line, const JobSpec& job,
                                const JobFolder& folder, const LaunchOptions& options) {
  const Scheduler& scheduler = Scheduler::Named(job.scheduler);
  if (options.dry_run) {
    Serialize(job);  // For its errors.
    const std::string text = scheduler.Describe(job, folder);
    line.Print({{"scheduler", job.scheduler}, {"text", text}}, text);
    return std::nullopt;
  }
  RequireNoLiveJob(line, folder);
  if (options.detach) {
    scheduler.Submit(job, folder, true);
    log::Info("submitted. See: rowmill job status|logs|page|stop {}", ShellQuoted(folder.path()));
    line.Print(ToJson(folder.ReadStatus(), folder), folder.path() + '\n');
    return std::nullopt;
  }

  // A port that is taken must not leave a job behind.
  PageServer page(folder, static_cast<uint16_t>(options.page_port.value_or(0)));
  scheduler.Submit(job, folder, false);
  const JobStatus submitted = folder.ReadStatus();
  page.Start(submitted);
  if (!submitted.scheduler_id.empty())
    log::Info("on {} as {}", job.scheduler, submitted.scheduler_id);
  log::Info("logs: {}\npage: {}", folder.path(), page.url());
  JobView view(folder, line.program());
  JobStatus status = Follow(line, view, page);
  page.Show(status);
  page.LetViewerFinish();
  return status;
}

void PrintLogLine(const LogLine& line, bool with_prefix, bool may_use_output) {
  const std::string text = with_prefix && !line.task.empty()
                               ? fmt::format("[{}] {}\n", line.task, line.text)
                               : fmt::format("{}\n", line.text);
  const bool on_output = may_use_output && line.stream == Stream::kOutput;
  if (!on_output) std::fflush(stdout);  // Both may go to one file.
  std::fwrite(text.data(), 1, text.size(), on_output ? stdout : stderr);
}

}  // namespace rowmill
