// Answers requests from a graph model and its graph, as docs/graphs.md defines them.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "checkpoint/model_directory.h"
#include "eval/link_prediction.h"

namespace rowmill::serve {

// Reads the graph as the model in the directory needs it.
using GraphLoader =
    std::function<std::unique_ptr<graph::Graph>(const checkpoint::ModelDirectory&, ThreadPool&)>;

// Thread-safe: requests take turns. A bad one throws an InputError that names the field.
class ServedGraph {
 public:
  // Throws MissingShard if the manifest's snapshot has been replaced.
  ServedGraph(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
              const GraphLoader& load_graph, int threads);

  const checkpoint::Manifest& manifest() const { return manifest_; }

  std::string AnswerPredict(std::string request);
  std::string AnswerEmbeddings(std::string request);
  std::string AnswerLinks(std::string request);

 private:
  // An array with a row for each id: a node's prediction or its embedding, or null.
  std::string RowsOf(std::span<const table::Key> nodes, bool predicts);

  const checkpoint::Manifest manifest_;
  ThreadPool pool_;
  const std::unique_ptr<graph::Graph> graph_;
  store::LocalWorker worker_;
  std::mutex mutex_;
  eval::GraphScorer scorer_;
  std::optional<eval::LinkFinder> links_;  // Made for the first request that needs it.
};

}  // namespace rowmill::serve
