#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/options.h"
#include "base/thread_pool.h"
#include "cli/command_line.h"
#include "cluster/cluster_options.h"
#include "cluster/discovery.h"
#include "cluster/graph_server.h"
#include "store/worker.h"
#include "train/train_options.h"

namespace rowmill {

// Where a command's work runs: in this process, in local processes that it starts, or as one task
// of a cluster.
class Job {
 public:
  enum Kind { kTraining, kScoring };
  // A worker's part. `id` stays the same if it is called again to recover from a failure.
  using Work = FunctionRef<void(Worker& worker, ThreadPool& pool, uint64_t id)>;

  // For a command that works on a graph: reads some buckets of it.
  using GraphLoader = std::function<std::unique_ptr<Graph>(BucketRange)>;

  Job(const CommandLine& line, Kind kind, GraphLoader load_graph = {})
      : line_(line), kind_(kind), load_graph_(std::move(load_graph)) {}

  OptionList List();
  // `folder` is the model directory. All tasks must have the same `inputs`, which are lists of
  // FILES, and the same `shared` options. A server returns without calling `work`, and a launcher
  // throws CommandLine::Exit.
  void Run(const std::string& folder, const std::vector<std::vector<std::string>>& inputs,
           const OptionList& shared, Work work);

  // These are for the work. The graph is on the job's graph servers, or else is read now.
  const Graph& graph();
  std::vector<TaskReport> GraphServerReports() const;

 private:
  using Terms = std::map<std::string, std::string>;
  void RunAlone(Work work) const;
  [[noreturn]] void Launch() const;
  void RunTask(const Placement& placement, const std::string& folder, Terms terms, Work work);
  void WarnIfSlow(int threads) const;

  const CommandLine& line_;
  Kind kind_;
  MachineOptions machine_;
  MemoryOptions memory_;
  ClusterOptions cluster_;
  GraphLoader load_graph_;
  std::unique_ptr<Graph> own_graph_;
  const GraphServers* graph_servers_ = nullptr;
};

}  // namespace rowmill
