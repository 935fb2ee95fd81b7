// The layers that attend over a user's history, with a candidate as the query.

#include <vector>

#include "base/math.h"
#include "data/schema/schema.h"
#include "nn/layer_kinds.h"
#include "nn/pooling.h"

namespace rowmill::nn {
namespace {

// See kMatchExtras.
void FindExtras(const Chunk& chunk, const LayerSpec& match, Matrix out) {
  const uint32_t* const query_ids = chunk.BagsOf(static_cast<size_t>(match.constant[0])).positions;
  const kernels::Bags bags = chunk.BagsOf(match.axis.index);
  for (size_t i = 0, row = 0; i < chunk.count; ++i) {
    for (size_t at = bags.offsets[i]; at < bags.offsets[i + 1]; ++at, ++row) {
      const std::array recency = RecencyOf(bags.offsets[i + 1] - 1 - at);
      const float is_same = bags.positions[at] == query_ids[i] ? 1 : 0;
      float* extra = std::ranges::copy(recency, out[row]).out;
      *extra++ = is_same;
      for (const float each : recency) *extra++ = is_same * each;
    }
  }
}

// Compares each item of a list with the id in the field `constant[0]`, which has the same table.
// Its inputs are the items' vectors and that id's.
class Match final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const ConstMatrix queries = chunk.Value(spec_.inputs[1]);
    const ConstMatrix items = chunk.Value(spec_.inputs[0]);
    const Matrix out = chunk.Value(output_);
    const uint32_t* const offsets = chunk.BagsOf(spec_.axis.index).offsets;
    for (size_t i = 0; i < chunk.count; ++i) {
      for (size_t row = offsets[i] - offsets[0]; row < offsets[i + 1] - offsets[0]; ++row) {
        for (size_t c = 0; c < items.cols; ++c)
          out[row][c] = kMatchGain * queries[i][c] * items[row][c];
      }
    }
    FindExtras(chunk, spec_, out.Cols(items.cols, kMatchExtras));
  }

  void Backward(const Chunk& chunk) override {
    const ConstMatrix queries = chunk.Value(spec_.inputs[1]);
    const Matrix query_gradients = chunk.Gradient(spec_.inputs[1]);
    const ConstMatrix items = chunk.Value(spec_.inputs[0]);
    const Matrix item_gradients = chunk.Gradient(spec_.inputs[0]);
    const ConstMatrix gradient = chunk.Gradient(output_);
    const uint32_t* const offsets = chunk.BagsOf(spec_.axis.index).offsets;
    for (size_t i = 0; i < chunk.count; ++i) {
      for (size_t row = offsets[i] - offsets[0]; row < offsets[i + 1] - offsets[0]; ++row) {
        for (size_t c = 0; c < items.cols; ++c) {
          item_gradients[row][c] += kMatchGain * gradient[row][c] * queries[i][c];
          query_gradients[i][c] += kMatchGain * gradient[row][c] * items[row][c];
        }
      }
    }
  }
};

// The mean of each example's sequence, weighted by the softmax of a score for each item. Beside
// the items stands a vector of zeros whose score is 0, so that attention can go to none of them.
class Attend final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    for (size_t i = 0; i < chunk.count; ++i) {
      const Chunk example = chunk.Example(i);
      WeighRows(example.Value(spec_.inputs[0]), SharesOf(example).data(), out[i]);
    }
  }

  void Backward(const Chunk& chunk) override {
    thread_local std::vector<float> score_gradients;
    const ConstMatrix out = chunk.Value(output_);
    const ConstMatrix gradient = chunk.Gradient(output_);
    for (size_t i = 0; i < chunk.count; ++i) {
      const Chunk example = chunk.Example(i);
      const Matrix back = example.Gradient(spec_.inputs[1]);
      score_gradients.assign(back.rows, 0);
      WeighRowsBackward(example.Value(spec_.inputs[0]), SharesOf(example).data(), out[i],
                        gradient[i], example.Gradient(spec_.inputs[0]), score_gradients.data());
      for (size_t row = 0; row < back.rows; ++row) back[row][0] += score_gradients[row];
    }
  }

 private:
  // They hold until this thread's next call.
  std::span<const float> SharesOf(const Chunk& example) const {
    thread_local std::vector<float> logits;
    thread_local std::vector<float> shares;
    const ConstMatrix scores = example.Value(spec_.inputs[1]);
    logits.assign(scores.rows + 1, 0);
    for (size_t row = 0; row < scores.rows; ++row) logits[row] = scores[row][0];
    shares.resize(logits.size());
    Softmax(logits, shares);
    return shares;
  }
};

