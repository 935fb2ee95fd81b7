#include "models/graph/graph_architecture.h"

#include <utility>
#include <vector>

#include "models/graph/graph_heads.h"
#include "models/graph/triple_head.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

// Appends a network's layers. Each method returns the last new layer's whole output.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(GraphModel& model) : model_(model) {}

  nn::Slice Build() {
    nn::Slice x;
    for (GraphModel::Layer& round : model_.layers) {
      const bool is_hidden = &round != &model_.layers.back();
      if (rounds_ != 0) {
        x = Convolution(Dropout(x), round, is_hidden);
      } else if (model_.SumsFeaturesEarly()) {
        ++rounds_;
        x = Linear(Add({.kind = &nn::kDenseFeaturesLayer, .width = SumWidth(round)}), round.table,
                   is_hidden);
      } else {
        x = Convolution(Input(), round, is_hidden);
      }
      round.last = x.layer;
    }
    return x;
  }

 private:
  // Sparse features have had their dropout in sampling, as whole ids.
  nn::Slice Input() {
    std::vector<nn::Slice> parts;
    if (model_.dense_width != 0)
      parts.push_back(Add({.kind = &nn::kDenseFeaturesLayer, .width = model_.dense_width}));
    if (model_.sparse_width != 0)
      parts.push_back(Lookup(nn::kSparseFeaturesLayer, model_.features_table));
    if (model_.id_width != 0)
      parts.push_back(Dropout(Lookup(nn::kNodeVectorsLayer, model_.nodes_table)));
    return Concat(std::move(parts));
  }

  nn::Slice Convolution(nn::Slice in, const GraphModel::Layer& round, bool relu) {
    using enum GraphModel::Convolution;
    // These two start with a layer on every node that sends.
    const nn::Slice sent =
        model_.convolution == kPool        ? Linear(in, round.second_table, /*relu=*/true)
        : model_.convolution == kAttention ? Linear(in, round.table, /*relu=*/false)
                                           : in;
    ++rounds_;
    switch (model_.convolution) {
      case kPool:
        return Linear(
            Concat({in,
                    Add({.kind = &nn::kNeighbourMaxLayer, .width = sent.width, .inputs = {sent}})}),
            round.table, relu);
      case kAttention:
        return Add({.kind = &nn::kAttentionLayer,
                    .width = round.outputs,
                    .inputs = {sent},
                    .relu = relu,
                    .constant = {static_cast<double>(round.heads)},
                    .table_index = round.second_table});
      case kRelations:
        return Add({.kind = &nn::kRelationsLayer,
                    .width = round.outputs,
                    .inputs = {in, Linear(in, round.table, /*relu=*/false)},
                    .relu = relu,
                    .table_index = round.second_table});
      default:
        return Linear(
            Add({.kind = &nn::kNeighbourSumLayer, .width = SumWidth(round), .inputs = {in}}),
            round.table, relu);
    }
  }

  // GraphSAGE puts a node's own row beside the sum.
  size_t SumWidth(const GraphModel::Layer& round) const {
    return round.inputs * (model_.convolution == GraphModel::Convolution::kMean ? 2 : 1);
  }

  nn::Slice Add(nn::LayerSpec layer) {
    layer.axis = {nn::Axis::kNodes, rounds_};
    return model_.architecture.Append(std::move(layer));
  }

  nn::Slice Lookup(const nn::LayerKind& kind, size_t table) {
    return Add({.kind = &kind, .width = model_.tables[table].width, .table_index = table});
  }

  nn::Slice Linear(nn::Slice in, size_t table, bool relu) {
    return Add({.kind = &nn::kLinearLayer,
                .width = model_.tables[table].width,
                .inputs = {in},
                .relu = relu,
                .table_index = table});
  }

  nn::Slice Dropout(nn::Slice in) {
    const double share = model_.options.dropout.value();
    if (share == 0) return in;
    return Add(
        {.kind = &nn::kDropoutLayer, .width = in.width, .inputs = {in}, .constant = {share}});
  }

  nn::Slice Concat(std::vector<nn::Slice> parts) {
    if (parts.size() == 1) return parts[0];
    size_t width = 0;
    for (const nn::Slice& part : parts) width += part.width;
    return Add({.kind = &nn::kConcatLayer, .width = width, .inputs = std::move(parts)});
  }

  GraphModel& model_;
  size_t rounds_ = 0;  // Of messages, so far.
};

}  // namespace

void DescribeGraphModel(GraphModel& model) {
  auto& heads = model.architecture.heads;
  const size_t width = model.id_width;
  const size_t half = width / 2;
  switch (model.family) {
    case GraphModel::Family::kNetwork: {
      const nn::Slice outputs = NetworkBuilder(model).Build();
      heads = {model.is_supervised() ? MakeNodeLabelHead(outputs, model)
                                     : MakeNodePairHead(outputs)};
      break;
    }
    case GraphModel::Family::kTriples:
      heads = {MakeTripleHead(model)};
      break;
    case GraphModel::Family::kWalks:
      heads = {MakeRowPairHead(model.nodes_table, 0, width, model.contexts_table)};
      break;
    case GraphModel::Family::kLine:
      heads = {MakeRowPairHead(model.nodes_table, 0, half, model.nodes_table),
               MakeRowPairHead(model.nodes_table, half, width - half, model.contexts_table)};
  }
}

}  // namespace rowmill::models
