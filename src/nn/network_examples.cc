// Shares a click batch out among threads. An example's forward and backward pass does not depend on
// its lane, so only the sums of the gradients follow the lanes, once all chunks are through.

#include <algorithm>
#include <atomic>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "nn/head.h"
#include "nn/network.h"
#include "table/lane_sum.h"

namespace rowmill {
namespace {

// What the examples send back to one sparse table, through each field that uses it.
class TableGradients final : public LaneGradients {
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

void Network::Predict(const Batch& batch, std::span<const MatrixBuffer> weights) {
  const Chunk all{
      .batch = batch, .weights = weights, .activations = activations_, .count = batch.examples};
  Allocate(all, layers_.size());
  ForEachChunk(all, [&](const Chunk& chunk) { Forward(chunk, layers_.size()); });
}

double Network::Train(const Batch& batch, std::span<const MatrixBuffer> weights,
                      const TrainingStep& step, std::vector<MatrixBuffer>& gradients) {
  Pack(weights, /*for_backward=*/true);
  const Chunk all{.batch = batch,
                  .weights = weights,
                  .activations = activations_,
                  .count = batch.examples,
                  .step = &step};
  Allocate(all, layers_.size());
  for (Layer* layer : with_parameters_) layer->BeginBatch(all);
  losses_.assign(batch.examples, 0);
  if (std::ranges::any_of(model_.heads, &Head::sees_lane)) {
    pool_.ForEach(all.lane_count(), [&](size_t i) {
      const auto lane = static_cast<uint32_t>(i);
      Step(all.Lanes({lane, lane + 1}));
    });
  } else {
    ForEachChunk(all, [&](const Chunk& chunk) { Step(chunk); });
  }
  return TotalLoss(SumGradients(all, gradients));
}

void Network::ForEachChunk(const Chunk& whole_batch, FunctionRef<void(const Chunk&)> body) const {
  const size_t examples = whole_batch.count;
  if (examples == 0) return;
  const size_t chunks =
      RoundUp(DivideUp(examples, chunk_examples_), static_cast<size_t>(pool_.size()));
  const size_t size = RoundUp(DivideUp(examples, chunks), kernels::kTileRows);
  pool_.ForEach(DivideUp(examples, size), [&](size_t i) {
    body(whole_batch.Examples(i * size, std::min((i + 1) * size, examples)));
  });
}

bool Network::SumGradients(const Chunk& whole_batch, std::vector<MatrixBuffer>& gradients) {
  gradients.resize(whole_batch.weights.size());
  for (size_t table = 0; table < gradients.size(); ++table) {
    const ConstMatrix shape = whole_batch.weights[table].view();
    gradients[table].Resize(shape.rows, shape.cols);
  }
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
    SumLanes(TableGradients(layers_, whole_batch, fields_of_table_[task]), whole_batch.lane_count(),
             out);
    check(out);
  });
  return finite;
}

}  // namespace rowmill
