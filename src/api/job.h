// Where a command's work runs: in this process, in local processes that it starts, or as one task
// of a cluster.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/meeting_place.h"
#include "api/traced_pool.h"
#include "base/function_ref.h"
#include "base/options.h"
#include "base/thread_pool.h"
#include "cluster/cluster_options.h"
#include "cluster/graphs/graph_server.h"
#include "cluster/membership/discovery.h"
#include "train/train_options.h"

namespace rowmill::api {

struct JobOptions {
  enum Kind { kTraining, kScoring };

  Kind kind = kTraining;
  bool has_graph = false;
  train::MachineOptions machine;
  train::MemoryOptions memory;
  TraceOptions trace;
  cluster::ClusterOptions cluster;

  OptionList List();
  // Only the options of this process, without those of a cluster.
  OptionList MachineList();
};

class Job {
 public:
  // Reads some buckets of a graph.
  using GraphLoader = std::function<std::unique_ptr<graph::Graph>(table::BucketRange, ThreadPool&)>;
  struct Description {
    // What local processes run: FrontEnd::program, and the command.
    std::vector<std::string> program;
    Invocation invocation;
    std::string folder;  // The model's.
    // All tasks must have the same files in each of these lists, and the same `shared` options.
    std::vector<std::vector<std::string>> inputs;
    OptionList shared;
    GraphLoader load_graph;  // For a command that works on a graph.
  };
  // A worker's part. `id` stays the same if it is called again to recover from a failure.
  using Work = FunctionRef<std::optional<CommandResult>(store::Worker& worker, ThreadPool& pool,
                                                        uint64_t id)>;

  Job(JobOptions options, Description description)
      : options_(std::move(options)), description_(std::move(description)) {}

  // Returns this process's result, or that of the chief whom it has started. A server has none, and
  // never calls `work`.
  std::optional<CommandResult> Run(Work work);

  // These are for the work. The graph is on the job's graph servers, or else is read now.
  const graph::Graph& graph(ThreadPool& pool);
  std::vector<store::TaskReport> GraphServerReports() const;

 private:
  bool is_training() const { return options_.kind == JobOptions::kTraining; }
  std::optional<CommandResult> RunAlone(Work work) const;
  std::optional<CommandResult> Launch() const;
  std::optional<CommandResult> RunTask(const cluster::Placement& placement, Work work);
  // What the coordinator compares between the tasks.
  std::map<std::string, std::string> ConfigFingerprint(const cluster::Placement& placement) const;
  void CheckTrace() const;
  void WarnIfSlow(int threads) const;

  const JobOptions options_;
  const Description description_;
  std::unique_ptr<graph::Graph> own_graph_;
  const cluster::GraphServers* graph_servers_ = nullptr;
};

}  // namespace rowmill::api
