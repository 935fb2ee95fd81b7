#include "cluster/launcher.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "cluster/own_program.h"

namespace rowmill {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

class Launcher {
 public:
  explicit Launcher(const LocalJob& job) : job_(job) {
    for (uint32_t i = 0; i < job.servers; ++i) children_.push_back({{Role::kServer, i}});
    for (uint32_t i = 0; i < job.graph_servers; ++i) children_.push_back({{Role::kGraphServer, i}});
    for (uint32_t i = 0; i < job.workers; ++i) children_.push_back({{Role::kWorker, i}});
  }
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  ~Launcher() {
    Signal(SIGKILL);
    for (const Child& child : children_) {
      if (child.pid != 0) waitpid(child.pid, nullptr, 0);
    }
  }

  int Run() {
    for (Child& child : children_) Start(child);
    bool forwarded = false;
    while (Now() < leave_at_ &&
           std::ranges::any_of(children_, [](const Child& child) { return child.pid != 0; })) {
      if (InterruptRequested() && !std::exchange(forwarded, true)) Signal(SIGTERM);
      for (Child& child : children_) {
        if (child.pid != 0) Watch(child);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return status_.value_or(1);
  }

 private:
  struct Child {
    TaskName name;
    pid_t pid = 0;
    std::optional<double> frozen_at;
  };

  void Start(Child& child) const {
    std::vector<std::string> arguments = OwnProgram();
    arguments.insert(arguments.end(), job_.arguments.begin(), job_.arguments.end());
    arguments.insert(
        arguments.end(),
        {"--job_name", child.name.role == Role::kWorker ? "worker" : "ps", "--task_index",
         std::to_string(child.name.index +
                        (child.name.role == Role::kGraphServer ? job_.servers : 0))});
    std::vector<std::string> variables = job_.variables;  // The first of a name counts.
    for (char** variable = environ; *variable != nullptr; ++variable)
      variables.emplace_back(*variable);
    const std::vector<char*> argv = Pointers(arguments);
    const std::vector<char*> envp = Pointers(variables);

    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid < 0) throw Error("cannot start {}: {}", child.name.ToString(), SystemMessage(errno));
    if (pid == 0) {
      if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        execve(argv[0], argv.data(), envp.data());
      _exit(1);
    }
    child = {child.name, pid};
  }

  void Signal(int number) const {
    for (const Child& child : children_) {
      if (child.pid != 0) kill(child.pid, number);
    }
  }

  void Watch(Child& child) {
    int status = 0;
    if (waitpid(child.pid, &status, WNOHANG | WUNTRACED | WCONTINUED) != child.pid) {
      if (!child.frozen_at || Now() < *child.frozen_at + job_.patience.notice()) return;
      log::Warning("{} has been frozen for {:.0f} s", child.name.ToString(),
                   job_.patience.notice());
      child.frozen_at.reset();
      kill(child.pid, SIGKILL);
    } else if (WIFSTOPPED(status)) {
      child.frozen_at = Now();
    } else if (WIFCONTINUED(status)) {
      child.frozen_at.reset();
    } else {
      child.pid = 0;
      WIFEXITED(status) ? OnExit(child, WEXITSTATUS(status)) : OnDeath(child, WTERMSIG(status));
    }
  }

  // The chief's success is the job's, and so is the first failure. The others follow by themselves.
  void OnExit(const Child& child, int status) {
    if (status_ || (status == 0 && child.name != TaskName())) return;
    status_ = status;
    leave_at_ = Now() + job_.patience.poll();
  }

  void OnDeath(Child& child, int signal) {
    if (status_) return;
    const std::string what = fmt::format("{} was killed by signal {} ({})", child.name.ToString(),
                                         signal, strsignal(signal));
    if (InterruptRequested() || restarts_ == job_.max_restarts) {
      throw Error(
          "{}{}", what,
          restarts_ == 0
              ? ""
              : fmt::format(", after {} restarts. Add --resume to go on from the last checkpoint",
                            restarts_));
    }
    log::Warning("{}; restarting it ({} of {})", what, ++restarts_, job_.max_restarts);
    Start(child);
  }

  const LocalJob& job_;
  std::vector<Child> children_;
  int64_t restarts_ = 0;
  std::optional<int> status_;
  double leave_at_ = HUGE_VAL;
};

}  // namespace

int RunLocalJob(const LocalJob& job) { return Launcher(job).Run(); }

}  // namespace rowmill
