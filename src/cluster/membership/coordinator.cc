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
      counted_at_(transport.Now()),
      ticked_at_(counted_at_) {
  for (const auto& [role, count] :
       {std::pair(Role::kWorker, config.fewest_workers ? 0 : config.workers),
        {Role::kServer, config.servers},
        {Role::kGraphServer, config.graph_servers}}) {
    for (uint32_t i = 0; i < count; ++i)
      tasks_[{role, i}] = {.name = {role, i}, .heard_at = ticked_at_};
  }
}

Coordinator::Task* Coordinator::Find(TaskName name) {
  if (MayLeave(name))
    return &tasks_.try_emplace(name, Task{.name = name, .is_away = true}).first->second;
  const auto found = tasks_.find(name);
  return found == tasks_.end() ? nullptr : &found->second;
}

std::vector<Coordinator::Task*> Coordinator::Workers() {
  std::vector<Task*> workers;
  for (auto& [name, task] : tasks_) {
    if (name.role == Role::kWorker && !task.is_away) workers.push_back(&task);
  }
  return workers;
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
  if (task->heartbeat && !task->is_away && heartbeat.incarnation < task->heartbeat->incarnation &&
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

  const Outcome::Kind end = heartbeat.outcome.kind;
  // What goes wrong for a worker outside the session is no concern of the job's.
  const bool ends_alone = end == Outcome::kLeft || (MayLeave(task->name) && end > Outcome::kDone &&
                                                    (!task->rank || replaced));
  if (ends_alone) {
    Dismiss(*task, "has left");
  } else if (end != Outcome::kNone) {
    End(heartbeat.outcome);
  } else if (std::exchange(task->is_away, false) && last_session_ != 0 && !ended()) {
    log::Info("{} has joined", task->name.ToString());
  }
  if (replaced) Replace(*task);
  if (task->rank && heartbeat.wants_session && heartbeat.last_session == session()) EndSession();
  if (session() != 0 && !task->rank && !task->is_away && MayLeave(task->name) &&
      members_.size() < config_.workers && !std::exchange(has_newcomers_, true)) {
    TellAll();
  }
  StopIfNeeded();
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
  if (session() == 0 || (MayLeave(task.name) && !task.rank)) return;
  if (MayLeave(task.name)) {
    log::Warning("{} has restarted", task.name.ToString());
    return EndSession();
  }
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

void Coordinator::Dismiss(Task& task, const char* what) {
  if (std::exchange(task.is_away, true) || ended()) return;
  log::Info("{} {}", task.name.ToString(), what);
  if (task.rank) EndSession();
}

void Coordinator::StopIfNeeded() {
  if (!config_.fewest_workers || stopping_) return;
  const double now = transport_.Now();
  const size_t workers = Workers().size();
  if (std::exchange(is_short_, workers < config_.fewest_workers) !=
      (workers < config_.fewest_workers))
    counted_at_ = now;
  if (session() != 0) return;
  const auto is_told_to_stop = [](const auto& entry) {
    return entry.second.heartbeat && entry.second.heartbeat->is_told_to_stop;
  };
  const double limit = last_session_ == 0 ? config_.timeouts.start() : config_.timeouts.timeout;
  if (std::ranges::any_of(tasks_, is_told_to_stop)) {
    stopping_ = {.kind = Outcome::kDisrupted, .message = "interrupted"};
  } else if (is_short_ && now > counted_at_ + limit) {
    stopping_ = {.kind = last_session_ == 0 ? Outcome::kNeverMet : Outcome::kDisrupted,
                 .message = fmt::format("the job needs {} worker{}, and has had fewer for {:g} s",
                                        *config_.fewest_workers,
                                        config_.fewest_workers == 1U ? "" : "s", limit)};
  }
}

void Coordinator::BeginSessionIfReady() {
  const auto is_ready = [](const auto& entry) {
    const auto& [name, task] = entry;
    return task.is_away ||
           (task.heartbeat && (name.role != Role::kWorker || task.heartbeat->wants_session));
  };
  if (session() != 0 || ended() || stopping_ || !std::ranges::all_of(tasks_, is_ready)) return;
  std::vector<Task*> members = Workers();
  // Workers that were started together are given a moment, so that they need not meet twice.
  const bool is_early =
      last_session_ == 0 && transport_.Now() < counted_at_ + config_.timeouts.poll() / 2;
  if (members.size() < (is_early ? config_.workers : config_.fewest_workers.value_or(0))) return;
  members.resize(std::min<size_t>(members.size(), config_.workers));
  BeginSession(std::move(members));
}

void Coordinator::BeginSession(std::vector<Task*> members) {
  members_ = std::move(members);
  if (job_ == 0) job_ = invented_job_ = Mix(version_) | 1;
  session_ = {.job = job_, .workers = std::max(1U, static_cast<uint32_t>(members_.size()))};
  // A worker that is away may know of later sessions of an earlier coordinator than the others do.
  session_.number = last_session_ = std::max(last_session_, config_.incarnation) + 1;
  for (uint32_t rank = 0; rank < members_.size(); ++rank) members_[rank]->rank = rank;
  for (auto& [name, task] : tasks_) {
    task.joins_late = false;
    if (name.role == Role::kServer)
      session_.server_incarnations.push_back(task.heartbeat ? task.heartbeat->incarnation : 1);
    if (!task.heartbeat) continue;
    const Heartbeat& heartbeat = *task.heartbeat;
    // A task that has met an earlier coordinator knows better, even if it has left.
    if (heartbeat.job != 0 && heartbeat.job != invented_job_) session_.job = heartbeat.job;
    if (task.is_away) continue;
    session_.isa = session_.isa.empty() ? heartbeat.isa : CommonIsa(session_.isa, heartbeat.isa);
  }
  job_ = session_.job;
  can_catch_up_ = has_newcomers_ = false;
  on_change_();
  TellAll();
}

Session Coordinator::BeginOwnSession() {
  BeginSession({});
  return session_;
}

void Coordinator::EndSession() {
  session_ = {};
  for (Task* member : std::exchange(members_, {})) member->rank.reset();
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
  counted_at_ += asleep;
  for (auto& [name, task] : tasks_) {
    Tell(task);
    task.heard_at = std::min(now, task.heard_at + asleep);
    const double silence = now - task.heard_at;
    if (ended() || task.vouched_for || silence < timeouts.notice()) continue;
    if (MayLeave(name)) {
      Dismiss(task, "is lost");
      continue;
    }
    // Once the job has run, a task that this process has not met is lost rather than late.
    if (silence > (task.heartbeat || last_session_ != 0 ? timeouts.timeout : timeouts.start())) {
      lost.push_back(task.name.ToString());
      never_seen = never_seen && !task.heartbeat && last_session_ == 0;
    } else if (!std::exchange(task.named_as_silent, true)) {
      log::Warning("no word from {} for {:.0f} s; waiting for it", task.name.ToString(), silence);
    }
  }
  StopIfNeeded();
  BeginSessionIfReady();
  if (lost.empty()) return;
  End({.kind = never_seen ? Outcome::kNeverMet : Outcome::kDisrupted,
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
  return std::ranges::all_of(tasks_, [&](const auto& entry) {
    const Task& task = entry.second;
    return task.vouched_for || task.is_away ||
           (task.heartbeat && task.heartbeat->outcome.kind != Outcome::kNone) ||
           now > std::min(task.heard_at, ended_at_ + timeouts.poll()) + linger;
  });
}

void Coordinator::Tell(Task& task) {
  if (!task.held) return;
  HeartbeatReply reply{.version = version_, .has_newcomers = has_newcomers_, .outcome = outcome_};
  if (task.rank || task.name.role != Role::kWorker) reply.session = session_;
  // A worker that still waits for its first session may be the one to tell a new coordinator.
  reply.session.job = job_;
  reply.session.rank = task.rank.value_or(0);
  reply.session.epoch = task.epoch;
  reply.session.joins_late = task.joins_late;
  std::exchange(task.held, nullptr)(MakeReply(Status::kOk, ToMessage(reply)));
}

void Coordinator::TellAll() {
  ++version_;
  for (auto& [name, task] : tasks_) Tell(task);
}

}  // namespace rowmill::cluster
