#include "models/graph/convolutions.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/messages.h"
#include "nn/pooling.h"

namespace rowmill {
namespace {

using LayerShape = GraphModel::Layer;

// A layer on the weighted sum of the messages. GraphSAGE puts the node's own row beside it.
class SumConvolution final : public Convolution {
 public:
  SumConvolution(const LayerShape& layer, bool with_self, bool is_summed)
      : layer_(layer), self_(with_self ? layer.inputs : 0), is_summed_(is_summed) {}

  void Forward(const LaneContext& context, ConstMatrix in, bool relu, Matrix out) override {
    joined_ = is_summed_ ? context.lane().summed
                         : SumMessages(in, context.lane().messages, out.rows, self_ != 0, buffer_);
    context.packed[layer_.table].Forward(joined_, relu, out);
  }

  void Backward(const LaneContext& context, ConstMatrix in, ConstMatrix gradient,
                Matrix in_gradient) override {
    const Matrix back =
        in_gradient.data == nullptr ? Matrix() : Zeroed(back_, gradient.rows, joined_.cols);
    context.packed[layer_.table].Backward(joined_, gradient, context.gradients[layer_.table], back);
    if (in_gradient.data == nullptr) return;
    kernels::Add(back, in_gradient.Rows(0, back.rows).Cols(0, self_));
    kernels::Scatter(back.Cols(self_, in.cols), context.lane().messages.bags(), in_gradient);
  }

  // Each sender collects its gradient, so the wide rows are passed over once.
  Matrix BackwardThroughRelu(const LaneContext& context, Matrix in, ConstMatrix gradient) override {
    back_.Resize(gradient.rows, joined_.cols);
    const Matrix back = back_.view();
    kernels::Zero(back);
    context.packed[layer_.table].Backward(joined_, gradient, context.gradients[layer_.table], back);
    ListReturns(context.lane().messages, gradient.rows, in.rows);
    kernels::SumBagsWherePositive({back.data, back.rows * parts(), in.cols}, returns_.bags(), in);
    return in;
  }

 private:
  // Of a joined row: the node's own, if it is there, and the sum.
  uint32_t parts() const { return self_ != 0 ? 2 : 1; }

  // For each sender, the parts that its row went into, counted over all joined rows.
  void ListReturns(const WeightedLists& messages, size_t receivers, size_t senders) {
    const auto for_each_use = [&](const auto& visit) {
      for (uint32_t node = 0; node < receivers && self_ != 0; ++node) visit(node, node * 2, 1.0F);
      for (uint32_t node = 0; node < receivers; ++node) {
        for (size_t i = messages.offsets[node]; i < messages.offsets[node + 1]; ++i)
          visit(messages.positions[i], (node + 1) * parts() - 1, messages.factors[i]);
      }
    };
    // A counting sort. Each list's start is kept one place late, and grows into its end.
    Buffer<uint32_t>& offsets = returns_.offsets;
    offsets.assign(senders + 2, 0);
    for_each_use(
        [&](uint32_t sender, uint32_t /*part*/, float /*factor*/) { ++offsets[sender + 2]; });
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    returns_.positions.resize(offsets.back());
    returns_.factors.resize(offsets.back());
    for_each_use([&](uint32_t sender, uint32_t part, float factor) {
      const uint32_t place = offsets[sender + 1]++;
      returns_.positions[place] = part;
      returns_.factors[place] = factor;
    });
    offsets.pop_back();
  }

  LayerShape layer_;
  size_t self_;
  bool is_summed_;
  MatrixBuffer buffer_;
  MatrixBuffer back_;
  ConstMatrix joined_;
  WeightedLists returns_;
};

// GraphSAGE's pooling: each neighbour goes through a layer, and the largest of each output counts.
class PoolConvolution final : public Convolution {
 public:
  PoolConvolution(const LayerShape& layer, size_t width) : layer_(layer), width_(width) {}

  void Forward(const LaneContext& context, ConstMatrix in, bool relu, Matrix out) override {
    sent_ = Sized(sent_buffer_, in.rows, width_);
    context.packed[layer_.second_table].Forward(in, true, sent_);
    joined_ = Zeroed(joined_buffer_, out.rows, in.cols + width_);
    kernels::Copy(in, joined_.Cols(0, in.cols));
    AddLargest(sent_, context.lane().messages.bags(), joined_.Cols(in.cols, width_));
    context.packed[layer_.table].Forward(joined_, relu, out);
  }

  void Backward(const LaneContext& context, ConstMatrix in, ConstMatrix gradient,
                Matrix in_gradient) override {
    const Matrix back = Zeroed(back_, gradient.rows, joined_.cols);
    context.packed[layer_.table].Backward(joined_, gradient, context.gradients[layer_.table], back);
    const Matrix sent_back = Zeroed(sent_back_, in.rows, width_);
    ScatterToLargest(back.Cols(in.cols, width_), sent_, context.lane().messages.bags(), sent_back);
    kernels::ReluBackward(sent_, sent_back);
    context.packed[layer_.second_table].Backward(
        in, sent_back, context.gradients[layer_.second_table], in_gradient);
    if (in_gradient.data != nullptr) kernels::Add(back, in_gradient.Rows(0, back.rows));
  }

