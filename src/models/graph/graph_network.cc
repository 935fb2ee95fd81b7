#include "models/graph/graph_network.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iterator>
#include <numeric>

#include "kernels/contrast.h"
#include "kernels/elementwise.h"
#include "models/graph/triple_loss.h"
#include "nn/loss.h"

namespace rowmill {
namespace {

using Family = GraphModel::Family;

// The lanes' gradients lie one below the other. Leaves their sum in the first one's place.
void SumStacked(LaneRange lanes, size_t rows, Matrix stack) {
  if (lanes.size() <= 1) return;
  SumStacked(lanes.left(), rows, stack);
  SumStacked(lanes.right(), rows, stack);
  kernels::Add(stack.Rows(lanes.right().begin * rows, rows), stack.Rows(lanes.begin * rows, rows));
}

// For a matrix without gaps.
bool IsFinite(ConstMatrix values) {
  return kernels::AllFinite({values.data, values.rows * values.cols});
}

// Some columns of a table, for the lane's uses from `first_use` on.
kernels::PairSide SideOf(const LaneContext& context, size_t table, size_t first_use,
                         size_t first_col, size_t cols) {
  return {context.weights[table].view().Cols(first_col, cols),
          context.gradients[table].Cols(first_col, cols), context.rows(table) + first_use,
          context.slots(table) + first_use};
}

}  // namespace

double LabelLoss(bool multi_label, std::span<const float> logits, std::span<const Key> labels,
                 std::span<float> logit_gradients) {
  if (!multi_label)
    return Objective{Task::kMulticlass}(logits, static_cast<float>(labels[0]), logit_gradients);
  double sum = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    const Loss loss = LogisticLoss(logits[i], std::ranges::binary_search(labels, i) ? 1 : 0);
    logit_gradients[i] = static_cast<float>(loss.slope);
    sum += loss.value;
  }
  return sum;
}

GraphNetwork::GraphNetwork(const GraphModel& model, ThreadPool& pool, kernels::Precision precision)
    : model_(model), pool_(pool), precision_(precision), packed_(model.tables.size()) {}

void GraphNetwork::Pack(std::span<const MatrixBuffer> weights, bool for_backward) {
  for (const GraphModel::Layer& layer : model_.layers) {
    packed_[layer.table].Pack(weights[layer.table].view(), precision_, for_backward);
    if (model_.convolution == GraphModel::Convolution::kPool)
      packed_[layer.second_table].Pack(weights[layer.second_table].view(), precision_,
                                       for_backward);
  }
}

void GraphNetwork::WithEncoder(FunctionRef<void(NodeEncoder&)> use) {
  std::unique_lock lock(mutex_);
  if (idle_encoders_.empty()) idle_encoders_.push_back(std::make_unique<NodeEncoder>(model_));
  std::unique_ptr<NodeEncoder> encoder = std::move(idle_encoders_.back());
  idle_encoders_.pop_back();
  lock.unlock();
  use(*encoder);
  lock.lock();
  idle_encoders_.push_back(std::move(encoder));
}

