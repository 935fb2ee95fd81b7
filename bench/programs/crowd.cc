// What a crowd of workers costs five graph servers and five parameter servers. Every task is a
// process of its own, and speaks gRPC over loopback. The workers compute nothing, so the servers
// are never idle: a step samples 10 neighbours of 64 nodes, pushes the gradients of the last
// step's rows, and pulls those of the sample. That is one request to each of the ten servers.
//
// Usage: bench_crowd EDGES WORKERS sync|async SECONDS
// The nodes in EDGES are numbered from 0, as `rowmill generate graph` has them.

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/json_fwd.h"
#include "base/os/clock.h"
#include "base/random.h"
#include "cluster/graphs/graph_server.h"
#include "cluster/rpc/grpc_transport.h"
#include "graph/load/graph_input.h"
#include "kernels/isa.h"
#include "processes.h"
#include "table/keys/deduplicator.h"

namespace rowmill {
namespace {

constexpr uint32_t kServers = 5;  // Of each kind.
constexpr size_t kWidth = 16;
constexpr size_t kSeeds = 64;
constexpr uint32_t kFanOut = 10;

enum class Phase : uint8_t { kWarmingUp, kMeasuring, kStopping };

// What the parent sees of a worker.
struct Progress {
  cluster::TaskStats stats;
  std::atomic<bool> is_warm;
  std::atomic<uint64_t> asked;
  std::atomic<uint64_t> answered;
  // These cover the measurement alone.
  std::atomic<uint64_t> steps;
  std::atomic<double> longest_wait;
};

class CrowdWorker {
 public:
  CrowdWorker(store::Worker& worker, const graph::Graph& graph, const std::atomic<Phase>& phase,
              Progress& progress)
      : worker_(worker), graph_(graph), phase_(phase), progress_(progress) {}

  void Run() {
    worker_.tables().Open({{.name = "nodes", .width = kWidth, .optimizer = {.rate = 0.05}}},
                          std::nullopt, worker_.size());
    MakeEveryRow();
    for (int step = 0;; ++step) {
      progress_.is_warm = step >= 3;
      Sample();
      if (Exchange().flags.stop) break;
      progress_.steps += phase_ == Phase::kMeasuring ? 1 : 0;
    }
    worker_.tables().Flush();
    worker_.AllGather("");
  }

 private:
  // So that the tables are the same whatever the crowd, and grow no more.
  void MakeEveryRow() {
    constexpr size_t kAtOnce = kSeeds * kFanOut;
    batch_.keys.resize(kAtOnce);
    for (table::Key first = 0; first < graph_.summary().nodes();
         first += kAtOnce * worker_.size()) {
      for (size_t i = 0; i < kAtOnce; ++i)
        batch_.keys[i] = (first + kAtOnce * worker_.rank() + i) % graph_.summary().nodes();
      Exchange();
    }
  }

  void Sample() {
    std::array<table::Key, kSeeds> seeds{};
    std::array<uint64_t, kSeeds> draws{};
    for (table::Key& seed : seeds) seed = random_.Below(graph_.summary().nodes());
    for (uint64_t& draw : draws) draw = random_.Next();
    Ask([&] {
      graph_.FindNeighbours({graph::NeighbourQuery::kWithReplacement, kFanOut}, seeds, draws,
                            sample_);
    });
    positions_.resize(sample_.nodes.size());
    deduplicator_.Run(sample_.nodes, positions_.data(), batch_.keys);
  }

  store::StepReport Exchange() {
    // The weights serve as their own gradients, as under weight decay.
    std::swap(gradients_, weights_);
    const store::Push push{.step = step_,
                           .keys = {&batch_, 1},  // Only their names travel, and they have none.
                           .gradients = gradients_,
                           .report = {.stats = {.examples = 1},
                                      .flags = {.stop = phase_ == Phase::kStopping, .more = true}}};
    const store::Pull pull{.keys = {&batch_, 1}, .weights = &weights_};
    store::StepReport report;
    Ask([&] { report = worker_.tables().Exchange(step_++ == 0 ? nullptr : &push, &pull); });
    return report;
  }

  void Ask(FunctionRef<void()> call) {
    const double start = Now();
    const Phase before = phase_;
    progress_.asked += kServers;
    call();
    progress_.answered += kServers;
    if (before != Phase::kStopping && phase_ != Phase::kWarmingUp)
      progress_.longest_wait = std::max(progress_.longest_wait.load(), Now() - start);
  }

  store::Worker& worker_;
  const graph::Graph& graph_;
  const std::atomic<Phase>& phase_;
  Progress& progress_;
  Random random_{worker_.rank(), Purpose::kGenerate};
  uint64_t step_ = 0;
  graph::Neighbours sample_;
  table::Deduplicator deduplicator_;
  Buffer<uint32_t> positions_;
  table::KeyList batch_;
  std::vector<MatrixBuffer> weights_;
  std::vector<MatrixBuffer> gradients_;
};

double CpuSeconds(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  ROWMILL_CHECK(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &time) == 0);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// The largest that these processes have for a field of /proc/PID/status.
uint64_t Largest(std::span<const pid_t> pids, const std::string& field) {
  uint64_t largest = 0;
  for (const pid_t pid : pids) {
    std::ifstream status(fmt::format("/proc/{}/status", pid));
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with(field))
        largest = std::max<uint64_t>(largest, std::stoull(line.substr(field.size())));
    }
  }
  return largest;
}

