#include "jobs/schedulers/task_agent.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "cluster/task_metrics.h"
#include "jobs/monitor/task_meter.h"
#include "jobs/schedulers/channel.h"
#include "jobs/schedulers/ports.h"

namespace rowmill::jobs {
namespace {

constexpr double kShortestInterval = 0.25;
constexpr double kLongestInterval = 1;

class TaskAgent {
 public:
  explicit TaskAgent(std::string own_folder) : own_folder_(std::move(own_folder)) {}
  TaskAgent(const TaskAgent&) = delete;
  TaskAgent& operator=(const TaskAgent&) = delete;
  ~TaskAgent() { KillDescendants(); }

  void Serve() {
    for (Listen(0); !is_stopping(); Listen(run_ ? 0 : 1)) {
      if (run_) Run(*std::exchange(run_, std::nullopt));
    }
  }

 private:
  bool is_stopping() const { return stop_ || InterruptRequested() || channel_.is_closed(); }

  void Listen(double seconds) {
    Channel::Wait(std::array{&channel_}, seconds);
    while (const std::optional<Json> message = channel_.Receive()) {
      if (message->contains("reserve")) Reserve(message->at("reserve"));
      if (message->contains("run")) run_ = message->at("run").get<RunOrder>();
      stop_ |= message->contains("stop");
    }
  }

  void Reserve(const ReserveOrder& order) {
    ports_.emplace(order.ports, order.task);
    const ReadyReport ready{.host = HostName(),
                            .address = order.may_span_hosts ? AddressForOtherHosts() : "",
                            .ports = ports_->by_label()};
    channel_.Send({{"ready", ready}});
  }

  void Run(RunOrder order) {
    Variables& variables = order.variables;
    const auto value_for_task = [&](const std::string& name) {
      return variables.contains(name) ? variables[name] : ProcessVariable(name);
    };
    TaskMeter meter(value_for_task(kVisibleGpus));
    variables[cluster::kMetricsFolderVariable] = meter.metrics_folder();
    variables["PATH"] = value_for_task("PATH") + ':' + own_folder_;

    ports_.reset();
    const Figures start = meter.Read();
    Process task({.arguments = {"bash", "-c", order.command},
                  .variables = variables,
                  .folder = order.folder,
                  .output = OpenForAppending(order.output_path).get(),
                  .errors = OpenForAppending(order.errors_path).get()});
    channel_.Send({{"started", task.pid()}});
    channel_.Send({{"reading", start}});
    // Readings come more often at first, so that a short job has some.
    double interval = kShortestInterval;
    for (double read_at = Now() + interval; !task.Poll() && !is_stopping();
         Listen(kShortestInterval)) {
      ReapOrphans(task.pid());
      if (Now() < read_at) continue;
      interval = std::min(interval * 1.2, kLongestInterval);
      read_at = Now() + interval;
      channel_.Send({{"reading", meter.Read()}});
    }
    const ProcessExit exit = EndAll(task, order.grace_seconds);
    channel_.Send({{"reading", meter.Read()}});
    channel_.Send({{"exited", exit}});
  }

  // Ends the task, or what it has left running.
  ProcessExit EndAll(Process& task, double grace_seconds) {
    SignalDescendants(SIGTERM);
    SignalDescendants(SIGCONT);
    for (const double deadline = Now() + grace_seconds; Now() < deadline && !channel_.is_closed();
         Listen(0.05)) {
      task.Poll();
      ReapOrphans(task.pid());
      if (Descendants().empty()) break;
    }
    ProcessExit exit =
        task.Poll().value_or(ProcessExit{ProcessExit::kSignalBase + SIGKILL, "had to be killed"});
    task.Release();
    KillDescendants();
    return exit;
  }

  const std::string own_folder_;
  Channel channel_{Descriptor(STDIN_FILENO), Descriptor(STDOUT_FILENO)};
  std::optional<PortReservation> ports_;
  std::optional<RunOrder> run_;
  bool stop_ = false;
};

}  // namespace

void RunTaskAgent(const std::string& executable) {
  prctl(PR_SET_NAME, "task-agent");  // So that it is there to clean up after `killall rowmill`.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, [](int /*number*/) {});  // It only cuts a wait short.
  AdoptOrphans();
  TaskAgent(std::filesystem::path(executable).parent_path()).Serve();
}

}  // namespace rowmill::jobs
