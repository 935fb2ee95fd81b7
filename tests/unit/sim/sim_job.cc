#include "sim/sim_job.h"

#include "base/log.h"
#include "checkpoint/model_directory.h"
#include "cluster/graphs/graph_server.h"
#include "cluster/roles.h"
#include "kernels/isa.h"
#include "train/click/click_task.h"
#include "train/graph/graph_task.h"
#include "train/handover.h"

namespace rowmill {
namespace {

// Training samples a remote graph on a thread of its own, which the simulator cannot give turns to.
// This makes the same calls, but passes for a local graph. scripts/test-races covers that thread.
class OnTheMainThread final : public graph::Graph {
 public:
  explicit OnTheMainThread(const graph::Graph& graph) : graph_(graph) {}

  const graph::GraphSchema& schema() const override { return graph_.schema(); }
  const graph::GraphSummary& summary() const override { return graph_.summary(); }
  const graph::Graph& ForTraining() const override {
    ROWMILL_CHECK(&graph_.ForTraining() == &graph_);
    return *this;
  }
  graph::HeldOutEdges HeldOut(graph::Part part) const override { return graph_.HeldOut(part); }
  void FindNeighboursUntil(const graph::NeighbourQuery& query, std::span<const table::Key> nodes,
                           std::span<const uint64_t> draws, std::span<const double> until,
                           graph::Neighbours& out) const override {
    graph_.FindNeighboursUntil(query, nodes, draws, until, out);
  }
  void LookUp(const graph::NodeQuery& query, std::span<const table::Key> nodes,
              graph::NodeData& out) const override {
    graph_.LookUp(query, nodes, out);
  }
  void FindEdges(const std::vector<uint32_t>& features, std::span<const graph::Edge> edges,
                 graph::EdgeData& out) const override {
    graph_.FindEdges(features, edges, out);
  }
  std::vector<double> Measure(const graph::Population& population) const override {
    return graph_.Measure(population);
  }
  void Pick(const graph::Population& population, std::span<const graph::Spot> spots,
            Buffer<graph::Edge>& out) const override {
    graph_.Pick(population, spots, out);
  }

 private:
  const graph::Graph& graph_;
};

}  // namespace

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoull(value);
}

void LogOnlyWhenReplaying() {
  log::SetLevel(std::getenv("ROWMILL_FIRST_SCHEDULE") != nullptr ? log::Level::kInfo
                                                                 : log::Level::kError);
}

SimJob::SimJob(SimWorld& world, Options options, uint32_t workers, uint32_t servers,
               std::optional<uint64_t> staleness, uint32_t graph_servers)
    : world_(world),
      options_(std::move(options)),
      config_{.workers = workers,
              .servers = servers,
              .graph_servers = graph_servers,
              .staleness = staleness,
              .isa = CurrentIsa()} {
  for (uint32_t i = 0; i < workers; ++i) tasks.push_back({cluster::Role::kWorker, i});
  for (uint32_t i = 0; i < servers; ++i) tasks.push_back({cluster::Role::kServer, i});
  for (uint32_t i = 0; i < graph_servers; ++i) tasks.push_back({cluster::Role::kGraphServer, i});
  config_.address_of = [this, workers](uint32_t server) {
    return tasks[workers + server].ToString();
  };
  // Only a survivor can tell a restarted task that the checkpoint is its own job's.
  std::visit([&](train::RunOptions& run) { run.resume = workers + servers <= 3; }, options_);
}

void SimJob::StartAll() {
  for (const cluster::TaskName task : tasks) Start(task);
}

void SimJob::Start(cluster::TaskName task, std::map<std::string, std::string> config_fingerprint) {
  cluster::TaskConfig config = config_;
  config.name = task;
  config.incarnation = incarnations_ += 1000;
  told_to_stop_.erase(task);
  config.is_told_to_stop = [this, task] { return told_to_stop_.contains(task); };
  config.config_fingerprint = std::move(config_fingerprint);
  world_.Start(task.ToString(), [this, config](SimProcess& process) { Run(process, config); });
}

void SimJob::Run(SimProcess& process, const cluster::TaskConfig& config) {
  ThreadPool pool(1);
  cluster::TaskStats stats;
  const cluster::ServerPlace place{.announce = [](const std::string&) {}};
  const auto save = [&](store::Handover& handover) {
    return train::SaveBeforeStopping(handover, process.files(), kSimModel);
  };
  if (config.name.role == cluster::Role::kServer)
    return cluster::RunServer(process, config, place, process.files(), pool, stats, save);
  if (config.name.role == cluster::Role::kGraphServer) {
    const auto load = [&](table::BucketRange buckets) -> std::unique_ptr<graph::Graph> {
      return train::GraphLoading::ForTraining(std::get<train::GraphTrainOptions>(options_),
                                              process.files())
          .Load(buckets);
    };
    return cluster::RunGraphServer(process, config, place, load, stats);
  }
  cluster::RunWorker(process, config, stats, [&](cluster::ClusterWorker& worker) {
    worker.tables().on_push = [&](const store::Push& push) {
      if (worker.is_chief()) steps.emplace_back(push.step, worker.size());
    };
    Options options = options_;
    std::visit(
        [&](train::RunOptions& run) {
          run.job = worker.job();
          run.command = worker.command();
        },
        options);
    train::TrainResult mine;
    if (const auto* clicks = std::get_if<train::TrainOptions>(&options)) {
      mine = train::Train(*clicks, worker, process.files(), pool);
    } else {
      const cluster::GraphServers servers(worker.context());
      mine = train::TrainGraph(std::get<train::GraphTrainOptions>(options),
                               OnTheMainThread(servers.graph()), worker, process.files(), pool,
                               [&] { return servers.Reports(); });
    }
    if (worker.is_chief()) result = std::move(mine);
  });
}

