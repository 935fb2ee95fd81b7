#include "cluster/membership/client_jobs.h"

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace rowmill::cluster {
namespace {

constexpr size_t kMaxClients = 4 * size_t{kMaxWorkers};
// A worker that sends heartbeats but no step may be busy, as with an evaluation. It is waited for
// this many timeouts: half an hour by default, as in PyTorch.
constexpr double kTimeoutsForBusyWorker = 30;

}  // namespace

void ClientJobs::Hear(uint64_t client) {
  const auto session = sessions_.find(client);
  if (session != sessions_.end()) session->second.worker().heard_at = server_.transport.Now();
}

void ClientJobs::Handle(IncomingCall call) {
  auto& [ticket, op, body, respond] = call;
  const auto known = sessions_.find(ticket.session);
  if (op == CallOp::kLeave) {
    if (known != sessions_.end()) Leave(known->second, Decode<Outcome>(body));
    return respond(MakeReply(Status::kOk));
  }
  if (known == sessions_.end() && op != CallOp::kJoin) {
    throw Error(
        "it does not know this process: it has restarted, or heard nothing for too long. Start "
        "again from the last save");
  }
  const ClientSession session = known != sessions_.end() ? known->second : Admit(ticket, body);
  if (session.worker().is_gone) throw Error("this worker was given up for lost");
  session.worker().heard_at = server_.transport.Now();
  ticket.rank = session.rank;
  ticket.epoch = session.worker().epoch;
  session.job->served->Handle(std::move(call));
}

ClientJobs::ClientSession ClientJobs::Admit(const Ticket& ticket, Reader join) {
  const auto request = Decode<JoinRequest>(join);
  if (ticket.session == 0 || ticket.rank >= request.workers) throw BadMessage("no such worker");
  if (sessions_.size() >= kMaxClients)
    throw Error("it has {} clients, the most it takes", kMaxClients);
  // A job whose places have all been taken is an earlier run of this one.
  auto job = std::ranges::find_if(jobs_, [&](const ClientJob& other) {
    return other.served->settings().job == request.job && other.workers.size() == request.workers &&
           !other.has_failed() && std::ranges::count(other.workers, 0, &Presence::client) != 0 &&
           !other.workers[ticket.rank].is_gone;
  });
  if (job == jobs_.end()) {
    auto served = std::make_shared<ServedJob>(server_, ++jobs_begun_, request);
    std::vector<Presence> workers(request.workers, {.heard_at = server_.transport.Now()});
    job = jobs_.insert(job, {.served = std::move(served), .workers = std::move(workers)});
  }
  const ClientSession session{.job = &*job, .rank = ticket.rank};
  sessions_.erase(session.worker().client);
  session.worker() = {.client = ticket.session, .epoch = session.worker().epoch + 1};
  return sessions_[ticket.session] = session;
}

void ClientJobs::Leave(const ClientSession& session, Outcome outcome) {
  if (std::exchange(session.worker().is_gone, true)) return;
  ClientJob& job = *session.job;
  outcome.reporter = {Role::kWorker, session.rank};
  if (outcome.kind > Outcome::kDone) return Fail(job, std::move(outcome));
  if (session.rank == 0 && !job.has_failed()) job.outcome = std::move(outcome);
  job.served->Leave(session.rank);
}

void ClientJobs::Fail(ClientJob& job, Outcome outcome) {
  if (job.has_failed()) return;
  job.outcome = std::move(outcome);
  job.served->Fail(job.outcome.reporter.ToString() + ": " + job.outcome.message);
}

void ClientJobs::Tick() {
  const double now = server_.transport.Now();
  const double since_tick = now - std::exchange(ticked_at_, now);
  std::erase_if(jobs_, [&](ClientJob& job) {
    Watch(job, Timeouts{job.served->settings().timeout}.asleep(since_tick, kSliceSeconds));
    if (!std::ranges::all_of(job.workers, &Presence::is_gone)) return false;
    for (const Presence& worker : job.workers) sessions_.erase(worker.client);
    job.served->End();
    on_job_end(job.outcome);
    return true;
  });
  server_.transport.After(kSliceSeconds, [this] { Tick(); });
}

void ClientJobs::Watch(ClientJob& job, double asleep) {
  const double now = server_.transport.Now();
  const Timeouts timeouts{job.served->settings().timeout};
  job.served->SayPending(timeouts.poll());
  double longest_wait = 0;
  std::optional<TaskName> awaited;
  for (uint32_t rank = 0; rank < job.workers.size(); ++rank) {
    Presence& worker = job.workers[rank];
    const TaskName name{Role::kWorker, rank};
    if (worker.is_gone) continue;
    worker.heard_at += asleep;
    const double limit = worker.client == 0 ? timeouts.start() : timeouts.timeout;
    if (now > worker.heard_at + limit) {
      worker.is_gone = true;
      const char* what = worker.client == 0 ? "did not join within" : "lost: no word for";
      Fail(job, {.kind = Outcome::kFailed,
                 .message = fmt::format("{} {:g} s", what, limit),
                 .reporter = name});
    } else if (const std::optional<double> since = job.served->WaitingSince(rank)) {
      longest_wait = std::max(longest_wait, now - *since);
    } else if (!awaited) {
      awaited = name;
    }
  }
  if (!awaited || longest_wait < timeouts.timeout) return;
  const std::string cause = fmt::format(
      "the others have waited {:.0f} s for its step or save. If it has run out of data, put the "
      "rowmill optimizer in its Join",
      longest_wait);
  if (!std::exchange(job.has_warned, true)) log::Warning("{}: {}", awaited->ToString(), cause);
  if (longest_wait > kTimeoutsForBusyWorker * timeouts.timeout)
    Fail(job, {.kind = Outcome::kFailed, .message = cause, .reporter = *awaited});
}

}  // namespace rowmill::cluster
