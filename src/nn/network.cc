#include "nn/network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "nn/head.h"
#include "nn/layer_kinds.h"
#include "nn/layers/linear.h"

namespace rowmill {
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
size_t ExamplesOfAChunk(const Architecture& model, bool gathers) {
  constexpr size_t kCacheFloats = 32 << 10;
  constexpr size_t kShortestChunk = 24;
  constexpr size_t kLongestChunk = 264;
  constexpr size_t kChunkForLargeWeights = 132;
  size_t floats = 1;
  size_t weights = 0;
  for (const LayerSpec& layer : model.layers) {
    floats += layer.width;
    if (layer.kind->parameters != nullptr)
      weights += layer.kind->parameters(layer).rows * layer.width;
  }
  if (weights > 4 * kCacheFloats) return kChunkForLargeWeights;
  if (!gathers) floats -= model.vectors_width();
  return std::clamp(kCacheFloats / floats, kShortestChunk, kLongestChunk);
}

}  // namespace

Network::Network(Architecture architecture, ThreadPool& pool, kernels::Precision precision)
    : model_(std::move(architecture)),
      pool_(pool),
      fields_of_table_(model_.table_dims.size()),
      activations_(model_.layers.size()) {
  const bool gathers = GathersVectors(model_, precision);
  chunk_examples_ = ExamplesOfAChunk(model_, gathers);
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
  }
}

void Network::Step(const Chunk& chunk) {
  Forward(chunk, layers_.size());
  for (const size_t layer : with_summed_gradients_)
    kernels::Zero(
        chunk.Gradient({.layer = layer, .width = PaddedWidth(model_.layers[layer].width)}));
  const std::span losses = std::span(losses_).subspan(chunk.first, chunk.count);
  for (const auto& head : model_.heads) head->AddLoss(chunk, losses);
  for (size_t i = layers_.size(); i-- > 0;) layers_[i]->Backward(chunk);
}

void Network::Forward(const Chunk& chunk, size_t layers) const {
  for (size_t i = 0; i < layers; ++i) layers_[i]->Forward(chunk);
}

double Network::TotalLoss(bool has_finite_gradients) const {
  const double loss = std::accumulate(losses_.begin(), losses_.end(), 0.0);
  return has_finite_gradients && std::isfinite(loss) ? loss : std::nan("");
}

void Network::Pack(std::span<const MatrixBuffer> weights, bool for_backward) {
  pool_.ForEach(with_parameters_.size() * (for_backward ? 2 : 1), [&](size_t task) {
    Layer& layer = *with_parameters_[task % with_parameters_.size()];
    const ConstMatrix matrix = weights[layer.table()].view();
    task < with_parameters_.size() ? layer.PrepareForward(matrix) : layer.PrepareBackward(matrix);
  });
}

void Network::Allocate(const Chunk& chunk, size_t layers) const {
  for (size_t i = 0; i < layers; ++i) {
    Activation& own = chunk.activations[i];
    own.axis = model_.layers[i].axis;
    const size_t rows = chunk.RowsOn(own.axis).count;
    const size_t width = PaddedWidth(model_.layers[i].width);
    own.value_buffer.Resize(rows, width);
    own.values = own.value_buffer.view();
    own.kept.Resize(rows, layers_[i]->kept_width());
    if (chunk.step == nullptr) continue;
    own.gradient_buffer.Resize(rows, width);
    own.gradients = has_gradient_in_place_[i] ? own.values : own.gradient_buffer.view();
  }
}

}  // namespace rowmill
