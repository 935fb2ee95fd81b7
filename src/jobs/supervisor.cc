#include "jobs/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/plain_files.h"
#include "jobs/monitor/page.h"
#include "jobs/monitor/usage_history.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/task_events.h"

namespace rowmill::jobs {
namespace {

constexpr double kSaveInterval = 0.5;
constexpr double kLongestPause = 30;

class Supervisor {
 public:
  Supervisor(const JobSpec& job, const JobFolder& folder, const Scheduler& scheduler)
      : job_(job), folder_(folder), scheduler_(scheduler) {
    if (status_.tasks.size() != job.Tasks().size())
      throw Error("{} holds another job", folder.path());
  }

  State Run() {
    bool adopt = scheduler_.has_containers() && status_.state == State::kRunning;
    for (int pauses = 0;; adopt = false) {
      const double started_at = Now();
      const std::optional<Verdict> verdict = Attempt(adopt);
      if (!verdict) return Leave();
      try {
        StopTasks();
      } catch (const Error& error) {
        return End({State::kFailed, fmt::format("{}, but its tasks may still be running: {}",
                                                verdict->reason, error.what())});
      }
      const Retry retry = RetryAfter(*verdict, job_, status_);
      if (retry == Retry::kNo) return End(*verdict);

      std::string count;
      if (retry == Retry::kCounted && ++status_.retries <= job_.retries)
        count = fmt::format(" (retry {} of {})", status_.retries, job_.retries);
      log::Warning("{}; running the job again{}", verdict->reason, count);
      Wait("it is about to run again");
      // A job that fails at once must not spin.
      const double until = started_at + std::min(0.1 * std::exp2(pauses++), kLongestPause);
      while (Now() < until && !InterruptRequested() && !folder_.IsStopRequested()) Sleep(0.05);
    }
  }

 private:
  // Starts the tasks, or with `adopt` takes over those that an earlier supervisor has left running.
  // Returns nothing if a signal or the scheduler ends this supervisor first.
  std::optional<Verdict> Attempt(bool adopt) {
    if (InterruptRequested()) return std::nullopt;
    if (!adopt && folder_.IsStopRequested()) return Stopped();
    if (!adopt) ResetTasks();
    runner_ = scheduler_.MakeRunner(job_, folder_, status_);
    std::optional<Verdict> verdict;
    try {
      if (!adopt) runner_->Start();
      verdict = Watch();
    } catch (const Interrupted& reason) {
      log::Warning("{}", reason.what());
    } catch (const Error& error) {
      verdict = Verdict{State::kFailed, error.what()};
    }
    const bool is_own_doing =
        verdict && (verdict->state == State::kStopped || !scheduler_.IsTakingJobAway());
    return is_own_doing ? verdict : std::nullopt;
  }

  void StopTasks() {
    if (runner_) std::exchange(runner_, nullptr)->Stop();
    status_.StopTasks();
  }

  void ResetTasks() {
    for (TaskStatus& task : status_.tasks) {
      const int64_t restarts = task.restarts + (status_.attempt == 0 ? 0 : 1);
      task = {.name = task.name, .role = task.role, .index = task.index, .restarts = restarts};
    }
    ++status_.attempt;
    status_.state = State::kRunning;
    status_.reason = status_.failed_task = "";
    status_.ended_at.reset();
    Save();
  }

  std::optional<Verdict> Watch() {
    std::optional<Verdict> verdict = Decide(job_, status_);
    while (!verdict) {
      if (folder_.IsStopRequested()) return Stopped();
      const std::vector<TaskEvent> events = runner_->Poll();
      if (InterruptRequested()) return std::nullopt;
      for (const TaskEvent& event : events) RecordUsage(event);
      verdict = ApplyEvents(events, job_, status_, *runner_);
      is_saved_ &= events.empty();
      if (!is_saved_ && Now() > saved_at_ + kSaveInterval) Save();
    }
    return verdict;
  }

  void RecordUsage(const TaskEvent& event) try {
    if (std::holds_alternative<TaskEvent::Started>(event.what)) history_.Reset(event.task);
    if (const auto* reading = std::get_if<Figures>(&event.what))
      usage_file_.Write(history_.Add(event.task, *reading, WallTime()), folder_.UsagePath());
  } catch (const Error& error) {
    log::InfoOnce(fmt::format("{}. The job goes on without its charts", error.what()));
  }

  static Verdict Stopped() { return {State::kStopped, "it was asked to stop"}; }

  State End(const Verdict& verdict) {
    status_.failed_task = verdict.task;
    status_.End(verdict.state, verdict.reason);
    RecordEnd(folder_, status_);
    return status_.state;
  }

  State Leave() {
    if (scheduler_.has_containers()) {
      Save();
    } else {
      StopTasks();
      for (TaskStatus& task : status_.tasks) {
        if (task.state == State::kFailed) task.state = State::kStopped;
      }
      Wait("its tasks were stopped from outside");
      scheduler_.AwaitRemoval();
    }
    return status_.state;
  }

  void Wait(const char* reason) {
    status_.state = State::kWaiting;
    status_.reason = reason;
    Save();
  }

  void Save() {
    folder_.WriteStatus(status_);
    saved_at_ = Now();
    is_saved_ = true;
  }

  const JobSpec& job_;
  const JobFolder& folder_;
  const Scheduler& scheduler_;
  JobStatus status_ = folder_.ReadStatus();
  UsageHistory history_{status_};
  const Descriptor usage_file_ = OpenForAppending(folder_.UsagePath());
  std::unique_ptr<Runner> runner_;
  double saved_at_ = 0;
  bool is_saved_ = true;
};

}  // namespace

State Supervise(const JobSpec& job, const JobFolder& folder) {
  const Scheduler& scheduler = Scheduler::Named(job.scheduler);
  const bool is_known = folder.HasJob() && folder.ReadSpec().id == job.id;
  const State state = is_known ? folder.ReadStatus().state : State::kWaiting;
  if (IsOver(state) && scheduler.has_containers()) return state;
  // A batch script may be submitted by hand, or requeued when it is over.
  if (!is_known) folder.Create(job);
  if (IsOver(state)) folder.Reopen();
  dup2(OpenForAppending(folder.EventsPath()).get(), STDERR_FILENO);
  std::signal(SIGPIPE, SIG_IGN);
  return Supervisor(job, folder, scheduler).Run();
}

void RecordEnd(const JobFolder& folder, const JobStatus& status) {
  // The page comes first, so that whoever sees the end finds it.
  try {
    folder.WritePage(JobPage(PageSnapshot(folder, status)));
  } catch (const Error& error) {
    log::Warning("{}", error.what());
  }
  folder.WriteStatus(status);
}

}  // namespace rowmill::jobs
