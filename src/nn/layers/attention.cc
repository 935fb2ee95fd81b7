// The attention of GAT. The layer's constant is its number of heads. Each head has its own columns
// of the input, of the output and of the two rows of parameters: the first row scores the node that
// receives, and the second the one that sends.

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "nn/dense_math.h"
#include "nn/layer_kinds.h"
#include "nn/layers/message_layers.h"

namespace rowmill::nn {
namespace {

constexpr float kLeak = 0.2F;

class Attention final : public Layer {
 public:
  explicit Attention(const LayerSetup& setup)
      : Layer(setup),
        heads_(static_cast<size_t>(spec_.constant[0])),
        width_(spec_.width / heads_) {}

  void Forward(const Chunk& chunk) override {
    const WeightedLists& messages = chunk.lane().messages;
    const size_t receivers = chunk.RowsOn(spec_.axis).count;
    chunk.activations[output_.layer].kept_buffer.Resize(2 * heads_, messages.offsets[receivers]);
    std::vector<float> sender_scores(chunk.Value(spec_.inputs[0]).rows);
    for (size_t index = 0; index < heads_; ++index) {
      const OneHead head = HeadOf(chunk, index);
      for (size_t node = 0; node < sender_scores.size(); ++node)
        sender_scores[node] = Dot(head.sent[node], head.vectors[1], width_);
      for (size_t node = 0; node < receivers; ++node) Attend(messages, node, sender_scores, head);
      kernels::Pool(head.sent, head.messages, chunk.Value(output_.Sub(head.first, width_)));
    }
    if (spec_.relu) Relu(chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    if (spec_.relu) kernels::ReluBackward(chunk.Value(output_), chunk.Gradient(output_));
    for (size_t index = 0; index < heads_; ++index) Backward(chunk, HeadOf(chunk, index));
  }

 private:
  struct OneHead {
    size_t first;  // Of its columns.
    ConstMatrix sent;
    ConstMatrix vectors;
    // For each edge: its share of its receiver's attention, and the leaky ReLU's slope at its
    // score.
    float* shares;
    float* slopes;
    kernels::Bags messages;  // With the shares as factors.
  };

  OneHead HeadOf(const Chunk& chunk, size_t index) const {
    const size_t first = index * width_;
    const Matrix kept = chunk.activations[output_.layer].kept_buffer.view();
    kernels::Bags messages = chunk.lane().messages.bags();
    messages.factors = kept[2 * index];
    return {.first = first,
            .sent = chunk.Value(spec_.inputs[0].Sub(first, width_)),
            .vectors = chunk.weights[table_].view().Cols(first, width_),
            .shares = kept[2 * index],
            .slopes = kept[2 * index + 1],
            .messages = messages};
  }

  // A softmax of the leaky scores, times the messages' own factors.
  void Attend(const WeightedLists& messages, size_t node, const std::vector<float>& sender_scores,
              const OneHead& head) const {
    const float own_score = Dot(head.sent[node], head.vectors[0], width_);
    const size_t begin = messages.offsets[node];
    const size_t end = messages.offsets[node + 1];
    float* shares = head.shares;
    float top = -HUGE_VALF;
    for (size_t i = begin; i < end; ++i) {
      const float score = own_score + sender_scores[messages.positions[i]];
      head.slopes[i] = score > 0 ? 1 : kLeak;
      shares[i] = score * head.slopes[i];
      if (messages.factors[i] > 0) top = std::max(top, shares[i]);
    }
    double sum = 0;
    for (size_t i = begin; i < end; ++i)
      sum += shares[i] = static_cast<float>(messages.factors[i] * Exp(shares[i] - top));
    for (size_t i = begin; i < end; ++i) shares[i] = static_cast<float>(shares[i] / sum);
  }

  void Backward(const Chunk& chunk, const OneHead& head) const {
    const ConstMatrix gradient = chunk.Gradient(output_.Sub(head.first, width_));
    const Matrix back = chunk.Gradient(spec_.inputs[0].Sub(head.first, width_));
    const Matrix vector_gradients = chunk.table_gradients[table_].Cols(head.first, width_);
    const auto through_score = [&](size_t node, size_t side, float score_gradient) {
      for (size_t i = 0; i < width_; ++i) {
        back[node][i] += score_gradient * head.vectors[side][i];
        vector_gradients[side][i] += score_gradient * head.sent[node][i];
      }
    };
    kernels::Scatter(gradient, head.messages, back);

    std::vector<float> sender_gradients(back.rows);
    std::vector<float> share_gradients;
    for (size_t node = 0; node < gradient.rows; ++node) {
      const size_t begin = head.messages.offsets[node];
      const uint32_t* senders = head.messages.positions + begin;
      share_gradients.resize(head.messages.offsets[node + 1] - begin);
      float mean = 0;
      for (size_t i = 0; i < share_gradients.size(); ++i) {
        share_gradients[i] = Dot(gradient[node], head.sent[senders[i]], width_);
        mean += head.shares[begin + i] * share_gradients[i];
      }
      float own = 0;
      for (size_t i = 0; i < share_gradients.size(); ++i) {
        const float score_gradient =
            head.shares[begin + i] * (share_gradients[i] - mean) * head.slopes[begin + i];
        sender_gradients[senders[i]] += score_gradient;
        own += score_gradient;
      }
      through_score(node, 0, own);
    }
    for (size_t node = 0; node < back.rows; ++node) through_score(node, 1, sender_gradients[node]);
  }

  const size_t heads_;
  const size_t width_;  // Of one head.
};

ValueId LowerAttention(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                       StepProgram& program) {
  const auto heads = static_cast<size_t>(layer.constant[0]);
  const size_t head_width = layer.width / heads;
  const auto scores_by_next_row = [&] {
    const ValueId products = program.Multiply(inputs[0], program.Parameters(1, layer.width));
    return program.Reshape(program.Fold(program.Reshape(products, head_width), 1), heads);
  };
  const Axis senders = program.model().layers[layer.inputs[0].layer].axis;
  const ValueId of_receivers = program.Matching(scores_by_next_row(), senders, layer.axis);
  const ValueId of_senders = scores_by_next_row();

  const StepProgram::Lists lists = MessagesOf(layer, program);
  const ValueId log_factors = program.Floats(lists.entries, 1, [](const FedLane& lane, Matrix out) {
    std::transform(lane.chunk.lane().messages.factors.data(),
                   lane.chunk.lane().messages.factors.data() + out.rows, out.data,
                   [](float each) { return each > 0 ? static_cast<float>(Log(each)) : -1e30F; });
  });
  const ValueId own = program.Take(of_receivers, lists.owners);
  const ValueId scores =
      program.LeakyRelu(program.Add(own, program.Take(of_senders, lists.places)), kLeak);
  const ValueId shares = program.SoftmaxOfBags(program.Add(scores, log_factors), lists.owners,
                                               lists.bags, /*has_zero=*/false);
  const ValueId sent = program.Reshape(program.Take(inputs[0], lists.places), head_width);
  const ValueId weighed =
      program.Reshape(program.Multiply(sent, program.Reshape(shares, 1)), layer.width);
  const ValueId sums = program.SumBags(weighed, lists.owners, lists.bags);
  return layer.relu ? program.LeakyRelu(sums, 0) : sums;
}

}  // namespace

const LayerKind kAttentionLayer{
    .name = "attention",
    .make = MakeLayer<Attention>,
    .lower_step = LowerAttention,
    .parameters = [](const LayerSpec& /*layer*/) { return ParameterShape{.rows = 2}; },
    .joins_axes = true};

}  // namespace rowmill::nn
