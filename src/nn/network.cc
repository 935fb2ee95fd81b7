#include "nn/network.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/rows.h"
#include "nn/layer_kinds.h"
#include "nn/layers/linear.h"
#include "table/lane_sum.h"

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

// What the examples send back to one sparse table, through each field that uses it.
class TableGradients final : public LaneGradients {
 public:
  TableGradients(std::span<const std::unique_ptr<Layer>> layers, const Chunk& whole_batch,
                 std::span<const size_t> fields)
      : layers_(layers), all_(whole_batch), fields_(fields) {}

  void AddLane(uint32_t lane, Matrix sums) const override {
    const Chunk chunk = Lanes({lane, lane + 1});
    for (const size_t field : fields_) {
      for (const auto& layer : layers_) layer->AddToTable(chunk, field, sums);
    }
  }

  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    const Chunk chunk = Lanes(lanes);
    for (const size_t field : fields_) visit(chunk.BagsOf(field).Positions(chunk.count));
  }

 private:
  Chunk Lanes(LaneRange lanes) const {
    const std::vector<uint32_t>& starts = all_.batch.lane_starts;
    return {.batch = all_.batch,
            .weights = all_.weights,
            .activations = all_.activations,
            .first = starts[lanes.begin],
            .count = starts[lanes.end] - starts[lanes.begin]};
  }

  std::span<const std::unique_ptr<Layer>> layers_;
  const Chunk& all_;
  std::span<const size_t> fields_;
};

}  // namespace

Network::Network(Architecture architecture, ThreadPool& pool, kernels::Precision precision)
    : model_(std::move(architecture)),
      pool_(pool),
      fields_of_table_(model_.table_dims.size()),
      gathers_(GathersVectors(model_, precision)) {
  for (size_t field = 0; field < model_.fields.size(); ++field)
    fields_of_table_[model_.fields[field].table].push_back(field);
  size_t floats_per_example = 0;
  size_t dense_weights = 0;
  for (size_t i = 0; i < model_.layers.size(); ++i) {
    const LayerSpec& spec = model_.layers[i];
    floats_per_example += spec.width;
    Layer* layer = layers_
                       .emplace_back(spec.kind->make(
                           {.model = model_,
                            .index = i,
                            .table = fields_of_table_.size() + with_parameters_.size(),
                            .precision = precision,
                            .gathers = gathers_}))
                       .get();
    if (spec.kind->parameters == nullptr) continue;
    for (size_t part = 0; part < layer->gradient_parts(); ++part)
      gradient_parts_.push_back({.layer = layer, .part = part});
    dense_weights += spec.kind->parameters(spec).rows * spec.width;
    with_parameters_.push_back(layer);
  }
  if (!gathers_) floats_per_example -= model_.vectors_width();
  activations_.values.resize(layers_.size());
  activations_.gradients.resize(layers_.size());

  // A chunk's activations should fit in the second-level cache, unless the weights do not: then
  // longer chunks spread the cost of reading those.
  constexpr size_t kCacheFloats = 32 << 10;
  constexpr size_t kShortestChunk = 24;
  constexpr size_t kLongestChunk = 264;
  constexpr size_t kChunkForLargeWeights = 132;
  chunk_examples_ = dense_weights > 4 * kCacheFloats ? kChunkForLargeWeights
                                                     : std::clamp(kCacheFloats / floats_per_example,
                                                                  kShortestChunk, kLongestChunk);
}

void Network::Predict(const Batch& batch, std::span<const MatrixBuffer> weights) {
  ForEachChunk(batch, weights, nullptr, [&](const Chunk& chunk) { Forward(chunk); });
}

double Network::Train(const Batch& batch, std::span<const MatrixBuffer> weights,
                      const TrainingStep& step, std::vector<MatrixBuffer>& gradients) {
  Pack(weights, /*for_backward=*/true);
  for (size_t i = 0; i < layers_.size(); ++i) {
    activations_.gradients[i].Resize(batch.examples, PaddedWidth(model_.layers[i].width));
  }
  losses_.resize(batch.examples);
  ForEachChunk(batch, weights, &step, [&](const Chunk& chunk) {
    Forward(chunk);
    ComputeLoss(chunk);
    Backward(chunk);
  });
  const double loss = std::accumulate(losses_.begin(), losses_.end(), 0.0);
  const bool finite = SumGradients(
      {.batch = batch, .weights = weights, .activations = activations_, .count = batch.examples},
      gradients);
  return finite && std::isfinite(loss) ? loss : std::nan("");
}

