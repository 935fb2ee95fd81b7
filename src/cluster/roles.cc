#include "cluster/roles.h"

#include <cmath>

#include "checkpoint/save_folder.h"
#include "cluster/membership/coordinator_client.h"
#include "cluster/tables/table_server.h"
#include "kernels/isa.h"

namespace rowmill::cluster {
namespace {

// A chief that is lost but alive holds the model's folder until it learns of that.
class FolderWait {
 public:
  FolderWait(Transport& transport, const TaskConfig& config)
      : transport_(transport), timeouts_(config.timeouts) {}

  // Pauses, unless it is time to give up.
  bool Pause() {
    const double now = transport_.Now();
    if (now > tried_at_ + timeouts_.timeout) began_at_ = now;
    tried_at_ = now;
    if (now > began_at_ + timeouts_.timeout + timeouts_.notice()) return false;
    transport_.Await([&] { transport_.After(timeouts_.poll(), [] {}); },
                     [&] { return transport_.Now() >= now + timeouts_.poll(); });
    return true;
  }

 private:
  Transport& transport_;
  const Timeouts timeouts_;
  double began_at_ = 0;
  double tried_at_ = -HUGE_VAL;
};

// Returns when the job has ended, or this worker's part in it.
void WorkUntilDone(const CallContext& context, CoordinatorClient& coordinator,
                   FunctionRef<void(ClusterWorker&)> work, bool& finished) {
  Transport& transport = context.transport;
  constexpr int kMostDisagreements = 3;
  int disagreements = 0;
  const TaskConfig& config = context.config;
  const auto must_leave = [&] { return config.fewest_workers && config.is_told_to_stop(); };
  FolderWait folder(transport, config);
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
      if (!config.can_recover) throw;
    } catch (const Interrupted&) {
      if (!must_leave()) throw;
    } catch (const checkpoint::FolderInUse&) {
      if (!config.fewest_workers || !folder.Pause()) throw;
    } catch (const store::PlansDiffer&) {
      if (++disagreements == kMostDisagreements) throw;
    }
    if (must_leave()) return transport.RunNow([&] { coordinator.End(Outcome::kLeft); });
  }
}

// Server 0 stands in for the workers, in a session of its own.
Outcome SaveAndStop(const CallContext& context, Coordinator& coordinator, const SaveRun& save) {
  FolderWait folder(context.transport, context.config);
  Outcome outcome;
  Session session;
  context.transport.RunNow([&] {
    outcome = coordinator.stopping().value();
    session = coordinator.BeginOwnSession();
  });
  const InterruptsDeferred no_interrupts;
  while (true) {
    try {
      ClusterWorker worker(context, session);
      outcome.message += save(*worker.handover());
    } catch (const checkpoint::FolderInUse& error) {
      if (folder.Pause()) continue;
      outcome.message += fmt::format(". {}", error.what());
    } catch (const Error& error) {
      outcome.message +=
          fmt::format(". The steps since the last checkpoint could not be saved: {}", error.what());
    }
    return outcome;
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
               io::FileSystem& files, ThreadPool& pool, TaskStats& stats, const SaveRun& save) {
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
  Coordinator* const own = server.coordinator();
  bool must_save = false;
  transport.Await(start, [&] {
    must_save = own != nullptr && !own->ended() && own->stopping();
    return must_save || coordinator.ended();
  });
  if (must_save) {
    const Outcome outcome =
        SaveAndStop({.transport = transport, .config = config, .stats = stats}, *own, save);
    transport.RunNow([&] { coordinator.End(outcome.kind, outcome.message); });
  }
  transport.Await(
      [] {},
      [&] { return coordinator.ended() && (own == nullptr || !own->ended() || own->closed()); });
  coordinator.Leave();
}

}  // namespace rowmill::cluster
