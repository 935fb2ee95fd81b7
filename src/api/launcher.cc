#include "api/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/temporary_folder.h"

namespace rowmill {
namespace {

class Launcher {
 public:
  explicit Launcher(const LocalJob& job) : job_(job) {
    for (uint32_t i = 0; i < job.servers; ++i) children_.push_back({{Role::kServer, i}});
    for (uint32_t i = 0; i < job.graph_servers; ++i) children_.push_back({{Role::kGraphServer, i}});
    for (uint32_t i = 0; i < job.workers; ++i) children_.push_back({{Role::kWorker, i}});
  }

  std::optional<CommandResult> Run() {
    meeting_place_.WriteInvocation(job_.invocation);
    for (Child& child : children_) Start(child);
    const auto is_running = [](const Child& child) { return child.process != nullptr; };
    for (bool has_forwarded = false;
         Now() < leave_at_ && std::ranges::any_of(children_, is_running); Sleep(0.005)) {
      const bool forwards = InterruptRequested() && !std::exchange(has_forwarded, true);
      for (Child& child : children_) {
        if (forwards && is_running(child)) child.process->Signal(SIGTERM);
        if (is_running(child)) Watch(child);
      }
    }
    if (ending_ && ending_->status == 0) return meeting_place_.ReadResult();
    meeting_place_.RethrowFailure();
    throw Error("{}", ending_ ? ending_->reason : "the tasks have ended without a result");
  }

 private:
  struct Child {
    TaskName name;
    std::unique_ptr<Process> process;
  };

  void Start(Child& child) const {
    const auto [role, index] = child.name;
    ProcessOptions program{
        .arguments = WithArguments(
            job_.program,
            {"task", "--job_name", role == Role::kWorker ? "worker" : "ps", "--task_index",
             std::to_string(index + (role == Role::kGraphServer ? job_.servers : 0))}),
        .variables = job_.variables,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .errors = STDERR_FILENO,
        .shares_terminal = true};
    program.variables[MeetingPlace::kVariable] = folder_.path();
    child.process = std::make_unique<Process>(program);
  }

  void Watch(Child& child) {
    const double limit = job_.timeouts.notice();
    if (std::optional<ProcessExit> exit = child.process->Poll()) {
      child.process.reset();
      exit->reason = child.name.ToString() + ' ' + exit->reason;
      if (!ending_) OnExit(child, *exit);
    } else if (Now() > child.process->frozen_since().value_or(HUGE_VAL) + limit) {
      log::Warning("{} has been frozen for {:.0f} s", child.name.ToString(), limit);
      child.process->Signal(SIGKILL);
      while (!child.process->Poll()) Sleep(0.005);
    }
  }

  // The chief's success is the job's, and so is the first failure. The others follow by themselves.
  void OnExit(Child& child, const ProcessExit& exit) {
    if (exit.was_killed) return Restart(child, exit.reason);
    if (exit.status == 0 && child.name != TaskName()) return;
    ending_ = exit;
    leave_at_ = Now() + job_.timeouts.poll();
  }

  void Restart(Child& child, const std::string& reason) {
    if (InterruptRequested() || restarts_ == job_.max_restarts) {
      if (restarts_ == 0) throw Error("{}", reason);
      throw Error("{}, after {} restarts. Add --resume to go on from the last checkpoint", reason,
                  restarts_);
    }
    log::Warning("{}; restarting it ({} of {})", reason, ++restarts_, job_.max_restarts);
    Start(child);
  }

  const LocalJob& job_;
  const TemporaryFolder folder_;
  const MeetingPlace meeting_place_{folder_.path()};
  std::vector<Child> children_;  // Any that still run are killed before the folder goes.
  int64_t restarts_ = 0;
  std::optional<ProcessExit> ending_;
  double leave_at_ = HUGE_VAL;
};

}  // namespace

std::optional<CommandResult> RunLocalJob(const LocalJob& job) { return Launcher(job).Run(); }

}  // namespace rowmill
