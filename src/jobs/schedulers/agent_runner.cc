#include "jobs/schedulers/agent_runner.h"

#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/os/clock.h"
#include "jobs/schedulers/channel.h"
#include "jobs/schedulers/process_tree.h"
#include "jobs/schedulers/task_agent.h"
#include "jobs/spec/pai_variables.h"
#include "net/listening_socket.h"

namespace rowmill::jobs {
namespace {

constexpr double kStartTimeout = 300;
constexpr double kStopTimeout = 15;  // Beyond the job's grace.

// One agent, as the supervisor sees it.
struct Link {
  Link(TaskSpec spec, const std::vector<std::string>& agent, Pipe orders = {}, Pipe reports = {})
      : task(spec),
        process({.arguments = WithArguments(task.role->step, agent),
                 .input = orders.reader.get(),
                 .output = reports.writer.get(),
                 .errors = STDERR_FILENO,
                 .dies_with_parent = false}),
        channel(std::move(reports.reader), std::move(orders.writer)) {}

  TaskSpec task;
  Process process;
  Channel channel;
  std::optional<ReadyReport> ready;
  bool is_running = false;  // From a `run` until its `exited`.
};

class AgentRunner final : public Runner {
 public:
  AgentRunner(const JobSpec& job, const JobFolder& folder, std::vector<Variables> variables,
              RunnerForRest rest)
      : job_(job), folder_(folder), variables_(std::move(variables)), make_rest_(std::move(rest)) {
    AdoptOrphans();  // For the task of an agent that is killed.
  }

  ~AgentRunner() override {
    links_.clear();
    KillDescendants();
  }

  void Start() override {
    // Each agent takes two pipes, so the usual limit of 1024 files would stop a job at 500 tasks.
    net::AllowConnections(2 * variables_.size());
    const std::vector<std::string> agent = WithArguments(job_.program, {"job", "agent"});
    for (const TaskSpec& task : job_.Tasks()) {
      if (links_.size() == variables_.size()) break;
      const ReserveOrder order{.task = task.name(),
                               .ports = task.role->ports,
                               .may_span_hosts = !task.role->step.empty()};
      links_.emplace_back(task, agent).channel.Send({{"reserve", order}});
      channels_.push_back(&links_.back().channel);
    }
  }

  std::vector<TaskEvent> Poll() override {
    Channel::Wait(channels_, 0.1);
    std::vector<TaskEvent> events;
    for (size_t task = 0; task < links_.size(); ++task) Receive(task, events);
    if (addresses_.empty()) RunWhenAllAreReady();
    if (rest_) std::ranges::move(rest_->Poll(), std::back_inserter(events));
    return events;
  }

  void Rerun(size_t number) override {
    if (number >= links_.size()) return rest_->Rerun(number);
    Link& link = links_[number];
    const std::string name = link.task.name();
    RunOrder order{.command = link.task.role->command,
                   .variables = shared_,
                   .folder = job_.code_folder.empty() ? job_.launch_folder : folder_.CodePath(),
                   .output_path = folder_.LogPath(name, Stream::kOutput),
                   .errors_path = folder_.LogPath(name, Stream::kErrors),
                   .grace_seconds = job_.grace_seconds};
    order.variables.merge(
        OwnVariables(*link.task.role, std::to_string(link.task.index), addresses_[number]));
    order.variables.merge(Variables(variables_[number]));
    order.variables.emplace("PAI_WORK_DIR", order.folder);
    if (!job_.code_folder.empty()) order.variables.emplace("PAI_CODE_DIR", order.folder);
    if (job_.commands_are_secret)
      order.variables[kSecretCommandVariable] = std::exchange(order.command, kRunSecretCommand);
    link.channel.Send({{"run", order}});
    link.is_running = true;
  }

  void Stop() override {
    for (Link& link : links_) link.channel.Send({{"stop", true}});
    if (rest_) rest_->Stop();
    // An agent that is not ready has no task, and may be waiting for Slurm.
    const auto is_gone = [](Link& link) { return !link.ready || link.process.Poll(); };
    const double deadline = Now() + job_.grace_seconds + kStopTimeout;
    while (!std::ranges::all_of(links_, is_gone) && Now() < deadline) {
      Channel::Wait(channels_, 0.01);
      for (Link& link : links_) {
        while (link.channel.Receive()) continue;
      }
    }
  }

 private:
  void Receive(size_t task, std::vector<TaskEvent>& events) {
    Link& link = links_[task];
    while (const std::optional<Json> message = link.channel.Receive()) {
      if (message->contains("ready")) link.ready = message->at("ready").get<ReadyReport>();
      if (message->contains("started"))
        events.push_back({task, TaskEvent::Started{link.ready.value().host,
                                                   message->at("started").get<int64_t>()}});
      if (message->contains("reading"))
        events.push_back({task, message->at("reading").get<Figures>()});
      if (!message->contains("exited")) continue;
      const auto exit = message->at("exited").get<ProcessExit>();
      events.push_back(
          {task, TaskEvent::Exited{
                     .status = exit.status, .reason = exit.reason, .was_killed = exit.was_killed}});
      link.is_running = false;
    }
    const std::optional<ProcessExit> exit =
        link.channel.is_closed() ? link.process.Poll() : std::nullopt;
    if (!exit) return;
    const std::string cause =
        fmt::format("its {} {}", link.task.role->step.empty() ? "agent" : "job step", exit->reason);
    if (addresses_.empty()) throw Error("{} could not be started: {}", link.task.name(), cause);
    if (std::exchange(link.is_running, false))
      events.push_back(
          {task, TaskEvent::Exited{.reason = "was lost: " + cause, .can_run_again = false}});
  }

  // Every task must know where every other is before any can start.
  void RunWhenAllAreReady() {
    const auto late = std::ranges::find_if(links_, [](const Link& link) { return !link.ready; });
    if (late != links_.end()) {
      if (Now() < started_at_ + kStartTimeout) return;
      throw Error("{} was not started in {} s", late->task.name(), kStartTimeout);
    }
    const bool spans_hosts = make_rest_ || std::ranges::any_of(links_, [&](const Link& link) {
                               return link.ready->host != links_[0].ready->host;
                             });
    for (const Link& link : links_) {
      const auto& [host, address, ports] = *link.ready;
      if (spans_hosts && address.empty())
        throw Error("{} has no address that other hosts could reach", host);
      addresses_.push_back({spans_hosts ? address : "127.0.0.1", ports});
    }
    shared_ = SharedVariables(job_, addresses_);
    for (size_t task = 0; task < links_.size(); ++task) Rerun(task);
    if (make_rest_) (rest_ = make_rest_(shared_))->Start();
  }

  const JobSpec& job_;
  const JobFolder& folder_;
  std::vector<Variables> variables_;
  const RunnerForRest make_rest_;
  std::unique_ptr<Runner> rest_;
  double started_at_ = Now();
  std::deque<Link> links_;
  std::vector<Channel*> channels_;
  std::vector<TaskAddress> addresses_;  // Empty until all are known.
  Variables shared_;
};

}  // namespace

std::unique_ptr<Runner> MakeAgentRunner(const JobSpec& job, const JobFolder& folder,
                                        std::vector<Variables> variables,
                                        const RunnerForRest& rest) {
  return std::make_unique<AgentRunner>(job, folder, std::move(variables), rest);
}

}  // namespace rowmill::jobs
