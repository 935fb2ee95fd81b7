#include "cluster/roles.h"

#include <new>

#include "cluster/member.h"
#include "cluster/server.h"
#include "kernels/isa.h"

namespace rowmill {
namespace {

void RunNow(Node& node, FunctionRef<void()> action) {
  node.Await(action, [] { return true; });
}

// Returns when the job has ended, or this worker's part in it.
void WorkUntilDone(Node& node, Member& member, const TaskConfig& config, TaskStats& stats,
                   FunctionRef<void(RemoteTeam&, uint64_t)> work, bool& finished) {
  constexpr int kMostDisagreements = 3;
  int disagreements = 0;
  while (const std::optional<Session> session = member.JoinSession()) {
    if (session->isa != CurrentIsa()) PinIsa(session->isa);
    try {
      finished = false;
      RemoteTeam team(node, member, config, *session, stats);
      work(team, session->job);
      finished = true;
      if (team.is_chief()) return RunNow(node, [&] { member.End(Outcome::kDone); });
      // The chief may yet need everyone for another try.
      node.Await([] {}, [&] { return !member.in_session(); });
    } catch (const SessionOver&) {
      if (!config.can_recover) throw;
    } catch (const PlansDiffer&) {
      if (++disagreements == kMostDisagreements) throw;
    }
  }
}

}  // namespace

void RunWorker(Node& node, const TaskConfig& config, TaskStats& stats,
               FunctionRef<void(RemoteTeam&, uint64_t)> work) {
  Member member(node, config);
  const StopGuard stop(node);
  const auto fail = [&](Outcome::Kind kind, const char* message) {
    RunNow(node, [&] { member.End(kind, message); });
  };
  bool finished = false;
  try {
    WorkUntilDone(node, member, config, stats, work, finished);
  } catch (const InputError& error) {
    fail(Outcome::kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    fail(Outcome::kFailed, "out of memory");
  } catch (const std::exception& error) {
    fail(Outcome::kFailed, error.what());
  }
  try {
    member.Leave();
  } catch (const Error&) {
    // The coordinator may have left just before it could say that all went well.
    if (!finished || !member.lost_coordinator()) throw;
  }
}

void RunServer(Node& node, const TaskConfig& config, const ServerPlace& place, FileSystem& files,
               ThreadPool& pool, TaskStats& stats) {
  Shard shard(files, pool);
  Server server(node, config, shard, stats);
  Member member(node, config);
  const StopGuard stop(node);
  if (config.name.index == 0) server.Coordinate(config);
  place.announce(node.Listen(place.listen, [&](Message request, const Node::Respond& respond) {
    server.Handle(std::move(request), respond);
    member.Saw(server.session());
  }));
  const auto start = [&] {
    server.Start();
    member.Start();
  };
  node.Await(start, [&] {
    return member.ended() && (server.coordinator() == nullptr || !server.coordinator()->ended() ||
                              server.coordinator()->closed());
  });
  member.Leave();
}

}  // namespace rowmill
