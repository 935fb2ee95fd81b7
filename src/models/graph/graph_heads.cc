#include "models/graph/graph_heads.h"

#include <vector>

#include "kernels/contrast.h"

namespace rowmill::models {
namespace {

class NodeLabelHead final : public nn::Head {
 public:
  NodeLabelHead(nn::Slice outputs, bool multi_label)
      : outputs_(outputs), multi_label_(multi_label) {}

  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    const ConstMatrix outputs = chunk.Value(outputs_);
    const Matrix gradients = chunk.Gradient(outputs_);
    std::vector<float> logit_gradients(outputs.cols);
    for (size_t i = 0; i < chunk.count; ++i) {
      const uint32_t seed = chunk.subgraph().seeds[i];
      losses[i] +=
          nn::LabelLoss(multi_label_, {outputs[seed], outputs.cols},
                        chunk.graph().seed_data.labels.IdsOf(chunk.first + i), logit_gradients);
      for (size_t c = 0; c < outputs.cols; ++c)
        gradients[seed][c] += logit_gradients[c] * chunk.step->scale;
    }
  }

 private:
  nn::Slice outputs_;
  bool multi_label_;
};

class NodeAmountHead final : public nn::Head {
 public:
  explicit NodeAmountHead(nn::Slice output) : output_(output) {}

  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    const nn::Objective squared_error{data::Task::kRegression};
    for (size_t i = 0; i < chunk.count; ++i) {
      const uint32_t seed = chunk.subgraph().seeds[i];
      const table::Key label = chunk.graph().seed_data.labels.IdsOf(chunk.first + i)[0];
      float gradient = 0;
      losses[i] += squared_error({chunk.Value(output_)[seed], 1},
                                 graph::GraphSchema::ScaledAmount(label), {&gradient, 1});
      chunk.Gradient(output_)[seed][0] += gradient * chunk.step->scale;
    }
  }

 private:
  nn::Slice output_;
};

class PairHead : public nn::Head {
 public:
  bool sees_lane() const final { return true; }

  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const final {
    const nn::GraphLane& lane = chunk.lane();
    losses[0] +=
        kernels::Contrast(Side(chunk, /*of_partners=*/false), lane.anchors,
                          Side(chunk, /*of_partners=*/true), lane.pairs.bags(), chunk.step->scale);
  }

 private:
  virtual kernels::PairSide Side(const nn::Chunk& chunk, bool of_partners) const = 0;
};

class NodePairHead final : public PairHead {
 public:
  explicit NodePairHead(nn::Slice outputs) : outputs_(outputs) {}

 private:
  kernels::PairSide Side(const nn::Chunk& chunk, bool of_partners) const override {
    const uint32_t* seeds =
        chunk.subgraph().seeds.data() + (of_partners ? chunk.lane().anchors : 0);
    return {.values = chunk.Value(outputs_),
            .gradients = chunk.Gradient(outputs_),
            .rows = seeds,
            .slots = seeds};
  }

  nn::Slice outputs_;
};

class RowPairHead final : public PairHead {
 public:
  RowPairHead(size_t anchors, size_t first, size_t width, size_t partners)
      : anchors_(anchors), first_(first), width_(width), partners_(partners) {}

 private:
  kernels::PairSide Side(const nn::Chunk& chunk, bool of_partners) const override {
    const size_t table = of_partners ? partners_ : anchors_;
    const size_t first = of_partners ? 0 : first_;
    // Where both sides use one table, the partners follow the anchors.
    const size_t first_use = of_partners && partners_ == anchors_ ? chunk.lane().anchors : 0;
    return {.values = chunk.weights[table].view().Cols(first, width_),
            .gradients = chunk.table_gradients[table].Cols(first, width_),
            .rows = chunk.rows(table) + first_use,
            .slots = chunk.slots(table) + first_use};
  }

  size_t anchors_;
  size_t first_;
  size_t width_;
  size_t partners_;
};

}  // namespace

std::shared_ptr<const nn::Head> MakeNodeLabelHead(nn::Slice outputs, bool multi_label) {
  return std::make_shared<NodeLabelHead>(outputs, multi_label);
}

std::shared_ptr<const nn::Head> MakeNodeAmountHead(nn::Slice output) {
  return std::make_shared<NodeAmountHead>(output);
}

std::shared_ptr<const nn::Head> MakeNodePairHead(nn::Slice outputs) {
  return std::make_shared<NodePairHead>(outputs);
}

std::shared_ptr<const nn::Head> MakeRowPairHead(size_t anchors, size_t first, size_t width,
                                                size_t partners) {
  return std::make_shared<RowPairHead>(anchors, first, width, partners);
}

}  // namespace rowmill::models