class Crowd {
 public:
  Crowd(const std::string& edges, uint32_t workers, bool is_async)
      : progress_(Shared<Progress>(workers)) {
    const SharedAddresses addresses(size_t{2} * kServers);
    const cluster::GrpcOptions options{cluster::JobKey(cluster::JobKey::NewSecret(), "")};
    cluster::TaskConfig config{.workers = workers,
                               .servers = kServers,
                               .graph_servers = kServers,
                               .address_of = addresses,
                               .isa = CurrentIsa()};
    if (is_async) config.staleness = INT64_MAX;
    cluster::TaskStats stats;
    for (uint32_t i = 0; i < kServers; ++i) {
      config.name = {cluster::Role::kServer, i};
      servers_.push_back(StartChild([&] {
        ThreadPool pool(1);
        cluster::RunServer(*cluster::MakeGrpcTransport(options), config, addresses.PlaceOf(i),
                           io::SystemFiles(), pool, stats);
      }));
      config.name = {cluster::Role::kGraphServer, i};
      graph_servers_.push_back(StartChild([&] {
        const auto load = [&](table::BucketRange buckets) -> std::unique_ptr<graph::Graph> {
          return graph::LoadGraph({.edges = {edges}}, {.buckets = buckets});
        };
        cluster::RunGraphServer(*cluster::MakeGrpcTransport(options), config,
                                addresses.PlaceOf(kServers + i), load, stats);
      }));
    }
    for (uint32_t i = 0; i < workers; ++i) {
      config.name = {cluster::Role::kWorker, i};
      StartChild([&] { Work(*cluster::MakeGrpcTransport(options), config, progress_[i]); });
    }
  }

  Json Measure(double seconds) {
    while (!std::ranges::all_of(progress_, &Progress::is_warm)) Sleep(0.05);
    const double start = Now();
    const double server_cpu = TotalCpuSeconds(servers_);
    const double graph_cpu = TotalCpuSeconds(graph_servers_);
    phase_ = Phase::kMeasuring;
    Sleep(seconds);
    std::vector<uint64_t> steps;
    for (const Progress& worker : progress_) steps.push_back(worker.steps);
    const auto requests =
        static_cast<double>(kServers * std::reduce(steps.begin(), steps.end()));  // Of each kind.
    Json result = {
        {"workers", progress_.size()},
        {"requests_per_s", 2 * requests / (Now() - start)},
        {"fewest_steps", std::ranges::min(steps)},
        {"most_steps", std::ranges::max(steps)},
        {"server", Describe(servers_, (TotalCpuSeconds(servers_) - server_cpu) / requests)},
        {"graph_server",
         Describe(graph_servers_, (TotalCpuSeconds(graph_servers_) - graph_cpu) / requests)}};
    phase_ = Phase::kStopping;
    Reap(true);

    uint64_t asked = 0;
    uint64_t answered = 0;
    uint64_t resent = 0;
    double longest_wait = 0;
    for (const Progress& worker : progress_) {
      asked += worker.asked;
      answered += worker.answered;
      resent += worker.stats.resent;
      longest_wait = std::max(longest_wait, worker.longest_wait.load());
    }
    result.update({{"asked", asked},
                   {"answered", answered},
                   {"resent", resent},
                   {"longest_wait_seconds", longest_wait}});
    return result;
  }

 private:
  void Work(cluster::Transport& transport, cluster::TaskConfig config, Progress& progress) const {
    config.can_recover = false;  // A session that ends must fail the benchmark.
    cluster::RunWorker(transport, config, progress.stats, [&](cluster::ClusterWorker& worker) {
      const cluster::GraphServers servers(worker.context());
      CrowdWorker(worker, servers.graph(), phase_, progress).Run();
    });
  }

  static void Sleep(double seconds) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    Reap(false);
  }

  static double TotalCpuSeconds(std::span<const pid_t> pids) {
    return std::transform_reduce(pids.begin(), pids.end(), 0.0, std::plus(), CpuSeconds);
  }

  static Json Describe(std::span<const pid_t> pids, double cpu_seconds_a_request) {
    return {{"cpu_seconds_a_request", cpu_seconds_a_request},
            {"peak_memory_bytes", Largest(pids, "VmHWM:") << 10},
            {"memory_bytes", Largest(pids, "VmRSS:") << 10},
            {"threads", Largest(pids, "Threads:")}};
  }

  std::atomic<Phase>& phase_ = Shared<std::atomic<Phase>>(1)[0];
  std::span<Progress> progress_;
  std::vector<pid_t> servers_;
  std::vector<pid_t> graph_servers_;
};

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  using namespace rowmill;
  if (argc != 5) throw InputError("usage: bench_crowd EDGES WORKERS sync|async SECONDS");
  Crowd crowd(argv[1], std::stoul(argv[2]), std::string_view(argv[3]) == "async");
  fmt::print("{}\n", crowd.Measure(std::stod(argv[4])).dump());
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
