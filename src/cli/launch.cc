#include "cli/launch.h"

#include <nlohmann/json.hpp>

#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "jobs/monitor/job_view.h"
#include "jobs/monitor/log_follower.h"
#include "jobs/monitor/page_server.h"
#include "jobs/schedulers/scheduler.h"

namespace rowmill::cli {
namespace {

void RequireNoLiveJob(const CommandLine& line, const jobs::JobFolder& folder) {
  if (!folder.HasJob() || jobs::IsOver(jobs::JobView(folder, line.program()).Status().state))
    return;
  throw InputError(
      "{0} holds a job that is not over. Give another --logs, or: rowmill job stop {0}",
      ShellQuoted(folder.path()));
}

jobs::JobStatus Follow(const CommandLine& line, jobs::JobView& view, jobs::PageServer& page) {
  const jobs::JobFolder& folder = view.folder();
  jobs::JobStatus status = folder.ReadStatus();
  std::string said;
  bool is_stopping = false;
  const auto go_on = [&] {
    page.Show(status = view.Status());
    if (jobs::IsOver(status.state)) return false;
    if (InterruptRequested() && !std::exchange(is_stopping, true)) {
      if (status.scheduler != "local")
        throw Interrupted("interrupted, but the job goes on. To end it: rowmill job stop {}",
                          ShellQuoted(folder.path()));
      folder.RequestStop();
    }
    const bool is_queued = status.state == jobs::State::kWaiting && status.scheduler != "local";
    if (is_queued && !status.reason.empty() && std::exchange(said, status.reason) != status.reason)
      log::Info("waiting: {}", said);
    return true;
  };
  // Under --json, standard output is kept for the result.
  const auto print = [&](const jobs::LogFile& log, std::string_view text) {
    PrintLogLine(log.task, text, line.json() ? jobs::Stream::kErrors : log.stream);
  };
  jobs::FollowLogs(folder.Logs(status), std::nullopt, go_on, print);
  return status;
}

}  // namespace

std::optional<jobs::JobStatus> Launch(const CommandLine& line, const jobs::JobSpec& job,
                                      const jobs::JobFolder& folder,
                                      const jobs::LaunchOptions& options) {
  const jobs::Scheduler& scheduler = jobs::Scheduler::Named(job.scheduler);
  if (options.dry_run) {
    jobs::Serialize(job);  // For its errors.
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
  jobs::PageServer page(folder, static_cast<uint16_t>(options.page_port.value_or(0)));
  scheduler.Submit(job, folder, false);
  const jobs::JobStatus submitted = folder.ReadStatus();
  page.Start(submitted);
  if (!submitted.scheduler_id.empty())
    log::Info("on {} as {}", job.scheduler, submitted.scheduler_id);
  log::Info("logs: {}\npage: {}", folder.path(), page.url());
  jobs::JobView view(folder, line.program());
  jobs::JobStatus status = Follow(line, view, page);
  page.LetViewerFinish();
  return status;
}

void PrintLogLine(std::string_view task, std::string_view line, jobs::Stream stream) {
  const std::string text =
      task.empty() ? fmt::format("{}\n", line) : fmt::format("[{}] {}\n", task, line);
  const bool on_output = stream == jobs::Stream::kOutput;
  if (!on_output) std::fflush(stdout);  // Both may go to one file.
  std::fwrite(text.data(), 1, text.size(), on_output ? stdout : stderr);
}

}  // namespace rowmill::cli