 private:
  LayerShape layer_;
  size_t width_;
  MatrixBuffer sent_buffer_;
  MatrixBuffer joined_buffer_;
  MatrixBuffer back_;
  MatrixBuffer sent_back_;
  Matrix sent_;
  Matrix joined_;
};

// GAT. Each head has its own columns of the output, and of the two attention vectors: the first for
// the node that receives, the second for the one that sends.
class AttentionConvolution final : public Convolution {
 public:
  explicit AttentionConvolution(const LayerShape& layer)
      : layer_(layer), width_(layer.outputs / layer.heads) {}

  void Forward(const LaneContext& context, ConstMatrix in, bool relu, Matrix out) override {
    const WeightedLists& messages = context.lane().messages;
    const ConstMatrix vectors = context.weights[layer_.second_table].view();
    sent_ = Sized(sent_buffer_, in.rows, layer_.outputs);
    context.packed[layer_.table].Forward(in, false, sent_);
    edges_ = messages.offsets[out.rows];
    shares_.resize(layer_.heads * edges_);
    slopes_.resize(shares_.size());
    scores_.resize(in.rows);
    for (size_t head = 0; head < layer_.heads; ++head) {
      const size_t first = head * width_;
      float* shares = &shares_[head * edges_];
      for (size_t node = 0; node < in.rows; ++node)
        scores_[node] = Dot(sent_[node] + first, vectors[1] + first, width_);
      for (size_t node = 0; node < out.rows; ++node)
        Attend(messages, node, Dot(sent_[node] + first, vectors[0] + first, width_), shares,
               &slopes_[head * edges_]);
      kernels::Pool(sent_.Cols(first, width_),
                    {messages.positions.data(), messages.offsets.data(), shares},
                    out.Cols(first, width_));
    }
    if (relu) Relu(out);
  }

  void Backward(const LaneContext& context, ConstMatrix in, ConstMatrix gradient,
                Matrix in_gradient) override {
    const WeightedLists& messages = context.lane().messages;
    const ConstMatrix vectors = context.weights[layer_.second_table].view();
    const Matrix vector_gradients = context.gradients[layer_.second_table];
    const Matrix back = Zeroed(back_, in.rows, layer_.outputs);
    kernels::Zero(vector_gradients);
    for (size_t head = 0; head < layer_.heads; ++head) {
      const size_t first = head * width_;
      const float* shares = &shares_[head * edges_];
      const auto through_score = [&](size_t node, size_t side, float slope) {
        for (size_t i = first; i < first + width_; ++i) {
          back[node][i] += slope * vectors[side][i];
          vector_gradients[side][i] += slope * sent_[node][i];
        }
      };
      kernels::Scatter(gradient.Cols(first, width_),
                       {messages.positions.data(), messages.offsets.data(), shares},
                       back.Cols(first, width_));
      std::ranges::fill(scores_, 0);
      for (size_t node = 0; node < gradient.rows; ++node) {
        const size_t begin = messages.offsets[node];
        pulls_.resize(messages.offsets[node + 1] - begin);
        float mean = 0;
        for (size_t i = 0; i < pulls_.size(); ++i) {
          pulls_[i] =
              Dot(gradient[node] + first, sent_[messages.positions[begin + i]] + first, width_);
          mean += shares[begin + i] * pulls_[i];
        }
        float own = 0;
        for (size_t i = 0; i < pulls_.size(); ++i) {
          const float slope =
              shares[begin + i] * (pulls_[i] - mean) * slopes_[head * edges_ + begin + i];
          scores_[messages.positions[begin + i]] += slope;
          own += slope;
        }
        through_score(node, 0, own);
      }
      for (size_t node = 0; node < in.rows; ++node) through_score(node, 1, scores_[node]);
    }
    context.packed[layer_.table].Backward(in, back, context.gradients[layer_.table], in_gradient);
  }

 private:
  // A softmax of the leaky scores, times the messages' own factors.
  void Attend(const WeightedLists& messages, size_t node, float own_score, float* shares,
              float* slopes) const {
    constexpr float kLeak = 0.2F;
    const size_t begin = messages.offsets[node];
    const size_t end = messages.offsets[node + 1];
    float top = -HUGE_VALF;
    for (size_t i = begin; i < end; ++i) {
      const float score = own_score + scores_[messages.positions[i]];
      slopes[i] = score > 0 ? 1 : kLeak;
      shares[i] = score * slopes[i];
      if (messages.factors[i] > 0) top = std::max(top, shares[i]);
    }
    double sum = 0;
    for (size_t i = begin; i < end; ++i)
      sum += shares[i] = static_cast<float>(messages.factors[i] * Exp(shares[i] - top));
    for (size_t i = begin; i < end; ++i) shares[i] = static_cast<float>(shares[i] / sum);
  }

