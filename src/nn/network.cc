#include "nn/network.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "nn/head.h"
#include "nn/layer_kinds.h"
#include "nn/layers/linear.h"

namespace rowmill::nn {
namespace {

// Rows of more than a few floats start on a cache line.
size_t PaddedWidth(size_t width) { return width < 16 ? width : RoundUp(width, 16); }

// Whether the input layer has to lay each example's vectors side by side. LR has none, and where
// each field is one id, pairs and most towers read them from the tables' rows.
bool GathersVectors(const Architecture& model, kernels::Precision precision) {
  const bool all_plain = std::ranges::all_of(model.fields, [&](FieldSpec field) {
    return field.reduction == FieldSpec::Reduction::kOne &&
           model.table_dims[field.table] == model.dim;
  });
  return std::ranges::any_of(model.layers, [&](const LayerSpec& layer) {
    const auto reads_vectors = [&](Slice input) { return ReadsVectors(model, input); };
    if (layer.kind == &kPairSumLayer) {
      const Slice input = layer.inputs[0];
      return !all_plain || !reads_vectors(input) || input.first != 0 ||
             input.width != model.vectors_width();
    }
    return std::ranges::any_of(layer.inputs, reads_vectors) &&
           !(all_plain && layer.kind == &kLinearLayer && CanReadTables(model, layer, precision));
  });
}

// A chunk's activations should fit in the second-level cache, unless the weights do not: then
// longer chunks spread the cost of reading those.
size_t ExamplesOfAChunk(const Architecture& model, size_t dense_weights, bool gathers) {
  constexpr size_t kCacheFloats = 32 << 10;
  constexpr size_t kShortestChunk = 24;
  constexpr size_t kLongestChunk = 264;
  constexpr size_t kChunkForLargeWeights = 132;
  if (dense_weights > 4 * kCacheFloats) return kChunkForLargeWeights;
  size_t floats = 1;
  for (const LayerSpec& layer : model.layers) floats += layer.width;
  if (!gathers) floats -= model.vectors_width();
  return std::clamp(kCacheFloats / floats, kShortestChunk, kLongestChunk);
}

}  // namespace

Network::Network(Architecture architecture, ThreadPool& pool, kernels::Precision precision)
    : model_(std::move(architecture)),
      pool_(pool),
      fields_of_table_(model_.table_dims.size()),
      table_sums_(model_.table_dims.size()),
      activations_(model_.layers.size()) {
  const bool gathers = GathersVectors(model_, precision);
  for (size_t field = 0; field < model_.fields.size(); ++field)
    fields_of_table_[model_.fields[field].table].push_back(field);
  for (size_t i = 0; i < model_.layers.size(); ++i) {
    const LayerKind* kind = model_.layers[i].kind;
    layers_.push_back(
        kind->make({.model = model_, .index = i, .precision = precision, .gathers = gathers}));
    has_gradient_in_place_.push_back(HasGradientInPlace(model_, i));
    const bool has_gradient = kind == &kInputLayer ? gathers : Learns(model_, {.layer = i});
    if (has_gradient && !has_gradient_in_place_[i]) with_summed_gradients_.push_back(i);
    if (kind->parameters == nullptr) continue;
    Layer* layer = with_parameters_.emplace_back(layers_[i].get());
    for (size_t part = 0; part < layer->gradient_parts(); ++part)
      gradient_parts_.push_back({.layer = layer, .part = part});
    const size_t rows = kind->parameters(model_.layers[i]).rows;
    dense_weights_ += rows * model_.layers[i].width;
    std::vector<RowRange> tiles = layer->Tiles();
    if (tiles.empty()) tiles = {{0, rows}};
    for (const RowRange tile : tiles) tiles_.push_back({.layer = layer, .rows = tile});
  }
  chunk_examples_ = ExamplesOfAChunk(model_, dense_weights_, gathers);
}

void Network::Step(const Chunk& chunk) {
  Forward(chunk, layers_.size());
  for (const size_t layer : with_summed_gradients_)
    kernels::Zero(
        chunk.Gradient({.layer = layer, .width = PaddedWidth(model_.layers[layer].width)}));
  const std::span losses = std::span(losses_).subspan(chunk.first, chunk.count);
  std::ranges::fill(losses, 0);
  for (const auto& head : model_.heads) head->AddLoss(chunk, losses);
  for (size_t i = layers_.size(); i-- > 0;) layers_[i]->Backward(chunk);
}

void Network::Forward(const Chunk& chunk, size_t layers) const {
  for (size_t i = 0; i < layers; ++i) layers_[i]->Forward(chunk);
}

void Network::Pack(std::span<const MatrixBuffer> weights, bool for_backward) {
  for (Layer* layer : with_parameters_) layer->MakeRoom(for_backward);
  pool_.ForEach("pack", tiles_.size(), [&](size_t i) {
    const auto [layer, rows] = tiles_[i];
    layer->Prepare(weights[layer->table()].view(), rows, for_backward);
  });
}

void Network::Allocate(const Chunk& chunk, size_t layer) const {
  Activation& own = chunk.activations[layer];
  const RowRange rows = chunk.RowsOn(model_.layers[layer].axis);
  const size_t width = PaddedWidth(model_.layers[layer].width);
  own.first_row = rows.first;
  own.value_buffer.Resize(rows.count, width);
  own.values = own.value_buffer.view();
  own.kept_buffer.Resize(rows.count, layers_[layer]->kept_width());
  own.kept = own.kept_buffer.view();
  if (chunk.step == nullptr) return;
  own.gradient_buffer.Resize(rows.count, width);
  own.gradients = has_gradient_in_place_[layer] ? own.values : own.gradient_buffer.view();
}

double Network::Finish(std::span<const MatrixBuffer> weights, const TrainingStep& step,
                       size_t parts, std::vector<MatrixBuffer>& gradients, size_t sparse_tables,
                       FunctionRef<bool(size_t)> finish_sparse) {
  const auto finish_tile = [&](const Tile& tile) {
    const size_t table = tile.layer->table();
    const Matrix stack = gradients[table].view();
    std::vector<ConstMatrix> sums(parts);
    for (size_t i = 0; i < parts; ++i)
      sums[i] = stack.Rows(i * weights[table].view().rows + tile.rows.first, tile.rows.count);
    const Matrix gradient = stack.Rows(tile.rows.first, tile.rows.count);
    table::SumLanes(sums, gradient);
    if (!kernels::AllFinite({gradient.data, gradient.rows * gradient.cols})) return false;
    if (!step.update_dense) return true;
    step.update_dense(table, tile.rows.first, gradient);
    tile.layer->Prepare(weights[table].view(), tile.rows, /*for_backward=*/true);
    return true;
  };
  std::atomic<bool> finite = true;
  double loss = 0;
  // The largest tables take longest, and so come first.
  std::vector<size_t> order(sparse_tables);
  std::iota(order.begin(), order.end(), 0);
  if (pool_.size() > 1)
    std::ranges::sort(order, std::greater(), [&](size_t i) { return weights[i].view().rows; });
  pool_.ForEach("sum gradients", 1 + sparse_tables + tiles_.size(), [&](size_t task) {
    if (task == 0) {
      loss = std::accumulate(losses_.begin(), losses_.end(), 0.0);
      step.after_forward();
    } else if (!(task <= sparse_tables ? finish_sparse(order[task - 1])
                                       : finish_tile(tiles_[task - 1 - sparse_tables]))) {
      finite = false;
    }
  });
  for (size_t table = 0; table < gradients.size(); ++table)
    gradients[table].KeepRows(weights[table].view().rows);
  return finite && std::isfinite(loss) ? loss : std::nan("");
}

}  // namespace rowmill::nn
