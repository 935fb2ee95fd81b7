#include "cluster/membership/coordinator.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"

namespace rowmill::cluster {
namespace {

// The best instruction set that both of two CPUs have.
std::string CommonIsa(const std::string& a, const std::string& b) {
  constexpr std::array<std::string_view, 3> kNested = {"avx512", "avx2", "sse4"};
  const auto* lesser = std::max(std::ranges::find(kNested, a), std::ranges::find(kNested, b));
  return a == b ? a : lesser == kNested.end() ? "scalar" : std::string(*lesser);
}

}  // namespace

Coordinator::Coordinator(Transport& transport, const TaskConfig& config,
                         std::function<void()> on_change)
    : transport_(transport),
      config_(config),
      on_change_(std::move(on_change)),
      config_fingerprint_(config.config_fingerprint),
      version_(Mix(config.incarnation)),  // Unlike any that an earlier coordinator gave out.
      ticked_at_(transport.Now()) {
  for (const auto& [role, count] : {std::pair(Role::kWorker, config.workers),
                                    {Role::kServer, config.servers},
                                    {Role::kGraphServer, config.graph_servers}}) {
    for (uint32_t i = 0; i < count; ++i)
      tasks_.push_back({.name = {role, i}, .heard_at = ticked_at_});
  }
}

Coordinator::Task* Coordinator::Find(TaskName name) {
  const size_t place = size_t{name.index} + (name.role != Role::kWorker ? config_.workers : 0) +
                       (name.role == Role::kGraphServer ? config_.servers : 0);
  return place < tasks_.size() && tasks_[place].name == name ? &tasks_[place] : nullptr;
}

std::string Coordinator::Refusal(const Heartbeat& heartbeat, const Task* task) {
  constexpr size_t kLongestValue = 200;  // Paths often differ only at their ends.
  for (const auto& [name, value] : heartbeat.config_fingerprint) {
    const auto ours = config_fingerprint_.find(name);
    if (ours == config_fingerprint_.end() || ours->second == value) continue;
    return fmt::format("its {} is {}, and the job's is {}", Printable(name),
                       Printable(value, kLongestValue), Printable(ours->second, kLongestValue));
  }
  if (task == nullptr || task->vouched_for) return "the job has no such task";
  if (task->heartbeat && heartbeat.incarnation < task->heartbeat->incarnation &&
      transport_.Now() < task->heard_at + config_.timeouts.notice()) {
    return "a process that started later has taken its place";
  }
  config_fingerprint_.insert(heartbeat.config_fingerprint.begin(),
                             heartbeat.config_fingerprint.end());
  return "";
}

void Coordinator::Hear(const Heartbeat& heartbeat, Transport::Respond respond) {
  Task* task = Find(heartbeat.name);
  if (const std::string refusal = Refusal(heartbeat, task); !refusal.empty()) {
    log::Warning("refused a {}: {}", heartbeat.name.ToString(), refusal);
    return respond(MakeReply(Status::kOk, ToMessage(HeartbeatReply{.refusal = refusal})));
  }
  const bool replaced = task->heartbeat && task->heartbeat->incarnation != heartbeat.incarnation;
  if (task->heartbeat && !replaced && heartbeat.count <= task->heartbeat->count)
    return;  // Late, or a copy.
  if (std::exchange(task->named_as_silent, false) && !replaced)
    log::Info("{} is back", task->name.ToString());
  task->heartbeat = heartbeat;
  task->heard_at = transport_.Now();
  task->held = std::move(respond);
  last_session_ = std::max(last_session_, heartbeat.last_session);

  if (heartbeat.outcome.kind != Outcome::kNone) End(heartbeat.outcome);
  if (replaced) Replace(*task);
  if (session() != 0 && heartbeat.wants_session && heartbeat.last_session == session())
    EndSession();
  BeginSessionIfReady();
  if (heartbeat.version_seen != version_ || heartbeat.outcome.kind != Outcome::kNone) Tell(*task);
}

void Coordinator::Vouch(const Heartbeat& heartbeat) {
  Task& task = *Find(heartbeat.name);
  task.heartbeat = heartbeat;
  task.vouched_for = true;
  last_session_ = std::max(last_session_, heartbeat.last_session);
}

void Coordinator::Replace(Task& task) {
  ++task.epoch;
  if (session() == 0) return;
  if (task.name.role == Role::kGraphServer)
    return log::Warning("{} has restarted; the workers go on once it has read the graph",
                        task.name.ToString());
  if (task.name.role == Role::kWorker && config_.staleness && can_catch_up_) {
    log::Warning("{} has restarted, and will catch up with the others", task.name.ToString());
    task.joins_late = true;
    return on_change_();
  }
  log::Warning("{} has restarted{}", task.name.ToString(),
               config_.can_recover ? "; going back to the last checkpoint" : "");
  EndSession();
}

void Coordinator::BeginSessionIfReady() {
  const auto is_ready = [](const Task& task) {
    return task.heartbeat && (task.name.role != Role::kWorker || task.heartbeat->wants_session);
  };
  if (session() != 0 || ended() || !std::ranges::all_of(tasks_, is_ready)) return;
  session_ = {
      .number = ++last_session_, .job = Mix(version_) | 1, .isa = tasks_[0].heartbeat.value().isa};
  for (Task& task : tasks_) {
    const Heartbeat& heartbeat = task.heartbeat.value();
    task.joins_late = false;
    if (heartbeat.job != 0) session_.job = heartbeat.job;
    session_.isa = CommonIsa(session_.isa, heartbeat.isa);
    if (task.name.role == Role::kServer)
      session_.server_incarnations.push_back(heartbeat.incarnation);
  }
  can_catch_up_ = false;
  on_change_();
  TellAll();
}

void Coordinator::EndSession() {
  session_ = {};
  on_change_();
  TellAll();
}

void Coordinator::End(Outcome outcome) {
  if (ended()) return;
  outcome_ = std::move(outcome);
  ended_at_ = transport_.Now();
  TellAll();
}

void Coordinator::Tick() {
  const Timeouts& timeouts = config_.timeouts;
  const double now = transport_.Now();
  const double asleep = timeouts.asleep(now - std::exchange(ticked_at_, now), timeouts.poll());
  std::vector<std::string> lost;
  bool never_seen = true;
  for (Task& task : tasks_) {
    Tell(task);
    task.heard_at = std::min(now, task.heard_at + asleep);
    const double silence = now - task.heard_at;
    if (ended() || task.vouched_for || silence < timeouts.notice()) continue;
    // Once the job has run, a task that this process has not met is lost rather than late.
    if (silence > (task.heartbeat || last_session_ != 0 ? timeouts.timeout : timeouts.start())) {
      lost.push_back(task.name.ToString());
      never_seen = never_seen && !task.heartbeat && last_session_ == 0;
    } else if (!std::exchange(task.named_as_silent, true)) {
      log::Warning("no word from {} for {:.0f} s; waiting for it", task.name.ToString(), silence);
    }
  }
  if (lost.empty()) return;
  End({.kind = Outcome::kFailed,
       .message =
           never_seen
               ? fmt::format("{} did not join within {:g} s. Start every task, or raise --timeout",
                             Join(lost, ", "), timeouts.start())
               : fmt::format("lost {}: no word for {:g} s", Join(lost, ", "), timeouts.timeout),
       .reporter = config_.name});
}

bool Coordinator::closed() const {
  if (!ended()) return false;
  const double now = transport_.Now();
  const Timeouts& timeouts = config_.timeouts;
  // After a success it is worth waiting, so that a slow task can exit with 0 too.
  const double linger = outcome_.kind == Outcome::kDone ? timeouts.timeout : timeouts.notice();
  return std::ranges::all_of(tasks_, [&](const Task& task) {
    return task.vouched_for || (task.heartbeat && task.heartbeat->outcome.kind != Outcome::kNone) ||
           now > std::min(task.heard_at, ended_at_ + timeouts.poll()) + linger;
  });
}

void Coordinator::Tell(Task& task) {
  if (!task.held) return;
  HeartbeatReply reply{.version = version_, .session = session_, .outcome = outcome_};
  reply.session.epoch = task.epoch;
  reply.session.joins_late = task.joins_late;
  std::exchange(task.held, nullptr)(MakeReply(Status::kOk, ToMessage(reply)));
}

void Coordinator::TellAll() {
  ++version_;
  for (Task& task : tasks_) Tell(task);
}

}  // namespace rowmill::cluster
