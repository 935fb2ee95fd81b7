#include "models/graph/graph_heads.h"

#include <algorithm>
#include <vector>

#include "kernels/contrast.h"

namespace rowmill::models {
namespace {

using nn::StepProgram;
using nn::ValueId;

// The network's outputs for a run of each lane's seeds, which starts with the partners or else with
// the first.
ValueId OutputsOfSeeds(nn::Slice outputs, nn::Dimension seeds, bool of_partners,
                       StepProgram& program) {
  return program.Gather(StepProgram::RowsOf(program.Value(outputs), program.DimensionOf(outputs)),
                        seeds, [of_partners](const nn::Chunk& chunk) {
                          return chunk.subgraph().seeds.data() +
                                 (of_partners ? chunk.lane().anchors : 0);
                        });
}

std::span<const table::Key> LabelsOf(const nn::Chunk& chunk, size_t example) {
  return chunk.graph().seed_data.labels.IdsOf(chunk.first + example);
}

float AmountOf(const nn::Chunk& chunk, size_t example) {
  return graph::GraphSchema::ScaledAmount(LabelsOf(chunk, example)[0]);
}

constexpr nn::Objective kSquaredError{.task = data::Task::kRegression};

class NodeLabelHead final : public nn::Head {
 public:
  NodeLabelHead(nn::Slice outputs, const GraphModel& model)
      : outputs_(outputs), has_amounts_(model.is_regression()), multi_label_(model.multi_label) {}

  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    const ConstMatrix outputs = chunk.Value(outputs_);
    const Matrix gradients = chunk.Gradient(outputs_);
    std::vector<float> logit_gradients(outputs.cols);
    for (size_t i = 0; i < chunk.count; ++i) {
      const uint32_t seed = chunk.subgraph().seeds[i];
      const std::span logits(outputs[seed], outputs.cols);
      losses[i] += has_amounts_
                       ? kSquaredError(logits, AmountOf(chunk, i), logit_gradients)
                       : nn::LabelLoss(multi_label_, logits, LabelsOf(chunk, i), logit_gradients);
      for (size_t c = 0; c < outputs.cols; ++c)
        gradients[seed][c] += logit_gradients[c] * chunk.step->scale;
    }
  }

  ValueId Lower(StepProgram& program) const override {
    const ValueId logits =
        OutputsOfSeeds(outputs_, StepProgram::kExamples, /*of_partners=*/false, program);
    if (has_amounts_) return nn::LowerLoss(kSquaredError, logits, AmountOf, program);
    if (!multi_label_) {
      const auto label_of = [](const nn::Chunk& chunk, size_t i) {
        return static_cast<float>(LabelsOf(chunk, i)[0]);
      };
      return nn::LowerLoss({data::Task::kMulticlass}, logits, label_of, program);
    }
    // -1 for a class that the node has, 1 for the others, and 0 for padding.
    const ValueId signs = program.Floats(StepProgram::kExamples, outputs_.width,
                                         [](const nn::FedLane& lane, Matrix out) {
                                           std::fill_n(out.data, out.rows * out.cols, 1.0F);
                                           for (size_t i = 0; i < out.rows; ++i) {
                                             for (const table::Key label : LabelsOf(lane.chunk, i))
                                               out[i][label] = -1;
                                           }
                                         });
    return program.Multiply(program.Softplus(program.Multiply(logits, signs)),
                            program.Multiply(signs, signs));
  }

 private:
  nn::Slice outputs_;
  bool has_amounts_;
  bool multi_label_;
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

  // |w| softplus(-x) is |w| softplus(x) - w x, for a factor w that is positive.
  ValueId Lower(StepProgram& program) const override {
    const nn::Dimension anchors =
        program.NewDimension([](const nn::Chunk& chunk) { return chunk.lane().anchors; });
    const nn::Dimension partners = program.NewDimension([](const nn::Chunk& chunk) {
      return chunk.subgraph().seeds.size() - chunk.lane().anchors;
    });
    const ValueId of_anchors = OutputsOfSeeds(outputs_, anchors, /*of_partners=*/false, program);
    const ValueId of_partners = OutputsOfSeeds(outputs_, partners, /*of_partners=*/true, program);
    const StepProgram::Lists pairs =
        program.ListsOf(StepProgram::RowsOf(of_partners, partners), anchors,
                        [](const nn::Chunk& chunk) { return chunk.lane().pairs.bags(); });
    const ValueId own = program.Take(of_anchors, pairs.owners);
    const ValueId dots =
        program.Fold(program.Multiply(own, program.Take(of_partners, pairs.places)), 1);
    const ValueId sizes = program.LeakyRelu(pairs.factors, -1);
    const ValueId if_false = program.Multiply(program.Softplus(dots), sizes);
    return program.Subtract(if_false, program.Multiply(dots, program.LeakyRelu(pairs.factors, 0)));
  }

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

std::shared_ptr<const nn::Head> MakeNodeLabelHead(nn::Slice outputs, const GraphModel& model) {
  return std::make_shared<NodeLabelHead>(outputs, model);
}

std::shared_ptr<const nn::Head> MakeNodePairHead(nn::Slice outputs) {
  return std::make_shared<NodePairHead>(outputs);
}

std::shared_ptr<const nn::Head> MakeRowPairHead(size_t anchors, size_t first, size_t width,
                                                size_t partners) {
  return std::make_shared<RowPairHead>(anchors, first, width, partners);
}

}  // namespace rowmill::models
