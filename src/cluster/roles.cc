#include "cluster/roles.h"

#include "cluster/member.h"
#include "cluster/table_server.h"
#include "kernels/isa.h"

namespace rowmill {
namespace {

// Returns when the job has ended, or this worker's part in it.
void WorkUntilDone(Node& node, Member& member, const TaskConfig& config, TaskStats& stats,
                   FunctionRef<void(ClusterWorker&)> work, bool& finished) {
  constexpr int kMostDisagreements = 3;
  int disagreements = 0;
  while (const std::optional<Session> session = member.JoinSession()) {
    if (session->isa != CurrentIsa()) PinIsa(session->isa);
    try {
      finished = false;
      ClusterWorker worker(node, member, config, *session, stats);
      work(worker);
      finished = true;
      if (worker.is_chief()) return node.RunNow([&] { member.End(Outcome::kDone); });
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
               FunctionRef<void(ClusterWorker&)> work) {
  Member member(node, config);
  const StopGuard stop(node);
  bool finished = false;
  member.EndIfItThrows([&] { WorkUntilDone(node, member, config, stats, work, finished); });
  try {
    member.Leave();
  } catch (const Error&) {
    // The coordinator may have left just before it could say that all went well.
    if (!finished || !member.lost_coordinator()) throw;
  }
}

void RunServer(Node& node, const TaskConfig& config, const ServerPlace& place, FileSystem& files,
               ThreadPool& pool, TaskStats& stats) {
  LocalTableStore tables(files, &pool, config.memory);
  TableServer server(node, config, {.training = &tables}, stats);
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
