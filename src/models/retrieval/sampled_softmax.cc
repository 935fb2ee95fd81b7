#include "models/retrieval/sampled_softmax.h"

#include <algorithm>
#include <vector>

#include "kernels/contrast.h"
#include "kernels/elementwise.h"
#include "kernels/unit_vectors.h"
#include "models/retrieval/tower_batch.h"
#include "nn/dense_math.h"

namespace rowmill::models {
namespace {

// Vectors of the length 1, with what takes their gradients back.
struct UnitVectors {
  // Leaves the values unspecified.
  void Resize(size_t rows, size_t cols) {
    values = nn::Sized(value_buffer, rows, cols);
    gradients = nn::Zeroed(gradient_buffer, rows, cols);
    factors.resize(rows);
  }
  void Normalise() { kernels::Normalise(values, factors.data()); }
  void Backward() const { kernels::NormaliseBackward(values, factors.data(), gradients); }

  Matrix values;
  Matrix gradients;
  std::vector<float> factors;
  MatrixBuffer value_buffer;
  MatrixBuffer gradient_buffer;
};

// One lane's work. A row of logits has the true item first, and then the negatives. In the
// products, the row of the items before the negatives stands in for that first column.
class SoftmaxLane {
 public:
  void Run(const nn::Chunk& chunk, nn::Slice users, float temperature, std::span<double> losses) {
    // The logits of so many examples stay in the second-level cache.
    constexpr size_t kBlock = 22 * kernels::kTileRows;
    const auto& batch = static_cast<const TowerBatch&>(*chunk.sampled);
    const Negatives& negatives = batch.negatives[chunk.lane_index];
    const size_t width = users.width;
    users_.Resize(chunk.count, width);
    kernels::Copy(chunk.Value(users), users_.values);
    users_.Normalise();
    items_.Resize(chunk.count + negatives.items.size(), width);
    batch.PoolItems(chunk.lane_index, chunk.weights, items_.values);
    items_.Normalise();

    const size_t columns = 1 + negatives.items.size();
    const ConstMatrix shared = items_.values.Rows(chunk.count - 1, columns);
    forward_.Resize(width, columns);
    forward_.PackTransposed(shared);
    backward_.Resize(columns, width);
    backward_.Pack(shared);
    offsets_.assign(1, 0);
    std::ranges::copy(negatives.offsets, std::back_inserter(offsets_));
    for (size_t first = 0; first < chunk.count; first += kBlock)
      RunBlock(chunk, first, std::min(kBlock, chunk.count - first), 1 / temperature, losses);

    users_.Backward();
    kernels::Add(users_.gradients, chunk.Gradient(users));
    items_.Backward();
    for (const auto& [lookup, table] : {std::pair(TwoTowers::kCandidates, TwoTowers::kItems),
                                        {TwoTowers::kCandidateFeatures, TwoTowers::kFeatures}}) {
      if (chunk.lookup(lookup).factors.empty()) continue;
      kernels::Scatter(items_.gradients, chunk.lookup(lookup).bags(chunk.slots(table)),
                       chunk.table_gradients[table]);
    }
  }

 private:
  void RunBlock(const nn::Chunk& chunk, size_t first, size_t count, float sharpness,
                std::span<double> losses) {
    constexpr float kLeftOut = -1e30F;
    const auto& batch = static_cast<const TowerBatch&>(*chunk.sampled);
    const std::vector<uint32_t>& negatives = batch.negatives[chunk.lane_index].items;
    const size_t width = users_.values.cols;
    const Matrix queries = nn::Zeroed(query_buffer_, count, width);
    for (size_t i = 0; i < count; ++i)
      nn::AddScaled(sharpness, users_.values[first + i], width, queries[i]);
    const Matrix logits = nn::Sized(logit_buffer_, count, offsets_.size());
    kernels::Affine(queries, forward_, offsets_.data(), /*relu=*/false, logits);

    // The logits become probabilities. An example's gradients are those, less 1 for its true item,
    // times a factor. The factor is put on the narrow side of each product.
    const Matrix pulls = nn::Zeroed(pull_buffer_, count, width);
    factors_.resize(count);
    for (size_t i = 0; i < count; ++i) {
      const size_t example = chunk.first + first + i;
      const float* answer = items_.values[first + i];
      logits[i][0] = nn::Dot(queries[i], answer, width) + batch.answers[example].offset;
      const auto same = std::ranges::lower_bound(negatives, batch.answers[example].item);
      if (same != negatives.end() && *same == batch.answers[example].item)
        logits[i][1 + (same - negatives.begin())] = kLeftOut;
      losses[first + i] += batch.WeightOf(example) * kernels::SoftmaxOfFirst(logits.Rows(i, 1));

      factors_[i] = batch.WeightOf(example) * chunk.step->scale;
      for (float& value : std::span(queries[i], width)) value *= factors_[i];
      const float miss = std::exchange(logits[i][0], 0) - 1;
      nn::AddScaled(miss, answer, width, pulls[i]);
      nn::AddScaled(miss, queries[i], width, items_.gradients[first + i]);
    }
    kernels::AddProduct(logits, backward_, pulls);
    for (size_t i = 0; i < count; ++i)
      nn::AddScaled(factors_[i] * sharpness, pulls[i], width, users_.gradients[first + i]);
    const Matrix pushes = nn::Sized(push_buffer_, logits.cols, width);
    nn::TransposedProduct(logits, queries, pushes);
    kernels::Add(pushes.Rows(1, negatives.size()),
                 items_.gradients.Rows(chunk.count, negatives.size()));
  }

  UnitVectors users_;
  UnitVectors items_;
  kernels::PackedMatrix forward_;
  kernels::PackedMatrix backward_;
  std::vector<float> offsets_;
  std::vector<float> factors_;
  MatrixBuffer query_buffer_;
  MatrixBuffer logit_buffer_;
  MatrixBuffer pull_buffer_;
  MatrixBuffer push_buffer_;
};

class SampledSoftmax final : public nn::Head {
 public:
  SampledSoftmax(nn::Slice users, float temperature) : users_(users), temperature_(temperature) {}

  bool sees_lane() const override { return true; }

  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    thread_local SoftmaxLane lane;
    lane.Run(chunk, users_, temperature_, losses);
  }

 private:
  nn::Slice users_;
  float temperature_;
};

}  // namespace

std::shared_ptr<const nn::Head> MakeSampledSoftmax(nn::Slice users, float temperature) {
  return std::make_shared<SampledSoftmax>(users, temperature);
}

}  // namespace rowmill::models