std::string SavedDigest(SimWorld& world) {
  SimFiles files(world.disk());
  const checkpoint::ModelDirectory directory(files, kSimModel);
  if (!directory.HasModel()) return "";
  const checkpoint::Manifest manifest = directory.ReadManifest();
  const checkpoint::SnapshotReader verified(files, directory.Tables(manifest));
  return train::TrainState::FromJson(manifest.training).finished ? manifest.snapshot.Digest() : "";
}

void ScheduleFaults(SimWorld& world, SimJob& job, Random& random, bool heal,
                    bool& struck_after_the_end) {
  constexpr double kForever = 1e9;
  for (uint64_t fault = 0, count = 1 + random.Below(3); fault < count; ++fault) {
    const cluster::TaskName victim = job.tasks[random.Below(job.tasks.size())];
    const cluster::TaskName other =
        job.tasks[job.tasks.size() - 1 - random.Below(job.tasks.back().index + 1)];
    const double seconds = heal || fault != 0 ? random.Uniform() * 10 : kForever;
    const uint64_t kind = random.Below(5);
    const int changes = static_cast<int>(random.Below(30));
    const auto restart = [&, victim, seconds] {
      struck_after_the_end = struck_after_the_end || !SavedDigest(world).empty();
      world.At(world.now() + seconds, [&world, &job, victim] {
        if (!world.IsRunning(victim.ToString())) job.Start(victim);
      });
    };
    world.AtCall(1 + random.Below(35 * job.tasks.size()),
                 [&, victim, other, seconds, kind, changes, restart] {
                   if (!world.IsRunning(victim.ToString())) return;
                   SimProcess& process = job[victim];
                   if (process.frozen_until() > world.now()) return;
                   if (kind == 0) {
                     process.Kill();
                     restart();
                   } else if (kind == 1) {
                     process.KillWhileSaving(changes, restart);
                   } else if (kind == 4) {
                     struck_after_the_end = struck_after_the_end || !SavedDigest(world).empty();
                     process.LoseStore(changes, seconds);
                   } else {
                     struck_after_the_end = struck_after_the_end || !SavedDigest(world).empty();
                     kind == 2 ? process.FreezeFor(seconds)
                               : world.Cut(victim.ToString(), other.ToString(), seconds);
                   }
                 });
  }
}

void ScheduleComingAndGoing(SimWorld& world, SimJob& job, Random& random) {
  const auto workers = static_cast<uint32_t>(
      std::ranges::count(job.tasks, cluster::Role::kWorker, &cluster::TaskName::role));
  const uint32_t fewest = 1 + random.Below(workers);
  const uint32_t first_needed = random.Below(workers);
  const auto is_needed = [&](cluster::TaskName task) {
    return task.role != cluster::Role::kWorker ||
           (task.index + workers - first_needed) % workers < fewest;
  };
  const auto any_call = [&] { return 1 + random.Below(45 * job.tasks.size()); };
  const auto start = [&world, &job](cluster::TaskName task) {
    if (!world.IsRunning(task.ToString())) job.Start(task);
  };
  job.Resize(fewest);
  for (const cluster::TaskName task : job.tasks) {
    if (is_needed(task) || random.Below(2) == 0) {
      job.Start(task);
    } else {
      world.AtCall(any_call(), [=] { start(task); });
    }
  }
  for (uint64_t changes = random.Below(5); changes > 0; --changes) {
    const cluster::TaskName worker = job.tasks[random.Below(workers)];
    const uint64_t kind = random.Below(4);
    const double seconds = random.Uniform() * 25;
    const bool comes_back = is_needed(worker) || random.Below(2) == 0;
    world.AtCall(any_call(), [=, &world, &job] {
      if (!world.IsRunning(worker.ToString()) || job[worker].frozen_until() > world.now()) return;
      if (kind == 0) return job[worker].FreezeFor(seconds);
      if (kind == 1) return world.Cut(worker.ToString(), "server 0", seconds);
      if (comes_back)
        job[worker].at_exit = [=, &world] {
          world.At(world.now() + seconds, [=] { start(worker); });
        };
      kind == 2 ? job[worker].Kill() : job.TellToStop(worker);
    });
  }
}

}  // namespace rowmill
