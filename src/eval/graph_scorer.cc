#include "eval/graph_scorer.h"

#include <algorithm>

#include "kernels/elementwise.h"

namespace rowmill::eval {

GraphScorer::GraphScorer(const models::GraphModel& model, const graph::Graph& graph,
                         store::Worker& worker, ThreadPool& pool)
    : model_(model),
      graph_(graph),
      worker_(worker),
      pool_(pool),
      network_(model.architecture, pool) {
  // Servers get all the nodes in one request.
  const int parts = graph.is_remote() || !worker.tables().is_local() ? 1 : pool.size();
  for (int i = 0; i < parts; ++i) parts_.push_back({.maker = models::BatchMaker(model, graph)});
}

// In a small graph the surroundings of many nodes overlap, and so are computed once.
size_t GraphScorer::chunk() const {
  constexpr uint64_t kFewNodes = 200'000;
  return model_.layers.empty() || graph_.summary().nodes() < kFewNodes ? 8192 : 256 * parts_.size();
}

ConstMatrix GraphScorer::Logits(std::span<const table::Key> nodes) {
  result_.Resize(nodes.size(), model_.layers.back().outputs);
  Encode(nodes, model_.layers.size(), result_.view());
  return result_.view();
}

ConstMatrix GraphScorer::Embeddings(std::span<const table::Key> nodes) {
  result_.Resize(nodes.size(), model_.EmbeddingWidth());
  Embed(nodes, result_.view());
  return result_.view();
}

void GraphScorer::Embed(std::span<const table::Key> nodes, Matrix out) {
  for (size_t first = 0; first < nodes.size(); first += chunk()) {
    const size_t count = std::min(chunk(), nodes.size() - first);
    if (model_.layers.empty()) {
      LookUp(nodes.subspan(first, count), out.Rows(first, count));
    } else {
      Encode(nodes.subspan(first, count), model_.EmbeddingLayers(), out.Rows(first, count));
    }
  }
}

void GraphScorer::Encode(std::span<const table::Key> nodes, size_t layers, Matrix out) {
  const auto start = [&](size_t part) { return nodes.size() * part / parts_.size(); };
  pool_.ForEach("sample nodes", parts_.size(), [&](size_t i) {
    parts_[i].maker.MakeForNodes(nodes.subspan(start(i), start(i + 1) - start(i)),
                                 static_cast<size_t>(pool_.size()) / parts_.size(), layers,
                                 parts_[i].batch);
  });
  for (Share& part : parts_) worker_.tables().Read(part.batch.tables, part.weights);
  network_.SetDenseWeights(parts_[0].weights);
  pool_.ForEach("predict nodes", parts_.size(), [&](size_t i) {
    network_.PredictLanes(parts_[i].batch, parts_[i].weights, model_.layers[layers - 1].last,
                          out.Rows(start(i), parts_[i].batch.examples));
  });
}

ConstMatrix GraphScorer::Rows(size_t table, std::span<const table::Key> keys) {
  std::vector<table::KeyList> lists(model_.sparse_tables);
  Buffer<uint32_t> positions(keys.size());
  deduplicator_.Run(keys, positions.data(), lists[table].keys);
  worker_.tables().Read(lists, weights_, /*dense=*/false);
  rows_.Resize(keys.size(), model_.tables[table].width);
  kernels::Pool(weights_[table].view(), {positions.data()}, rows_.view());
  return rows_.view();
}

void GraphScorer::LookUp(std::span<const table::Key> nodes, Matrix out) {
  kernels::Copy(Rows(model_.nodes_table, nodes), out);
  const auto is_unseen = [&](const float* row) {
    return std::all_of(row, row + out.cols, [](float x) { return x == 0; });
  };
  std::vector<size_t> places;
  Buffer<table::Key> unseen;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!is_unseen(out[i])) continue;
    places.push_back(i);
    unseen.push_back(nodes[i]);
  }
  if (unseen.empty()) return;

  constexpr uint32_t kEnough = 64;
  graph::Neighbours around;
  graph_.FindNeighbours(
      {graph::NeighbourQuery::kWithoutReplacement, kEnough, graph::Direction::kBoth}, unseen,
      unseen, around);
  const ConstMatrix rows = Rows(model_.nodes_table, around.nodes);
  for (size_t i = 0; i < places.size(); ++i) {
    float* mean = out[places[i]];
    float known = 0;
    for (size_t at = around.offsets[i]; at < around.offsets[i + 1]; ++at) {
      if (is_unseen(rows[at])) continue;
      ++known;
      for (size_t c = 0; c < out.cols; ++c) mean[c] += (rows[at][c] - mean[c]) / known;
    }
  }
}

}  // namespace rowmill::eval
