#include "sim/sim_job.h"

#include "base/log.h"
#include "checkpoint/model_directory.h"
#include "cluster/graphs/graph_server.h"
#include "cluster/roles.h"
#include "kernels/isa.h"
#include "train/graph/graph_task.h"

namespace rowmill {
namespace {

// Training samples a remote graph on a thread of its own, which the simulator cannot give turns to.
// This makes the same calls, but passes for a local graph. scripts/test-races covers that thread.
class OnTheMainThread final : public Graph {
 public:
  explicit OnTheMainThread(const Graph& graph) : graph_(graph) {}

  const GraphSchema& schema() const override { return graph_.schema(); }
  const GraphSummary& summary() const override { return graph_.summary(); }
  const Graph& ForTraining() const override {
    ROWMILL_CHECK(&graph_.ForTraining() == &graph_);
    return *this;
  }
  HeldOutEdges HeldOut(Part part) const override { return graph_.HeldOut(part); }
  void FindNeighbours(const NeighbourQuery& query, std::span<const Key> nodes,
                      std::span<const uint64_t> draws, Neighbours& out) const override {
    graph_.FindNeighbours(query, nodes, draws, out);
  }
  void LookUp(const NodeQuery& query, std::span<const Key> nodes, NodeData& out) const override {
    graph_.LookUp(query, nodes, out);
  }
  void FindEdges(const std::vector<uint32_t>& features, std::span<const Edge> edges,
                 EdgeData& out) const override {
    graph_.FindEdges(features, edges, out);
  }
  std::vector<double> Measure(const Population& population) const override {
    return graph_.Measure(population);
  }
  void Pick(const Population& population, std::span<const Spot> spots,
            Buffer<Edge>& out) const override {
    graph_.Pick(population, spots, out);
  }

 private:
  const Graph& graph_;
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
  for (uint32_t i = 0; i < workers; ++i) tasks.push_back({Role::kWorker, i});
  for (uint32_t i = 0; i < servers; ++i) tasks.push_back({Role::kServer, i});
  for (uint32_t i = 0; i < graph_servers; ++i) tasks.push_back({Role::kGraphServer, i});
  config_.address_of = [this, workers](uint32_t server) {
    return tasks[workers + server].ToString();
  };
  // Only a survivor can tell a restarted task that the checkpoint is its own job's.
  std::visit([&](RunOptions& run) { run.resume = workers + servers <= 3; }, options_);
}

void SimJob::StartAll() {
  for (const TaskName task : tasks) Start(task);
}

void SimJob::Start(TaskName task, std::map<std::string, std::string> config_fingerprint) {
  TaskConfig config = config_;
  config.name = task;
  config.incarnation = ++incarnations_;
  config.config_fingerprint = std::move(config_fingerprint);
  world_.Start(task.ToString(), [this, config](SimProcess& process) { Run(process, config); });
}

void SimJob::Run(SimProcess& process, const TaskConfig& config) {
  ThreadPool pool(1);
  TaskStats stats;
  const ServerPlace place{.announce = [](const std::string&) {}};
  if (config.name.role == Role::kServer)
    return RunServer(process, config, place, process.files(), pool, stats);
  if (config.name.role == Role::kGraphServer) {
    const auto load = [&](BucketRange buckets) -> std::unique_ptr<Graph> {
      return GraphLoading::ForTraining(std::get<GraphTrainOptions>(options_), process.files())
          .Load(buckets);
    };
    return RunGraphServer(process, config, place, load, stats);
  }
  RunWorker(process, config, stats, [&](ClusterWorker& worker) {
    Options options = options_;
    std::visit([&](RunOptions& run) { run.job = worker.job(); }, options);
    TrainResult mine;
    if (const auto* clicks = std::get_if<TrainOptions>(&options)) {
      mine = Train(*clicks, worker, process.files(), pool);
    } else {
      const GraphServers servers(worker.context());
      mine = TrainGraph(std::get<GraphTrainOptions>(options), OnTheMainThread(servers.graph()),
                        worker, process.files(), pool, [&] { return servers.Reports(); });
    }
    if (worker.is_chief()) result = std::move(mine);
  });
}

std::string SavedDigest(SimWorld& world) {
  SimFiles files(world.disk());
  const ModelDirectory directory(files, kSimModel);
  if (!directory.HasModel()) return "";
  const Manifest manifest = directory.ReadManifest();
  const SnapshotReader verified(files, directory.Tables(manifest));
  return TrainState::FromJson(manifest.training).finished ? manifest.snapshot.Digest() : "";
}

void ScheduleFaults(SimWorld& world, SimJob& job, Random& random, bool heal,
                    bool& struck_after_the_end) {
  constexpr double kForever = 1e9;
  for (uint64_t fault = 0, count = 1 + random.Below(3); fault < count; ++fault) {
    const TaskName victim = job.tasks[random.Below(job.tasks.size())];
    const TaskName other =
        job.tasks[job.tasks.size() - 1 - random.Below(job.tasks.back().index + 1)];
    const double seconds = heal || fault != 0 ? random.Uniform() * 10 : kForever;
    const uint64_t kind = random.Below(4);
    const int changes = static_cast<int>(random.Below(30));
    const auto restart = [&, victim, seconds] {
      struck_after_the_end = struck_after_the_end || !SavedDigest(world).empty();
      world.At(world.now() + seconds, [&job, victim] { job.Start(victim); });
    };
    world.AtCall(1 + random.Below(35 * job.tasks.size()),
                 [&, victim, other, seconds, kind, changes, restart] {
                   SimProcess& process = job[victim];
                   if (!process.running() || process.frozen_until() > world.now()) return;
                   if (kind == 0) {
                     process.Kill();
                     restart();
                   } else if (kind == 1) {
                     process.KillWhileSaving(changes, restart);
                   } else {
                     struck_after_the_end = struck_after_the_end || !SavedDigest(world).empty();
                     kind == 2 ? process.FreezeFor(seconds)
                               : world.Cut(victim.ToString(), other.ToString(), seconds);
                   }
                 });
  }
}

}  // namespace rowmill
