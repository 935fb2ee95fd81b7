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

constexpr float kLeftOut = -1e30F;

const TowerBatch& BatchOf(const nn::Chunk& chunk) {
  return static_cast<const TowerBatch&>(*chunk.sampled);
}

// The place of an example's true item among its lane's negatives, or -1.
int32_t PlaceOfAnswer(const nn::Chunk& chunk, size_t example) {
  const std::vector<uint32_t>& negatives = BatchOf(chunk).negatives[chunk.lane_index].items;
  const uint32_t answer = BatchOf(chunk).answers[chunk.first + example].item;
  const auto same = std::ranges::lower_bound(negatives, answer);
  return same != negatives.end() && *same == answer ? static_cast<int32_t>(same - negatives.begin())
                                                    : -1;
}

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
    const TowerBatch& batch = BatchOf(chunk);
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
    const TowerBatch& batch = BatchOf(chunk);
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
      if (const int32_t same = PlaceOfAnswer(chunk, first + i); same >= 0)
        logits[i][1 + same] = kLeftOut;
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

// The same as a program. Each lane's examples are cut into tiles of one size, so that one product
// serves all the lanes.
class LoweredSoftmax {
 public:
  LoweredSoftmax(size_t most_negatives, nn::StepProgram& program)
      : most_negatives_(most_negatives),
        program_(program),
        tiles_(program.NewDimension(
            [](const nn::Chunk& chunk) { return DivideUp(chunk.count, kTile); })),
        negatives_(program.NewDimension(
            [](const nn::Chunk& chunk) { return NegativesOf(chunk).items.size(); })) {}

  nn::ValueId Losses(nn::Slice users, float temperature) {
    const nn::ValueId queries = program_.Rescale(Unit(program_.Value(users)), 1 / temperature);
    const nn::ValueId dots = program_.Fold(program_.Multiply(queries, Items(kExamples)), 1);
    const nn::ValueId right =
        program_.Add(dots, ForEachExample([](const TowerBatch& batch, size_t example) {
                       return batch.answers[example].offset;
                     }));
    const nn::ValueId all = program_.LogSumExp(program_.Concat({right, WrongLogits(queries)}));
    const nn::ValueId weights = ForEachExample(
        [](const TowerBatch& batch, size_t example) { return batch.WeightOf(example); });
    return program_.Multiply(program_.Subtract(all, right), weights);
  }

 private:
  static constexpr size_t kTile = 64;
  static constexpr nn::Dimension kExamples = nn::StepProgram::kExamples;

  static const Negatives& NegativesOf(const nn::Chunk& chunk) {
    return BatchOf(chunk).negatives[chunk.lane_index];
  }

  nn::ValueId ForEachExample(float (*find)(const TowerBatch&, size_t example)) {
    return program_.Floats(kExamples, 1, [find](const nn::FedLane& lane, Matrix out) {
      for (size_t i = 0; i < out.rows; ++i)
        out[i][0] = find(BatchOf(lane.chunk), lane.chunk.first + i);
    });
  }

  nn::ValueId Unit(nn::ValueId x) {
    constexpr double kAgainstZero = 1e-20;
    const nn::ValueId squares = program_.Fold(program_.Multiply(x, x), 1);
    return program_.Multiply(x, program_.InverseRoot(program_.Rescale(squares, 1, {kAgainstZero})));
  }

  // The true items, or the negatives.
  nn::ValueId Items(nn::Dimension dimension) {
    const auto pool = [&](size_t lookup, size_t table) {
      return program_.Pool(program_.RowsOf(table), dimension, [=](const nn::Chunk& chunk) {
        const kernels::Bags all = chunk.lookup(lookup).bags(chunk.rows(table));
        return all.From(dimension == kExamples ? 0 : chunk.count);
      });
    };
    const nn::ValueId own = pool(TwoTowers::kCandidates, TwoTowers::kItems);
    return Unit(program_.Add(own, pool(TwoTowers::kCandidateFeatures, TwoTowers::kFeatures)));
  }

  // For each tile, `width` of the lane's rows on a dimension, starting `stride` after the tile
  // before. The last row stands in for those that are missing.
  nn::ValueId RowsOfTiles(nn::Dimension dimension, size_t width, size_t stride) {
    return program_.Indexes(tiles_, width, [=](const nn::FedLane& lane, nn::IndexMatrix out) {
      const size_t last = lane.rows[dimension].count - 1;
      for (size_t tile = 0; tile < out.rows; ++tile) {
        for (size_t i = 0; i < width; ++i)
          out[tile][i] = lane.On(dimension)(std::min(tile * stride + i, last));
      }
    });
  }

  nn::ValueId WrongLogits(nn::ValueId queries) {
    const nn::Dimension tiles = tiles_;
    const nn::ValueId tiled = program_.Take(queries, RowsOfTiles(kExamples, kTile, kTile));
    const nn::ValueId items = Items(negatives_);
    const nn::ValueId shared = program_.Take(items, RowsOfTiles(negatives_, most_negatives_, 0));
    const nn::ValueId products = program_.TileProducts(tiled, shared, kTile, /*transposed=*/true);
    const nn::ValueId offsets =
        program_.Floats(tiles, most_negatives_, [](const nn::FedLane& lane, Matrix out) {
          std::fill_n(out.data, out.rows * out.cols, kLeftOut);
          for (size_t tile = 0; tile < out.rows; ++tile)
            std::ranges::copy(NegativesOf(lane.chunk).offsets, out[tile]);
        });
    // Each example's row of the products, its tile, and its true item's column.
    const nn::ValueId places =
        program_.Indexes(kExamples, 3, [tiles](const nn::FedLane& lane, nn::IndexMatrix out) {
          for (size_t i = 0; i < out.rows; ++i) {
            out[i][0] = static_cast<int32_t>(lane.rows[tiles].first * kTile + i);
            out[i][1] = lane.On(tiles)(i / kTile);
            out[i][2] = PlaceOfAnswer(lane.chunk, i);
          }
        });
    const nn::ValueId dots = program_.Take(products, program_.Columns(places, 0, 1));
    const nn::ValueId logits =
        program_.Add(dots, program_.Take(offsets, program_.Columns(places, 1, 1)));
    const nn::ValueId is_answer = program_.OneHot(program_.Columns(places, 2, 1), most_negatives_);
    return program_.Add(logits, program_.Rescale(is_answer, kLeftOut));
  }

  const size_t most_negatives_;
  nn::StepProgram& program_;
  const nn::Dimension tiles_;
  const nn::Dimension negatives_;
};

class SampledSoftmax final : public nn::Head {
 public:
  SampledSoftmax(nn::Slice users, float temperature, size_t most_negatives)
      : users_(users), temperature_(temperature), most_negatives_(most_negatives) {}

  bool sees_lane() const override { return true; }

  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    thread_local SoftmaxLane lane;
    lane.Run(chunk, users_, temperature_, losses);
  }

  nn::ValueId Lower(nn::StepProgram& program) const override {
    return LoweredSoftmax(most_negatives_, program).Losses(users_, temperature_);
  }

 private:
  nn::Slice users_;
  float temperature_;
  size_t most_negatives_;
};

}  // namespace

std::shared_ptr<const nn::Head> MakeSampledSoftmax(nn::Slice users, float temperature,
                                                   size_t most_negatives) {
  return std::make_shared<SampledSoftmax>(users, temperature, most_negatives);
}

}  // namespace rowmill::models
