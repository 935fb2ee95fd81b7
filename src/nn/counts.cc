#include "nn/counts.h"

#include <cmath>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"
#include "table/lane_sum.h"

namespace rowmill::nn {
namespace {

// What the examples add to the keys of one set.
class SetIncrements final : public table::LaneGradients {
 public:
  SetIncrements(ConstMatrix increments, const data::CountedIds& ids,
                std::span<const uint32_t> lane_starts)
      : increments_(increments), positions_(ids.positions), lane_starts_(lane_starts) {}

  void AddLane(uint32_t lane, Matrix sums) const override {
    const uint32_t first = lane_starts_[lane];
    kernels::Scatter(increments_.Rows(first, lane_starts_[lane + 1] - first),
                     {positions_.data() + first}, sums);
  }

  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    visit(positions_.first(lane_starts_[lanes.end]).subspan(lane_starts_[lanes.begin]));
  }

 private:
  ConstMatrix increments_;
  std::span<const uint32_t> positions_;
  std::span<const uint32_t> lane_starts_;
};

// A row for each example: its weight and its weighted label, for each output. A negative stands for
// those too that were sampled away, so that runs with different rates can share their counts.
MatrixBuffer IncrementsOf(const Architecture& model, const data::Batch& batch) {
  MatrixBuffer increments;
  increments.Resize(batch.examples, 2 * model.outputs());
  kernels::Zero(increments.view());
  for (size_t output = 0; output < model.outputs(); ++output) {
    const size_t column = model.objectives.size() == 1 ? 0 : output;
    const Objective& objective = model.objectives[column];
    const auto of_negative = static_cast<float>(Exp(objective.offset));
    for (size_t i = 0; i < batch.examples; ++i) {
      float label = batch.labels.view()[i][column];
      if (std::isnan(label)) continue;
      if (objective.task == data::Task::kMulticlass)
        label = label == static_cast<float>(output) ? 1 : 0;
      const float weight = batch.WeightOf(i) * (label == 0 ? of_negative : 1);
      increments.view()[i][2 * output] = weight;
      increments.view()[i][2 * output + 1] = weight * label;
    }
  }
  return increments;
}

}  // namespace

void FindCountFeatures(const Architecture& model, ConstMatrix rows, ThreadPool& pool,
                       MatrixBuffer& features) {
  constexpr size_t kRowsForAThread = 8192;
  features.Resize(rows.rows, kernels::CountFeaturesFor(model.count_priors.size()));
  pool.ForEachRange("count features", rows.rows, kRowsForAThread, [&](size_t first, size_t count) {
    kernels::CountFeatures(rows.Rows(first, count), model.count_priors,
                           features.view().Rows(first, count));
  });
}

void GatherNumbers(const data::Batch& batch, ConstMatrix features, size_t first, Matrix out) {
  const ConstMatrix numeric = batch.dense_features.view().Rows(first, out.rows);
  kernels::Copy(numeric, out.Cols(0, numeric.cols));
  for (size_t at = numeric.cols; const data::CountedIds& ids : batch.counted) {
    kernels::Pool(features.Rows(ids.first_key, ids.keys), {ids.positions.data() + first},
                  out.Cols(at, features.cols));
    at += features.cols;
  }
}

void SumCounts(const Architecture& model, const data::Batch& batch, ThreadPool& pool, Matrix out) {
  const MatrixBuffer increments = IncrementsOf(model, batch);
  pool.ForEach("sum counts", batch.counted.size(), [&](size_t set) {
    const data::CountedIds& ids = batch.counted[set];
    table::SumLanes(SetIncrements(increments.view(), ids, batch.lane_starts),
                    static_cast<uint32_t>(batch.lane_starts.size() - 1),
                    out.Rows(ids.first_key, ids.keys));
  });
}

}  // namespace rowmill::nn
