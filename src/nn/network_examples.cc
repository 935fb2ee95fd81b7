// Shares a click batch out among threads, in three stages.
//
//  1. Groups of lanes go through the layers. A group's hidden activations stay with one thread,
//     unless others have nothing else to do. An example's passes do not depend on its lane, so
//     within a group the chunks are sized for the cache.
//  2. Each group sums the gradient of the dense weights over its lanes.
//  3. Those sums are added up tile by tile, and the sparse tables' gradients table by table.
//
// A group is a subtree of the lanes, so the number of groups changes no bit.

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "nn/counts.h"
#include "nn/head.h"
#include "nn/network.h"
#include "table/lane_sum.h"

namespace rowmill::nn {
namespace {

// What the examples send back to one sparse table, through each field that uses it.
class TableGradients final : public table::LaneGradients {
 public:
  TableGradients(std::span<const std::unique_ptr<Layer>> layers, const Chunk& whole_batch,
                 std::span<const size_t> fields)
      : layers_(layers), all_(whole_batch), fields_(fields) {}

  void AddLane(uint32_t lane, Matrix sums) const override {
    const Chunk chunk = all_.Lanes({lane, lane + 1});
    for (const size_t field : fields_) {
      for (const auto& layer : layers_) layer->AddToTable(chunk, field, sums);
    }
  }

  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    const Chunk chunk = all_.Lanes(lanes);
    for (const size_t field : fields_) visit(chunk.BagsOf(field).Positions(chunk.count));
  }

 private:
  std::span<const std::unique_ptr<Layer>> layers_;
  const Chunk& all_;
  std::span<const size_t> fields_;
};

}  // namespace

Chunk Network::WholeBatch(const data::Batch& batch, std::span<const MatrixBuffer> weights) {
  if (model_.has_counts())
    FindCountFeatures(model_, weights[model_.counts_table()].view(), pool_, count_features_);
  return {.model = model_,
          .batch = batch,
          .weights = weights,
          .activations = activations_,
          .count = batch.examples,
          .count_features = count_features_.view()};
}

void Network::Predict(const data::Batch& batch, std::span<const MatrixBuffer> weights) {
  const Chunk all = WholeBatch(batch, weights);
  for (size_t i = 0; i < layers_.size(); ++i) Allocate(all, i);
  ForEachChunk(all, static_cast<size_t>(pool_.size()),
               [&](const Chunk& chunk) { Forward(chunk, layers_.size()); });
}

double Network::Train(const data::Batch& batch, std::span<const MatrixBuffer> weights,
                      const TrainingStep& step, std::vector<MatrixBuffer>& gradients) {
  if (!step.has_packed_dense) Pack(weights, /*for_backward=*/true);
  const auto lanes = static_cast<uint32_t>(batch.lane_starts.size() - 1);
  Chunk all = WholeBatch(batch, weights);
  all.step = &step;
  all.lanes = {0, lanes};
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (Outlives(i)) Allocate(all, i);
  }
  for (Layer* layer : with_parameters_) layer->BeginBatch(all);
  losses_.resize(batch.examples);
  const uint32_t groups = GroupsFor(all);
  const size_t sparse = model_.sparse_tables();
  gradients.resize(weights.size());
  for (size_t table = 0; table < weights.size(); ++table) {
    const ConstMatrix shape = weights[table].view();
    gradients[table].Resize(shape.rows * (table < sparse ? 1 : groups), shape.cols);
  }

  pool_.ForEach("train group", groups, [&](size_t i) {
    TrainGroup(all.Lanes(LanesOf(static_cast<uint32_t>(i), groups, lanes)), i, groups, gradients);
  });

  // A distinct row costs about as much as three ids, since it goes up the lane tree.
  const auto cost_of = [&](size_t table) {
    size_t cost = 3 * weights[table].view().rows;
    for (const size_t field : fields_of_table_[table]) cost += batch.fields[field].positions.size();
    return cost;
  };
  size_t all_costs = 1;
  for (size_t table = 0; table < fields_of_table_.size(); ++table) all_costs += cost_of(table);
  return Finish(weights, step, groups, gradients, sparse, [&](size_t table) {
    if (table == model_.counts_table()) {
      SumCounts(model_, batch, pool_, gradients[table].view());
      return true;
    }
    // A table gets as many threads as its share of the cost is worth.
    return table_sums_[table].Sum(
        TableGradients(layers_, all, fields_of_table_[table]), lanes,
        DivideUp(static_cast<size_t>(pool_.size()) * cost_of(table), all_costs), pool_,
        gradients[table].view());
  });
}

// A group's activations should fit in a core's share of the cache. But each group writes a gradient
// for all the dense weights, which must be small beside its other work.
uint32_t Network::GroupsFor(const Chunk& whole_batch) const {
  constexpr size_t kMostExamples = 1024;
  constexpr size_t kFewestExamples = 512;
  constexpr size_t kMostGradientFloats = 16 << 20;
  const size_t most =
      std::clamp<size_t>(kMostGradientFloats / (dense_weights_ + 1), 1, whole_batch.lanes.size());
  const size_t for_the_cache = std::bit_ceil(DivideUp(whole_batch.count, kMostExamples));
  const size_t for_threads = std::bit_floor(
      std::min(DivideUp(whole_batch.count, kFewestExamples), static_cast<size_t>(pool_.size())));
  return static_cast<uint32_t>(std::min(std::max(for_the_cache, for_threads), most));
}

void Network::TrainGroup(Chunk group, size_t index, size_t groups,
                         std::vector<MatrixBuffer>& gradients) {
  thread_local std::vector<Activation> own;
  own.resize(std::max(own.size(), layers_.size()));
  group.activations = own;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (Outlives(i)) {
      static_cast<ActivationView&>(own[i]) = activations_[i];
    } else {
      Allocate(group, i);
    }
  }
  for (const Layer* layer : with_parameters_) layer->BeginGroup(group);

  if (std::ranges::any_of(model_.heads, &Head::sees_lane)) {
    pool_.ForEach("examples", group.lanes.size(), [&](size_t i) {
      const auto lane = static_cast<uint32_t>(i);
      Step(group.Lanes({lane, lane + 1}));
    });
  } else {
    ForEachChunk(group, DivideUp(static_cast<size_t>(pool_.size()), groups),
                 [&](const Chunk& chunk) { Step(chunk); });
  }
  // The last layers come first, since their parts are larger than those of a field.
  pool_.ForEach("dense gradient", gradient_parts_.size(), [&](size_t i) {
    const auto [layer, part] = gradient_parts_[gradient_parts_.size() - 1 - i];
    const size_t rows = group.weights[layer->table()].view().rows;
    layer->Gradient(part, group, gradients[layer->table()].view().Rows(index * rows, rows));
  });
}

void Network::ForEachChunk(const Chunk& examples, size_t threads,
                           FunctionRef<void(const Chunk&)> body) const {
  if (examples.count == 0) return;
  const size_t chunks = RoundUp(DivideUp(examples.count, chunk_examples_), threads);
  const size_t size = RoundUp(DivideUp(examples.count, chunks), kernels::kTileRows);
  const size_t end = examples.first + examples.count;
  pool_.ForEach("examples", DivideUp(examples.count, size), [&](size_t i) {
    const size_t first = examples.first + i * size;
    body(examples.Examples(first, std::min(first + size, end)));
  });
}

}  // namespace rowmill::nn
