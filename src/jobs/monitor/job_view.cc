#include "jobs/monitor/job_view.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/plain_files.h"
#include "base/text.h"

namespace rowmill::jobs {
namespace {

// How long a scheduler that has answered before may fail to.
constexpr double kViewOutageSeconds = 300;
// How long a supervisor may take to stop, beyond the job's grace.
constexpr double kViewStopSeconds = 60;

std::string Headline(const JobStatus& status) {
  const char* verb = status.state == State::kStopped ? "was " : IsOver(status.state) ? "" : "is ";
  return fmt::format("job {} {}{}{}{}{}", status.name, verb, NameOf(status.state),
                     status.attempt > 1 ? fmt::format(" in attempt {}", status.attempt) : "",
                     status.reason.empty() ? "" : ": ", status.reason);
}

std::string Details(const TaskStatus& task, bool is_bottleneck) {
  if (task.state != State::kRunning) return task.reason;
  std::vector<std::string> parts;
  const auto add = [&](const char* name, auto describe) {
    if (task.usage.contains(name)) parts.push_back(describe(task.usage.at(name)));
  };
  add("cpus", [](double cpus) { return fmt::format("{:.1f} CPUs", cpus); });
  add("memory_bytes", [](double bytes) { return FormatBytes(static_cast<uint64_t>(bytes)); });
  add("gpu_percent", [](double percent) { return fmt::format("GPU {:.0f}%", percent); });
  add("examples_per_second", [](double rate) { return FormatRate(rate) + " examples/s"; });
  add("loss", [](double loss) { return fmt::format("loss {:.4f}", loss); });
  add("rows", [](double rows) { return FormatCount(static_cast<uint64_t>(rows)) + " rows"; });
  if (is_bottleneck) parts.emplace_back("the bottleneck");
  return Join(parts, ", ");
}

std::string LastLines(const std::string& path) {
  constexpr size_t kLines = 10;
  constexpr size_t kBytes = 8 << 10;
  const std::string text = ReadFrom(path, StartOfLastLines(path, kLines, kBytes), kBytes);
  if (Trim(text).empty()) return "";
  std::string report = fmt::format("\nThe last lines of {}:", path);
  for (const std::string_view line :
       Split(text.ends_with('\n') ? std::string_view(text.begin(), text.end() - 1) : text, '\n'))
    report.append("\n  ").append(line);
  return report;
}

}  // namespace

JobView::JobView(JobFolder folder, std::vector<std::string> program)
    : folder_(std::move(folder)),
      job_(folder_.ReadSpec()),
      scheduler_(Scheduler::Named(job_.scheduler)) {
  job_.program = std::move(program);
}

JobStatus JobView::Status() {
  JobStatus status = folder_.ReadStatus();
  if (IsOver(status.state)) return status;
  if (Now() >= check_at_) {
    try {
      checked_ = scheduler_.Check(job_, folder_);
      answered_at_ = Now();
    } catch (const Error&) {
      if (answered_at_ == 0 || Now() > answered_at_ + kViewOutageSeconds) throw;
    }
    // Often at first, while someone is likely to be looking.
    check_at_ = Now() + std::min(scheduler_.check_interval(), 0.5 + (Now() - opened_at_) / 10);
  }
  // The scheduler's answer is used while it has the job queued or ended, unless a supervisor has
  // started another attempt since.
  const bool is_news = checked_.state == State::kRunning || checked_.attempt < status.attempt;
  return is_news ? status : checked_;
}

JobStatus JobView::Stop() {
  if (JobStatus status = folder_.ReadStatus(); IsOver(status.state)) return status;
  folder_.RequestStop();
  const double deadline = Now() + job_.grace_seconds + kViewStopSeconds;
  for (bool is_cancelled = false;; Sleep(0.1)) {
    JobStatus status = Status();
    if (IsOver(status.state)) return status;
    ThrowIfInterrupted();
    if (Now() > deadline + kViewStopSeconds)
      throw Error("job {} has been asked to stop, but has not yet. See {}", job_.name,
                  folder_.EventsPath());
    if (is_cancelled || (status.state == State::kRunning && Now() < deadline)) continue;
    scheduler_.Cancel(status);
    is_cancelled = true;
    opened_at_ = check_at_ = Now();
  }
}

Json ToJson(const JobStatus& status, const JobFolder& folder) {
  Json json = status;
  json["logs"] = folder.path();
  return json;
}

std::string Summary(const JobStatus& status) {
  constexpr size_t kColumns = 5;
  std::vector<std::array<std::string, kColumns>> rows = {{"task", "state", "restarts", "host", ""}};
  for (const TaskStatus& task : status.tasks) {
    rows.push_back({task.name, NameOf(task.state), std::to_string(task.restarts), task.host,
                    Details(task, task.name == status.bottleneck && status.tasks.size() > 1)});
  }
  std::array<size_t, kColumns> widths{};
  for (const auto& row : rows) {
    for (size_t i = 0; i < kColumns; ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text = Headline(status) + '\n';
  if (!status.scheduler_id.empty())
    text += fmt::format("on {} as {}\n", status.scheduler, status.scheduler_id);
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < kColumns; ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    text.append(Trim(line)).append("\n");
  }
  return text;
}

std::string FailureReport(const JobFolder& folder, const JobStatus& status) {
  if (status.failed_task.empty()) return Headline(status);
  const std::string lines = LastLines(folder.LogPath(status.failed_task, Stream::kOutput)) +
                            LastLines(folder.LogPath(status.failed_task, Stream::kErrors));
  return Headline(status) + (lines.empty() ? ". It printed nothing" : lines);
}

}  // namespace rowmill::jobs