void Network::Pack(std::span<const MatrixBuffer> weights, bool for_backward) {
  pool_.ForEach(with_parameters_.size() * (for_backward ? 2 : 1), [&](size_t task) {
    Layer& layer = *with_parameters_[task % with_parameters_.size()];
    const ConstMatrix matrix = weights[layer.table()].view();
    task < with_parameters_.size() ? layer.PrepareForward(matrix) : layer.PrepareBackward(matrix);
  });
}

void Network::ForEachChunk(const Batch& batch, std::span<const MatrixBuffer> weights,
                           const TrainingStep* step, FunctionRef<void(const Chunk&)> body) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    activations_.values[i].Resize(batch.examples, PaddedWidth(model_.layers[i].width));
    layers_[i]->Resize(batch.examples);
  }
  if (batch.examples == 0) return;
  const size_t chunks =
      RoundUp(DivideUp(batch.examples, chunk_examples_), static_cast<size_t>(pool_.size()));
  const size_t size = RoundUp(DivideUp(batch.examples, chunks), kernels::kTileRows);
  pool_.ForEach(DivideUp(batch.examples, size), [&](size_t i) {
    body({.batch = batch,
          .weights = weights,
          .activations = activations_,
          .first = i * size,
          .count = std::min(size, batch.examples - i * size),
          .step = step});
  });
}

void Network::Forward(const Chunk& chunk) {
  for (const auto& layer : layers_) layer->Forward(chunk);
}

void Network::ComputeLoss(const Chunk& chunk) {
  // The input layer's gradient is read only if it has gathered the vectors.
  for (size_t i = gathers_ ? 0 : 1; i < layers_.size(); ++i)
    kernels::Zero(activations_.gradients[i].view().Rows(chunk.first, chunk.count));
  const Batch& batch = chunk.batch;
  const ConstMatrix outputs = logits();
  for (size_t i = chunk.first; i < chunk.first + chunk.count; ++i) {
    const std::span logit_gradients(activations_.gradients.back().view()[i], outputs.cols);
    const float weight = batch.weights.empty() ? 1 : batch.weights[i];
    losses_[i] = weight * model_.objective({outputs[i], outputs.cols}, batch.labels.view()[i][0],
                                           logit_gradients);
    for (float& slope : logit_gradients) slope *= weight * chunk.step->scale;
  }
}

void Network::Backward(const Chunk& chunk) {
  for (size_t i = layers_.size(); i-- > 0;) layers_[i]->Backward(chunk);
}

bool Network::SumGradients(const Chunk& whole_batch, std::vector<MatrixBuffer>& gradients) {
  gradients.resize(whole_batch.weights.size());
  for (size_t table = 0; table < gradients.size(); ++table) {
    const ConstMatrix shape = whole_batch.weights[table].view();
    gradients[table].Resize(shape.rows, shape.cols);
  }
  const auto lanes = static_cast<uint32_t>(whole_batch.batch.lane_starts.size() - 1);
  std::atomic<bool> finite = true;
  const size_t sparse = fields_of_table_.size();
  const auto check = [&](Matrix rows) {
    if (!kernels::AllFinite({rows.data, rows.rows * rows.cols})) finite = false;
  };
  pool_.ForEach(sparse + gradient_parts_.size(), [&](size_t task) {
    if (task >= sparse) {
      const auto [layer, part] = gradient_parts_[task - sparse];
      return check(layer->Gradient(part, whole_batch, gradients[layer->table()].view()));
    }
    for (const size_t field : fields_of_table_[task]) {
      for (Layer* layer : with_parameters_)
        check(layer->FieldGradient(field, whole_batch, gradients[layer->table()].view()));
    }
    const Matrix out = gradients[task].view();
    SumLanes(TableGradients(layers_, whole_batch, fields_of_table_[task]), lanes, out);
    check(out);
  });
  return finite;
}

}  // namespace rowmill
