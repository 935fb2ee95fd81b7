// Scores nodes with a trained graph model.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "eval/share_out.h"
#include "models/graph/batch_maker.h"
#include "nn/network.h"
#include "store/worker.h"

namespace rowmill::eval {

// Runs the graph model in a model's tables on some nodes, without changing it. A node's result
// depends on no other node in the call. Any worker may call it alone, and each result holds until
// the next call.
class GraphScorer {
 public:
  // All of these must outlive it.
  GraphScorer(const models::GraphModel& model, const graph::Graph& graph, store::Worker& worker,
              ThreadPool& pool);

  const models::GraphModel& model() const { return model_; }
  const graph::Graph& graph() const { return graph_; }
  store::Worker& worker() const { return worker_; }
  ThreadPool& pool() const { return pool_; }
  // How many nodes to ask for at once.
  size_t chunk() const;

  // For a classifier.
  ConstMatrix Logits(std::span<const table::Key> nodes);
  // Where the model only has a table of nodes, one that it lacks gets its known neighbours' mean.
  ConstMatrix Embeddings(std::span<const table::Key> nodes);
  // The same into `out`, for any number of nodes.
  void Embed(std::span<const table::Key> nodes, Matrix out);
  // Zeros for keys without a row.
  ConstMatrix Rows(size_t table, std::span<const table::Key> keys);

 private:
  // What one thread samples of a call's nodes.
  struct Share {
    models::BatchMaker maker;
    nn::GraphBatch batch;
    std::vector<MatrixBuffer> weights;
  };

  // Runs the first `layers` of a network.
  void Encode(std::span<const table::Key> nodes, size_t layers, Matrix out);
  // For a model that only has a table of nodes.
  void LookUp(std::span<const table::Key> nodes, Matrix out);

  const models::GraphModel& model_;
  const graph::Graph& graph_;
  store::Worker& worker_;
  ThreadPool& pool_;
  nn::Network network_;
  std::deque<Share> parts_;
  std::vector<MatrixBuffer> weights_;
  MatrixBuffer rows_;
  MatrixBuffer result_;
  table::Deduplicator deduplicator_;
};

}  // namespace rowmill::eval
