#include "models/graph/graph_architecture.h"

#include <utility>
#include <vector>

#include "models/graph/graph_heads.h"
#include "models/graph/triple_head.h"
#include "nn/layer_kinds.h"

namespace rowmill {
namespace {

// Appends a network's layers. Each method returns the last new layer's whole output.
class NetworkBuilder {
 public:
  explicit NetworkBuilder(GraphModel& model) : model_(model) {}

  Slice Build() {
    Slice x;
    for (GraphModel::Layer& round : model_.layers) {
      const bool is_hidden = &round != &model_.layers.back();
      if (rounds_ != 0) {
        x = Convolution(Dropout(x), round, is_hidden);
      } else if (model_.SumsFeaturesEarly()) {
        ++rounds_;
        x = Linear(Add({.kind = &kDenseFeaturesLayer, .width = SumWidth(round)}), round.table,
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
  Slice Input() {
    std::vector<Slice> parts;
    if (model_.dense_width != 0)
      parts.push_back(Add({.kind = &kDenseFeaturesLayer, .width = model_.dense_width}));
    if (model_.sparse_width != 0)
      parts.push_back(Lookup(kSparseFeaturesLayer, model_.features_table));
    if (model_.id_width != 0)
      parts.push_back(Dropout(Lookup(kNodeVectorsLayer, model_.nodes_table)));
    return Concat(std::move(parts));
  }

  Slice Convolution(Slice in, const GraphModel::Layer& round, bool relu) {
    using enum GraphModel::Convolution;
    // These two start with a layer on every node that sends.
    const Slice sent = model_.convolution == kPool ? Linear(in, round.second_table, /*relu=*/true)
                       : model_.convolution == kAttention ? Linear(in, round.table, /*relu=*/false)
                                                          : in;
    ++rounds_;
    switch (model_.convolution) {
      case kPool:
        return Linear(
            Concat({in, Add({.kind = &kNeighbourMaxLayer, .width = sent.width, .inputs = {sent}})}),
            round.table, relu);
      case kAttention:
        return Add({.kind = &kAttentionLayer,
                    .width = round.outputs,
                    .inputs = {sent},
                    .relu = relu,
                    .constant = {static_cast<double>(round.heads)},
                    .table_index = round.second_table});
      case kRelations:
        return Add({.kind = &kRelationsLayer,
                    .width = round.outputs,
                    .inputs = {in, Linear(in, round.table, /*relu=*/false)},
                    .relu = relu,
                    .table_index = round.second_table});
      default:
        return Linear(Add({.kind = &kNeighbourSumLayer, .width = SumWidth(round), .inputs = {in}}),
                      round.table, relu);
    }
  }

  // GraphSAGE puts a node's own row beside the sum.
  size_t SumWidth(const GraphModel::Layer& round) const {
    return round.inputs * (model_.convolution == GraphModel::Convolution::kMean ? 2 : 1);
  }

  Slice Add(LayerSpec layer) {
    layer.axis = {Axis::kNodes, rounds_};
    return model_.architecture.Append(std::move(layer));
  }

  Slice Lookup(const LayerKind& kind, size_t table) {
    return Add({.kind = &kind, .width = model_.tables[table].width, .table_index = table});
  }

  Slice Linear(Slice in, size_t table, bool relu) {
    return Add({.kind = &kLinearLayer,
                .width = model_.tables[table].width,
                .inputs = {in},
                .relu = relu,
                .table_index = table});
  }

  Slice Dropout(Slice in) {
    const double share = model_.options.dropout.value();
    if (share == 0) return in;
    return Add({.kind = &kDropoutLayer, .width = in.width, .inputs = {in}, .constant = {share}});
  }

  Slice Concat(std::vector<Slice> parts) {
    if (parts.size() == 1) return parts[0];
    size_t width = 0;
    for (const Slice& part : parts) width += part.width;
    return Add({.kind = &kConcatLayer, .width = width, .inputs = std::move(parts)});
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
      const Slice outputs = NetworkBuilder(model).Build();
      heads = {model.is_supervised() ? MakeNodeLabelHead(outputs, model.multi_label)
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

}  // namespace rowmill
