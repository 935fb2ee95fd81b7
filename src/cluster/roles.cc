#include "cluster/roles.h"

#include "cluster/membership/coordinator_client.h"
#include "cluster/tables/table_server.h"
#include "kernels/isa.h"

namespace rowmill::cluster {
namespace {

// Returns when the job has ended, or this worker's part in it.
void WorkUntilDone(const CallContext& context, CoordinatorClient& coordinator,
                   FunctionRef<void(ClusterWorker&)> work, bool& finished) {
  Transport& transport = context.transport;
  constexpr int kMostDisagreements = 3;
  int disagreements = 0;
  while (const std::optional<Session> session = coordinator.JoinSession()) {
    if (session->isa != CurrentIsa()) PinIsa(session->isa);
    try {
      finished = false;
      ClusterWorker worker(context, *session);
      work(worker);
      finished = true;
      if (worker.is_chief()) return transport.RunNow([&] { coordinator.End(Outcome::kDone); });
      // If the chief is restarted before it ends the job, all workers must do the work again.
      transport.Await([] {}, [&] { return !coordinator.in_session(); });
    } catch (const SessionOver&) {
      if (!context.config.can_recover) throw;
    } catch (const store::PlansDiffer&) {
      if (++disagreements == kMostDisagreements) throw;
    }
  }
}

}  // namespace

void RunWorker(Transport& transport, const TaskConfig& config, TaskStats& stats,
               FunctionRef<void(ClusterWorker&)> work, ThreadPool* pool) {
  CoordinatorClient coordinator(transport, config);
  const StopGuard stop(transport);
  const CallContext context{.transport = transport,
                            .config = config,
                            .stats = stats,
                            .coordinator = &coordinator,
                            .pool = pool};
  bool finished = false;
  coordinator.EndIfItThrows([&] { WorkUntilDone(context, coordinator, work, finished); });
  try {
    coordinator.Leave();
  } catch (const Error&) {
    // The coordinator may have left just before it could say that all went well.
    if (!finished || !coordinator.lost_coordinator()) throw;
  }
}

void RunServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
               io::FileSystem& files, ThreadPool& pool, TaskStats& stats) {
  store::LocalTableStore tables(files, pool, config.memory);
  TableServer server(transport, config, {.training = &tables}, stats);
  CoordinatorClient coordinator(transport, config);
  const StopGuard stop(transport);
  if (config.name.index == 0) server.Coordinate(config);
  place.announce(
      transport.Listen(place.listen, [&](Message request, const Transport::Respond& respond) {
        server.Handle(std::move(request), respond);
        coordinator.Saw(server.session());
      }));
  const auto start = [&] {
    server.Start();
    coordinator.Start();
  };
  transport.Await(start, [&] {
    return coordinator.ended() &&
           (server.coordinator() == nullptr || !server.coordinator()->ended() ||
            server.coordinator()->closed());
  });
  coordinator.Leave();
}

}  // namespace rowmill::cluster
