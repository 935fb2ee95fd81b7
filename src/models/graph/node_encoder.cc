#include "models/graph/node_encoder.h"

#include "kernels/elementwise.h"

namespace rowmill {
namespace {

// The lane's nodes as bags of the feature table's uses.
kernels::Bags FeatureBags(const LaneContext& context, const uint32_t* uses_of_all_lanes) {
  const GraphBatch& batch = context.batch;
  return {uses_of_all_lanes, batch.sparse_offsets.data() + context.lane().first_node,
          batch.sparse_factors.data()};
}

}  // namespace

NodeEncoder::NodeEncoder(const GraphModel& model)
    : model_(model), buffers_(model.layers.size() + 1) {
  for (size_t i = 0; i < model.layers.size(); ++i) layers_.push_back(MakeConvolution(model, i));
}

void NodeEncoder::Drop(const LaneContext& context, size_t layer, Matrix values) const {
  if (!context.gradients.empty())
    Dropout(model_.options.dropout.value(), Random(context.lane().stream, Purpose::kDropout, layer),
            values);
}

// Sparse features have had their dropout, as whole ids.
ConstMatrix NodeEncoder::Input(const LaneContext& context) {
  const size_t nodes = context.batch.subgraphs[context.index].nodes.size();
  const size_t dense_width = model_.dense_width;
  if (model_.SumsFeaturesEarly()) return {nullptr, nodes, dense_width};
  const ConstMatrix dense =
      dense_width == 0 ? ConstMatrix() : context.batch.dense.Rows(context.lane().first_node, nodes);
  if (dense_width == model_.layers[0].inputs) return dense;
  const Matrix input = Sized(buffers_[0], nodes, model_.layers[0].inputs);
  if (dense_width != 0) kernels::Copy(dense, input.Cols(0, dense_width));
  if (const size_t table = model_.features_table; table != GraphModel::kNoTable) {
    kernels::Pool(context.weights[table].view(),
                  FeatureBags(context, context.batch.uses[table].rows(0)),
                  input.Cols(dense_width, model_.sparse_width));
  }
  if (const size_t table = model_.nodes_table; table != GraphModel::kNoTable) {
    const Matrix own = input.Cols(input.cols - model_.id_width, model_.id_width);
    kernels::Pool(context.weights[table].view(), {context.rows(table)}, own);
    Drop(context, 0, own);
  }
  return input;
}

void NodeEncoder::InputBackward(const LaneContext& context, Matrix gradient) const {
  if (const size_t table = model_.features_table; table != GraphModel::kNoTable) {
    kernels::Scatter(gradient.Cols(model_.dense_width, model_.sparse_width),
                     FeatureBags(context, context.batch.uses[table].slots(0)),
                     context.gradients[table]);
  }
  if (const size_t table = model_.nodes_table; table != GraphModel::kNoTable) {
    const Matrix own = gradient.Cols(gradient.cols - model_.id_width, model_.id_width);
    Drop(context, 0, own);
    kernels::Scatter(own, {context.slots(table)}, context.gradients[table]);
  }
}

ConstMatrix NodeEncoder::Forward(const LaneContext& context) {
  const std::vector<uint32_t>& hop_ends = context.batch.subgraphs[context.index].hop_ends;
  const size_t layers = hop_ends.size() - 1;
  input_ = Input(context);
  outputs_.clear();
  for (size_t i = 0; i < layers; ++i) {
    const Matrix out = Sized(buffers_[i + 1], hop_ends[layers - 1 - i], model_.layers[i].outputs);
    const bool is_hidden = i + 1 < model_.layers.size();
    layers_[i]->Forward(context, i == 0 ? input_ : outputs_.back(), is_hidden, out);
    if (is_hidden) Drop(context, i + 1, out);
    outputs_.push_back(out);
  }
  return outputs_.back();
}

Matrix NodeEncoder::OutputGradient() {
  return output_gradient_ =
             Zeroed(output_gradient_buffer_, outputs_.back().rows, outputs_.back().cols);
}

void NodeEncoder::Backward(const LaneContext& context) {
  Matrix gradient = output_gradient_;
  for (size_t i = layers_.size() - 1; i > 0; --i) {
    gradient = layers_[i]->BackwardThroughRelu(context, outputs_[i - 1], gradient);
    Drop(context, i, gradient);
  }
  const Matrix input_gradient = model_.dense_width == input_.cols
                                    ? Matrix()
                                    : Zeroed(input_gradient_buffer_, input_.rows, input_.cols);
  layers_[0]->Backward(context, input_, gradient, input_gradient);
  InputBackward(context, input_gradient);
}

}  // namespace rowmill
