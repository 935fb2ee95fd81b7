#include "nn/lowering/step_feed.h"

#include "nn/counts.h"

namespace rowmill::nn {

StepFeed::StepFeed(const StepProgram& program, const data::Batch& batch, const TrainingStep& step,
                   std::span<const Buffer<uint32_t>> places)
    : program_(program), sizes_(program.dimensions().size()) {
  const Architecture& model = program.model();
  for (size_t index = 0; index + 1 < batch.lane_starts.size(); ++index) {
    const size_t first = batch.lane_starts[index];
    if (first == batch.lane_starts[index + 1]) continue;
    FedLane& lane = lanes_.emplace_back(FedLane{
        .chunk = {.model = model,
                  .batch = batch,
                  .first = first,
                  .count = batch.lane_starts[index + 1] - first,
                  .step = &step,
                  .sampled =
                      model.is_for_clicks() ? nullptr : &static_cast<const SampledBatch&>(batch),
                  .lane_index = index},
        .rows = std::vector<RowRange>(sizes_.size()),
        .places = places});
    for (Dimension each = 0; each < sizes_.size(); ++each) {
      lane.rows[each] = {sizes_[each], program.dimensions()[each](lane.chunk)};
      sizes_[each] += lane.rows[each].count;
    }
  }
}

void StepFeed::Fill(std::span<void* const> out, ThreadPool& pool) const {
  FillSome(/*reads_counts=*/false, out, pool);
}

void StepFeed::FillFromCounts(ConstMatrix counts, std::span<void* const> out, ThreadPool& pool) {
  FindCountFeatures(program_.model(), counts, pool, count_features_);
  for (FedLane& lane : lanes_) lane.chunk.count_features = count_features_.view();
  FillSome(/*reads_counts=*/true, out, pool);
}

void StepFeed::FillSome(bool reads_counts, std::span<void* const> out, ThreadPool& pool) const {
  const std::vector<Feed>& feeds = program_.feeds();
  pool.ForEach("feed lane", lanes_.size(), [&](size_t lane) {
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (feeds[i].reads_counts == reads_counts) feeds[i].fill(lanes_[lane], out[i]);
    }
  });
}

}  // namespace rowmill::nn