  LayerShape layer_;
  size_t width_;
  size_t edges_ = 0;
  MatrixBuffer sent_buffer_;
  MatrixBuffer back_;
  Matrix sent_;
  std::vector<float> shares_;
  std::vector<float> slopes_;
  std::vector<float> scores_;  // Of the senders. Later, their gradients.
  std::vector<float> pulls_;
};

// R-GCN: a layer on the node's own row, plus a matrix for each relation on the mean of its
// messages.
class RelationConvolution final : public Convolution {
 public:
  explicit RelationConvolution(const LayerShape& layer) : layer_(layer) {}

  void Forward(const LaneContext& context, ConstMatrix in, bool relu, Matrix out) override {
    context.packed[layer_.table].Forward(in.Rows(0, out.rows), false, out);
    means_ = Sized(means_buffer_, context.lane().receivers.size(), in.cols);
    ForEachRun(context, out.rows, [&](const Run& run) {
      kernels::Pool(in, run.messages, run.means);
      const Matrix products = Zeroed(wide_, run.means.rows, out.cols);
      AddProduct(run.means, run.matrix, products);
      kernels::Scatter(products, run.receivers, out);
    });
    if (relu) Relu(out);
  }

  void Backward(const LaneContext& context, ConstMatrix in, ConstMatrix gradient,
                Matrix in_gradient) override {
    context.packed[layer_.table].Backward(in.Rows(0, gradient.rows), gradient,
                                          context.gradients[layer_.table], in_gradient);
    ForEachRun(context, gradient.rows, [&](const Run& run) {
      const Matrix received = Sized(wide_, run.means.rows, gradient.cols);
      kernels::Pool(gradient, run.receivers, received);
      float* slot =
          context.gradients[layer_.second_table][context.slots(layer_.second_table)[run.use]];
      TransposedProduct(run.means, received, {slot, in.cols, gradient.cols});
      if (in_gradient.data == nullptr) return;
      const Matrix back = Zeroed(back_, run.means.rows, in.cols);
      AddProductWithTransposed(received, run.matrix, back);
      kernels::Scatter(back, run.messages, in_gradient);
    });
  }

 private:
  // One relation's part in this layer.
  struct Run {
    size_t use;
    ConstMatrix matrix;
    kernels::Bags messages;
    kernels::Bags receivers;
    Matrix means;
  };

  template <class Visit>
  void ForEachRun(const LaneContext& context, size_t receivers, const Visit& visit) const {
    const GraphLane& lane = context.lane();
    size_t use = 0;
    for (const auto& [relation, begin, end] : lane.runs) {
      const uint32_t* first = &lane.receivers[begin];
      const auto count =
          static_cast<size_t>(std::lower_bound(first, first + (end - begin), receivers) - first);
      if (count == 0) continue;
      const float* row =
          context.weights[layer_.second_table].view()[context.rows(layer_.second_table)[use]];
      visit(Run{use++,
                {row, layer_.inputs, layer_.outputs},
                lane.messages.bags().From(begin),
                {first},
                means_.Rows(begin, count)});
    }
  }

  LayerShape layer_;
  MatrixBuffer means_buffer_;
  MatrixBuffer wide_;
  MatrixBuffer back_;
  Matrix means_;
};

}  // namespace

Matrix Convolution::BackwardThroughRelu(const LaneContext& context, Matrix in,
                                        ConstMatrix gradient) {
  const Matrix in_gradient = Zeroed(in_gradient_, in.rows, in.cols);
  Backward(context, in, gradient, in_gradient);
  kernels::ReluBackward(in, in_gradient);
  return in_gradient;
}

Matrix SumMessages(ConstMatrix in, const WeightedLists& messages, size_t receivers, bool with_self,
                   MatrixBuffer& buffer) {
  const size_t self = with_self ? in.cols : 0;
  const Matrix joined = Sized(buffer, receivers, self + in.cols);
  kernels::Copy(in, joined.Cols(0, self));
  kernels::SumBags(in, messages.bags(), joined.Cols(self, in.cols));
  return joined;
}

std::unique_ptr<Convolution> MakeConvolution(const GraphModel& model, size_t index) {
  const LayerShape& layer = model.layers[index];
  switch (model.convolution) {
    case GraphModel::Convolution::kPool:
      return std::make_unique<PoolConvolution>(layer, model.dim());
    case GraphModel::Convolution::kAttention:
      return std::make_unique<AttentionConvolution>(layer);
    case GraphModel::Convolution::kRelations:
      return std::make_unique<RelationConvolution>(layer);
    default:
      return std::make_unique<SumConvolution>(layer,
                                              model.convolution == GraphModel::Convolution::kMean,
                                              index == 0 && model.SumsFeaturesEarly());
  }
}

}  // namespace rowmill
