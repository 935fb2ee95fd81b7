#include "model/network.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/rows.h"
#include "model/loss.h"
#include "table/lane_sum.h"

namespace rowmill {
namespace {

// Rows of more than a few floats start on a cache line.
size_t PaddedWidth(size_t width) { return width < 16 ? width : RoundUp(width, 16); }

// What one field's examples send back to its table.
class FieldGradients final : public LaneGradients {
 public:
  FieldGradients(const Batch& batch, size_t field, ConstMatrix vectors, ConstMatrix first_order)
      : starts_(batch.lane_starts),
        bags_(batch.fields[field].bags()),
        vectors_(vectors),
        first_order_(first_order) {}

  void AddLane(uint32_t lane, Matrix sums) const override {
    const size_t first = starts_[lane];
    const size_t count = starts_[lane + 1] - first;
    if (vectors_.cols != 0) {
      kernels::Scatter(vectors_.Rows(first, count), bags_.From(first), sums.Cols(0, vectors_.cols));
    }
    if (first_order_.cols != 0) {
      kernels::Scatter(first_order_.Rows(first, count), bags_.From(first),
                       sums.Cols(vectors_.cols, first_order_.cols));
    }
  }

  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    visit(bags_.From(starts_[lanes.begin]).Positions(starts_[lanes.end] - starts_[lanes.begin]));
  }

 private:
  std::span<const uint32_t> starts_;
  kernels::Bags bags_;
  ConstMatrix vectors_;
  ConstMatrix first_order_;
};

}  // namespace

Network::Network(Architecture architecture, ThreadPool& pool)
    : model_(std::move(architecture)), pool_(pool) {
  size_t floats_per_example = 0;
  size_t dense_weights = 0;
  for (size_t i = 0; i < model_.layers.size(); ++i) {
    const LayerSpec& spec = model_.layers[i];
    floats_per_example += spec.width;
    if (spec.type == LayerType::kFirstOrder) first_order_ = {i, 0, spec.width};
    if (spec.type != LayerType::kLinear) {
      layers_.push_back(MakeLayer(model_, i));
      continue;
    }
    auto linear = std::make_unique<Linear>(model_, i, model_.fields + linears_.size());
    for (size_t part = 0; part < linear->gradient_parts(); ++part)
      gradient_parts_.push_back({linear.get(), part});
    dense_weights += spec.inputs[0].width * spec.width;
    linears_.push_back(linear.get());
    layers_.push_back(std::move(linear));
  }
  activations_.values.resize(layers_.size());
  activations_.gradients.resize(layers_.size());

  // A chunk's activations should fit in the second-level cache, unless the weights do not: then
  // longer chunks spread the cost of reading those.
  constexpr size_t kCacheFloats = 32 << 10;
  chunk_examples_ = dense_weights > 4 * kCacheFloats
                        ? 132
                        : std::clamp<size_t>(kCacheFloats / floats_per_example, 24, 264);
}

void Network::Predict(const Batch& batch, std::span<const MatrixBuffer> weights) {
  ForEachChunk(batch, weights, [&](const Chunk& chunk) { Forward(chunk); });
}

double Network::Train(const Batch& batch, std::span<const MatrixBuffer> weights, float scale,
                      std::vector<MatrixBuffer>& gradients) {
  Pack(weights, true);
  for (size_t i = 0; i < layers_.size(); ++i) {
    activations_.gradients[i].Resize(batch.examples, PaddedWidth(model_.layers[i].width));
  }
  losses_.resize(batch.examples);
  ForEachChunk(batch, weights, [&](const Chunk& chunk) {
    Forward(chunk);
    Backward(chunk, scale);
  });
  const double loss = std::accumulate(losses_.begin(), losses_.end(), 0.0);
  const bool finite = SumGradients({batch, weights, activations_, 0, batch.examples}, gradients);
  return finite && std::isfinite(loss) ? loss : std::nan("");
}

void Network::Pack(std::span<const MatrixBuffer> weights, bool for_backward) {
  pool_.ForEach(linears_.size() * (for_backward ? 2 : 1), [&](size_t task) {
    Linear& layer = *linears_[task % linears_.size()];
    const ConstMatrix matrix = weights[layer.table()].view();
    task < linears_.size() ? layer.PackForForward(matrix) : layer.PackForBackward(matrix);
  });
}

void Network::ForEachChunk(const Batch& batch, std::span<const MatrixBuffer> weights,
                           FunctionRef<void(const Chunk&)> body) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    activations_.values[i].Resize(batch.examples, PaddedWidth(model_.layers[i].width));
    layers_[i]->Resize(batch.examples);
  }
  if (batch.examples == 0) return;
  const size_t chunks =
      RoundUp(DivideUp(batch.examples, chunk_examples_), static_cast<size_t>(pool_.size()));
  const size_t size = RoundUp(DivideUp(batch.examples, chunks), kernels::kTileRows);
  pool_.ForEach(DivideUp(batch.examples, size), [&](size_t i) {
    body({batch, weights, activations_, i * size, std::min(size, batch.examples - i * size)});
  });
}

void Network::Forward(const Chunk& chunk) {
  for (const auto& layer : layers_) layer->Forward(chunk);
}

void Network::Backward(const Chunk& chunk, float scale) {
  for (MatrixBuffer& gradient : activations_.gradients)
    kernels::Zero(gradient.view().Rows(chunk.first, chunk.count));
  const Matrix slopes = activations_.gradients.back().view();
  for (size_t i = chunk.first; i < chunk.first + chunk.count; ++i) {
    const Loss loss = LogisticLoss(logits()[i][0], chunk.batch.labels.view()[i][0]);
    losses_[i] = loss.value;
    slopes[i][0] = static_cast<float>(loss.slope) * scale;
  }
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
  pool_.ForEach(model_.fields + gradient_parts_.size(), [&](size_t task) {
    Matrix out;
    if (task < model_.fields) {
      out = gradients[task].view();
      const FieldGradients field(whole_batch.batch, task,
                                 whole_batch.Gradient({0, task * model_.dim, model_.dim}),
                                 whole_batch.Gradient(first_order_));
      SumLanes(field, lanes, out);
    } else {
      const auto [layer, part] = gradient_parts_[task - model_.fields];
      out = layer->Gradient(part, whole_batch, gradients[layer->table()].view());
    }
    if (!kernels::AllFinite({out.data, out.rows * out.cols})) finite = false;
  });
  return finite;
}

}  // namespace rowmill