ValueId LowerMatch(const Architecture& /*model*/, const LayerSpec& layer,
                   const std::vector<ValueId>& inputs, Program& program) {
  const ValueId queries = program.Reshape(
      program.Concat(std::vector(data::kMostHistoryItems, inputs[1])), layer.inputs[1].width);
  return program.Concat({program.Rescale(program.Multiply(inputs[0], queries), kMatchGain),
                         program.SequenceInput("extras", layer.axis.index, kMatchExtras)});
}

ValueId LowerAttend(const Architecture& model, const LayerSpec& layer,
                    const std::vector<ValueId>& inputs, Program& program) {
  constexpr double kPenaltyForPadding = 1e4;
  const size_t field = model.layers[layer.inputs[0].layer].axis.index;
  const ValueId penalties = program.Rescale(program.SequenceInput("is_item", field, 1),
                                            kPenaltyForPadding, {-kPenaltyForPadding});
  const ValueId scores =
      program.Reshape(program.Add(inputs[1], penalties), data::kMostHistoryItems);
  const ValueId zero = program.Rescale(program.Columns(scores, 0, 1), 0);
  const ValueId shares =
      program.Columns(program.Softmax(program.Concat({scores, zero})), 0, data::kMostHistoryItems);
  return program.SumSequence(program.Multiply(inputs[0], program.Reshape(shares, 1)));
}

// In training, sequences are not padded to one length.
ValueId LowerMatchInStep(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                         StepProgram& program) {
  const ValueId queries = program.Take(inputs[1], program.ExampleOfItems(layer.axis));
  const ValueId extras = program.Floats(
      program.DimensionOf(layer.axis), kMatchExtras,
      [&layer](const FedLane& lane, Matrix out) { FindExtras(lane.chunk, layer, out); });
  return program.Concat(
      {program.Rescale(program.Multiply(inputs[0], queries), kMatchGain), extras});
}

ValueId LowerAttendInStep(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                          StepProgram& program) {
  const ValueId owners = program.ExampleOfItems(program.model().layers[layer.inputs[0].layer].axis);
  const ValueId shares =
      program.SoftmaxOfBags(inputs[1], owners, StepProgram::kExamples, /*has_zero=*/true);
  return program.SumBags(program.Multiply(inputs[0], shares), owners, StepProgram::kExamples);
}

bool IsOn(const Architecture& model, Slice input, Axis axis) {
  return model.layers[input.layer].axis == axis;
}

}  // namespace

std::array<float, kRecencies> RecencyOf(size_t later_items) {
  const auto age = static_cast<double>(later_items);
  return {static_cast<float>(1 / (1 + age)), static_cast<float>(1 - Log(1 + age) / 4)};
}

const LayerKind kMatchLayer{
    .name = "match",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          if (layer.axis.kind != Axis::kItems || layer.inputs.size() != 2 ||
              layer.constant.size() != 1 ||
              !(layer.constant[0] >= 0 &&
                layer.constant[0] < static_cast<double>(model.fields.size()))) {
            return false;
          }
          return model.fields[static_cast<size_t>(layer.constant[0])].reduction ==
                     FieldSpec::Reduction::kOne &&
                 IsOn(model, layer.inputs[0], layer.axis) && IsOn(model, layer.inputs[1], {}) &&
                 layer.inputs[0].width == layer.inputs[1].width &&
                 layer.width == layer.inputs[0].width + kMatchExtras;
        },
    .make = MakeLayer<Match>,
    .lower = LowerMatch,
    .lower_step = LowerMatchInStep,
    .takes_items = true,
    .joins_axes = true};

const LayerKind kAttendLayer{.name = "attend",
                             .fits =
                                 [](const Architecture& model, const LayerSpec& layer) {
                                   if (layer.inputs.size() != 2) return false;
                                   const Axis items = model.layers[layer.inputs[0].layer].axis;
                                   return items.kind == Axis::kItems &&
                                          IsOn(model, layer.inputs[1], items) &&
                                          layer.inputs[0].width == layer.width &&
                                          layer.inputs[1].width == 1;
                                 },
                             .make = MakeLayer<Attend>,
                             .lower = LowerAttend,
                             .lower_step = LowerAttendInStep,
                             .joins_axes = true};

}  // namespace rowmill::nn
