// The layers that start a recommender's tower.

#include <algorithm>
#include <vector>

#include "kernels/sparse/rows.h"
#include "nn/dense_math.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

kernels::Bags BagsIn(const Chunk& chunk, const LayerSpec& lookup, const uint32_t* uses) {
  const kernels::Bags bags = chunk.lookup(static_cast<size_t>(lookup.constant[0])).bags(uses);
  return lookup.axis.kind == Axis::kItems ? kernels::Bags{bags.positions} : bags;
}

// The rows of the lane's lookup `constant[0]`: pooled for each example, or else as a sequence.
class LookupLayer final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    kernels::Pool(chunk.weights[table_].view(), BagsIn(chunk, spec_, chunk.rows(table_)),
                  chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    kernels::Scatter(chunk.Gradient(output_), BagsIn(chunk, spec_, chunk.slots(table_)),
                     chunk.table_gradients[table_]);
  }
};

// Scores each item of a sequence of at most `constant[0]` for attention, with the last as the
// query: ages[items after it] + item . (likeness * last + appeal). The parameters are a column of
// those three.
class Recency final : public Layer {
 public:
  explicit Recency(const LayerSetup& setup)
      : Layer(setup),
        ages_(static_cast<size_t>(spec_.constant[0])),
        width_(spec_.inputs[0].width) {}

  void Forward(const Chunk& chunk) override {
    const float* parameters = chunk.weights[table_].view().data;
    std::vector<float> query(width_);
    ForEachSequence(chunk, [&](const Chunk& example, ConstMatrix items) {
      const Matrix scores = example.Value(output_);
      MakeQuery(parameters, items, query);
      for (size_t k = 0; k < items.rows; ++k)
        scores[k][0] = parameters[items.rows - 1 - k] + Dot(items[k], query.data(), width_);
    });
  }

  void Backward(const Chunk& chunk) override {
    const float* parameters = chunk.weights[table_].view().data;
    const float* likeness = parameters + ages_;
    std::vector<float> query(width_);
    std::vector<float> query_back(width_);
    ForEachSequence(chunk, [&](const Chunk& example, ConstMatrix items) {
      const ConstMatrix gradients = example.Gradient(output_);
      const Matrix back = example.Gradient(spec_.inputs[0]);
      MakeQuery(parameters, items, query);
      QueryGradient(items, gradients, query_back);
      for (size_t k = 0; k < items.rows; ++k)
        AddScaled(gradients[k][0], query.data(), width_, back[k]);
      for (size_t c = 0; c < width_; ++c) back[items.rows - 1][c] += likeness[c] * query_back[c];
    });
  }

  void AddLaneGradient(const Chunk& lane, Matrix sums) const override {
    float* likeness = sums.data + ages_;
    float* appeal = likeness + width_;
    std::vector<float> query_back(width_);
    ForEachSequence(lane, [&](const Chunk& example, ConstMatrix items) {
      const ConstMatrix gradients = example.Gradient(output_);
      for (size_t k = 0; k < items.rows; ++k) sums.data[items.rows - 1 - k] += gradients[k][0];
      QueryGradient(items, gradients, query_back);
      for (size_t c = 0; c < width_; ++c) likeness[c] += items[items.rows - 1][c] * query_back[c];
      AddScaled(1, query_back.data(), width_, appeal);
    });
  }

 private:
  template <class Visit>
  void ForEachSequence(const Chunk& chunk, const Visit& visit) const {
    for (size_t i = 0; i < chunk.count; ++i) {
      const Chunk example = chunk.Example(i);
      if (const ConstMatrix items = example.Value(spec_.inputs[0]); items.rows != 0)
        visit(example, items);
    }
  }

  void MakeQuery(const float* parameters, ConstMatrix items, std::vector<float>& query) const {
    const float* likeness = parameters + ages_;
    const float* appeal = likeness + width_;
    for (size_t c = 0; c < width_; ++c)
      query[c] = likeness[c] * items[items.rows - 1][c] + appeal[c];
  }

  void QueryGradient(ConstMatrix items, ConstMatrix gradients, std::vector<float>& out) const {
    std::ranges::fill(out, 0);
    for (size_t k = 0; k < items.rows; ++k)
      AddScaled(gradients[k][0], items[k], width_, out.data());
  }

  const size_t ages_;
  const size_t width_;
};

ValueId LowerLookup(const LayerSpec& layer, const std::vector<ValueId>& /*inputs*/,
                    StepProgram& program) {
  const auto bags = [&layer](const Chunk& chunk) {
    return BagsIn(chunk, layer, chunk.rows(layer.table_index));
  };
  const StepProgram::Source rows = program.RowsOf(layer.table_index);
  if (layer.axis.kind == Axis::kExamples) return program.Pool(rows, StepProgram::kExamples, bags);
  return program.Gather(rows, program.DimensionOf(layer.axis),
                        [bags](const Chunk& chunk) { return bags(chunk).positions; });
}

ValueId LowerRecency(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                     StepProgram& program) {
  const Dimension items = program.DimensionOf(layer.axis);
  // Gives each item find(its sequence's last item, how many follow it).
  const auto for_each_item = [&](auto find) {
    return program.Indexes(items, 1, [&layer, items, find](const FedLane& lane, IndexMatrix out) {
      for (size_t i = 0, row = 0; i < lane.chunk.count; ++i) {
        const size_t end = row + lane.chunk.Example(i).RowsOn(layer.axis).count;
        for (; row < end; ++row)
          out[row][0] = find(lane.On(items)(end - 1), static_cast<int32_t>(end - 1 - row));
      }
    });
  };
  const ValueId last_items = for_each_item([](int32_t last, int32_t /*age*/) { return last; });
  const ValueId ages = for_each_item([](int32_t /*last*/, int32_t age) { return age; });

  const size_t width = layer.inputs[0].width;
  const ValueId by_age = program.Parameters(static_cast<size_t>(layer.constant[0]), 1);
  const ValueId likeness = program.Reshape(program.Parameters(width, 1), width);
  const ValueId appeal = program.Reshape(program.Parameters(width, 1), width);
  const ValueId queries =
      program.Add(program.Multiply(program.Take(inputs[0], last_items), likeness), appeal);
  const ValueId dots = program.Fold(program.Multiply(inputs[0], queries), 1);
  return program.Add(dots, program.Take(by_age, ages));
}

}  // namespace

const LayerKind kLookupLayer{
    .name = "lookup", .make = MakeLayer<LookupLayer>, .lower_step = LowerLookup};
const LayerKind kRecencyLayer{
    .name = "recency",
    .make = MakeLayer<Recency>,
    .lower_step = LowerRecency,
    .parameters = [](const LayerSpec& layer) {
      return ParameterShape{.rows =
                                static_cast<size_t>(layer.constant[0]) + 2 * layer.inputs[0].width};
    }};

}  // namespace rowmill::nn