double GraphNetwork::Train(const GraphBatch& batch, std::span<const MatrixBuffer> weights,
                           float scale, std::vector<MatrixBuffer>& gradients) {
  Pack(weights, true);
  const size_t lanes = batch.lanes.size();
  const std::vector<TableSpec>& tables = model_.tables;
  gradients.resize(tables.size());
  for (size_t t = 0; t < tables.size(); ++t) {
    gradients[t].Resize(tables[t].is_dense() ? tables[t].dense_rows * std::max<size_t>(lanes, 1)
                                             : batch.uses[t].slot_count(),
                        tables[t].width);
    if (lanes == 0) kernels::Zero(gradients[t].view());
  }

  std::vector<double> losses(lanes);
  std::atomic<bool> finite = true;
  pool_.ForEach(lanes, [&](size_t lane) {
    std::vector<Matrix> own;
    std::vector<Matrix> sparse_rows;
    for (size_t t = 0; t < tables.size(); ++t) {
      const size_t rows = tables[t].dense_rows;
      own.push_back(rows == 0 ? gradients[t].view() : gradients[t].view().Rows(lane * rows, rows));
      if (rows == 0)
        std::ranges::copy(batch.uses[t].RowsOf(lane, own.back()), std::back_inserter(sparse_rows));
      if (rows != 0 && batch.lanes[lane].examples == 0) kernels::Zero(own.back());
    }
    std::ranges::for_each(sparse_rows, kernels::Zero);
    if (batch.lanes[lane].examples != 0)
      losses[lane] = TrainLane({batch, lane, weights, packed_, own}, scale);
    // While they are still in this core's cache.
    if (!std::ranges::all_of(sparse_rows, IsFinite)) finite = false;
  });

  pool_.ForEach(tables.size(), [&](size_t t) {
    const Matrix all = gradients[t].view();
    gradients[t].KeepRows(weights[t].view().rows);
    if (tables[t].is_dense())
      SumStacked({0, static_cast<uint32_t>(lanes)}, tables[t].dense_rows, all);
    if (!(tables[t].is_dense() ? IsFinite(gradients[t].view()) : batch.uses[t].Merge(all)))
      finite = false;
  });
  const double loss = std::accumulate(losses.begin(), losses.end(), 0.0);
  return finite && std::isfinite(loss) ? loss : std::nan("");
}

double GraphNetwork::TrainLane(const LaneContext& context, float scale) {
  const GraphLane& lane = context.lane();
  const size_t width = model_.id_width;
  const auto contrast = [&](size_t first_col, size_t cols, const kernels::PairSide& partners) {
    return kernels::Contrast(SideOf(context, model_.nodes_table, 0, first_col, cols), lane.anchors,
                             partners, lane.pairs.bags(), scale);
  };
  double loss = 0;
  switch (model_.family) {
    case Family::kNetwork:
      WithEncoder([&](NodeEncoder& encoder) { loss = TrainNetwork(encoder, context, scale); });
      return loss;
    case Family::kTriples:
      return TripleLoss(model_, context, scale);
    case Family::kWalks:
      return contrast(0, width, SideOf(context, model_.contexts_table, 0, 0, width));
    case Family::kLine:
      const size_t half = width / 2;
      loss = contrast(0, half, SideOf(context, model_.nodes_table, lane.anchors, 0, half));
      loss +=
          contrast(half, width - half, SideOf(context, model_.contexts_table, 0, 0, width - half));
  }
  return loss;
}

double GraphNetwork::TrainNetwork(NodeEncoder& encoder, const LaneContext& context,
                                  float scale) const {
  const GraphLane& lane = context.lane();
  const uint32_t* seeds = context.batch.subgraphs[context.index].seeds.data();
  const ConstMatrix outputs = encoder.Forward(context);
  const Matrix gradient = encoder.OutputGradient();
  double loss = 0;
  if (model_.is_supervised()) {
    std::vector<float> logit_gradients(outputs.cols);
    for (size_t i = 0; i < lane.examples; ++i) {
      loss += LabelLoss(model_.multi_label, {outputs[seeds[i]], outputs.cols},
                        context.batch.seed_data.labels.IdsOf(lane.first_seed + i), logit_gradients);
      for (size_t c = 0; c < logit_gradients.size(); ++c)
        gradient[seeds[i]][c] += logit_gradients[c] * scale;
    }
  } else {
    const uint32_t* partners = seeds + lane.anchors;
    loss = kernels::Contrast({outputs, gradient, seeds, seeds}, lane.anchors,
                             {outputs, gradient, partners, partners}, lane.pairs.bags(), scale);
  }
  encoder.Backward(context);
  return loss;
}

void GraphNetwork::Encode(const GraphBatch& batch, std::span<const MatrixBuffer> weights,
                          Matrix out) {
  Pack(weights, false);
  pool_.ForEach(batch.lanes.size(), [&](size_t i) {
    const GraphLane& lane = batch.lanes[i];
    if (lane.examples == 0) return;
    WithEncoder([&](NodeEncoder& encoder) {
      kernels::Pool(encoder.Forward({batch, i, weights, packed_, {}}),
                    {batch.subgraphs[i].seeds.data()}, out.Rows(lane.first_seed, lane.examples));
    });
  });
}

}  // namespace rowmill
