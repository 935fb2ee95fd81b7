#include "models/graph/neighbourhood_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "graph/storage/graph_store.h"
#include "kernels/messages.h"
#include "nn/dense_math.h"
#include "nn/layers/message_layers.h"

namespace rowmill::models {
namespace {

using enum GraphModel::Convolution;

float WeightOf(const graph::Subgraph& graph, size_t edge) {
  return (graph.weights.empty() ? 1 : graph.weights[edge]) *
         (graph.importance.empty() ? 1 : graph.importance[edge]);
}

float InverseOf(double sum) { return sum > 0 ? static_cast<float>(std::min(1 / sum, 1e30)) : 0; }

// The weighted mean of a node's neighbours. Pooling takes each as it is.
void WeighForMean(const graph::Subgraph& graph, bool pools, nn::WeightedLists& messages) {
  messages.offsets.resize(graph.offsets.size());
  messages.positions.resize(graph.positions.size());
  std::ranges::copy(graph.offsets, messages.offsets.begin());
  std::ranges::copy(graph.positions, messages.positions.begin());
  messages.factors.resize(graph.positions.size());
  for (size_t node = 0; node < graph.degrees.size(); ++node) {
    const size_t begin = graph.offsets[node];
    const size_t end = graph.offsets[node + 1];
    if (pools || graph.weights.empty()) {
      std::fill(messages.factors.data() + begin, messages.factors.data() + end,
                pools ? 1 : 1 / static_cast<float>(end - begin));
      continue;
    }
    double sum = 0;
    for (size_t edge = begin; edge < end; ++edge) sum += graph.weights[edge];
    for (size_t edge = begin; edge < end; ++edge)
      messages.factors[edge] = graph.weights[edge] * InverseOf(sum);
  }
}

// GCN's symmetric normalisation, by degrees in the whole graph. A sample stands for all the
// neighbours. Attention has no `degrees`, and starts from the weights alone. Both add a self-loop.
void WeighWithSelf(const graph::Subgraph& graph, const float* degrees,
                   nn::WeightedLists& messages) {
  messages.Clear();
  for (uint32_t node = 0; node < graph.degrees.size(); ++node) {
    const size_t begin = graph.offsets[node];
    const size_t end = graph.offsets[node + 1];
    const auto share = [&](uint32_t of) {
      return degrees == nullptr ? 1 : 1 / std::sqrt(degrees[of] + 1);
    };
    const float represents = graph.importance.empty() ? static_cast<float>(graph.degrees[node]) /
                                                            static_cast<float>(end - begin)
                                                      : 1;
    messages.Add(node, share(node) * share(node));
    for (size_t edge = begin; edge < end; ++edge)
      messages.Add(graph.positions[edge],
                   WeightOf(graph, edge) * represents * share(node) * share(graph.positions[edge]));
    messages.EndList();
  }
}

// A weighted mean for each relation and node.
void WeighByRelation(const graph::Subgraph& graph, nn::GraphLane& lane) {
  std::vector<std::tuple<graph::Relation, uint32_t, uint32_t>> edges;
  edges.reserve(graph.positions.size());
  for (uint32_t node = 0; node < graph.degrees.size(); ++node) {
    for (uint32_t edge = graph.offsets[node]; edge < graph.offsets[node + 1]; ++edge)
      edges.emplace_back(graph.relations.empty() ? 0 : graph.relations[edge], node, edge);
  }
  std::ranges::sort(edges);
  lane.messages.Clear();
  lane.runs.clear();
  lane.receivers.clear();
  for (auto first = edges.begin(); first != edges.end();) {
    const graph::Relation relation = std::get<0>(*first);
    const uint32_t node = std::get<1>(*first);
    const auto last = std::lower_bound(first, edges.end(), std::tuple(relation, node + 1, 0U));
    double sum = 0;
    for (auto at = first; at != last; ++at) sum += WeightOf(graph, std::get<2>(*at));
    for (; first != last; ++first)
      lane.messages.Add(graph.positions[std::get<2>(*first)],
                        WeightOf(graph, std::get<2>(*first)) * InverseOf(sum));
    lane.messages.EndList();
    if (lane.runs.empty() || lane.runs.back().relation != relation)
      lane.runs.push_back({relation, static_cast<uint32_t>(lane.receivers.size())});
    lane.receivers.push_back(node);
    lane.runs.back().end = static_cast<uint32_t>(lane.receivers.size());
  }
}

}  // namespace

NeighbourhoodSampler::NeighbourhoodSampler(const GraphModel& model, const graph::Graph& graph)
    : model_(model),
      graph_(graph),
      relations_(RelationIds(graph.schema())),
      query_{.degrees = model.convolution == kGcn, .direction = model.direction} {
  const std::vector<graph::FeatureSpec>& own = graph.schema().node_features;
  for (const graph::FeatureSpec& wanted : model.schema.node_features) {
    if (wanted.kind == graph::FeatureSpec::kBinary) continue;
    const auto found = std::ranges::find_if(own, [&](const graph::FeatureSpec& f) {
      return f.name == wanted.name && f.kind == wanted.kind && f.width == wanted.width;
    });
    if (found == own.end())
      throw InputError("the graph lacks the model's node feature '{}'", Printable(wanted.name));
    query_.features.push_back(static_cast<uint32_t>(found - own.begin()));
  }
  const auto* store = dynamic_cast<const graph::GraphStore*>(&graph);
  const auto is_standardised = [&](uint32_t i) { return store->node_feature(i).is_standardised(); };
  if (store != nullptr && model.SumsFeaturesEarly() &&
      std::ranges::all_of(query_.features, is_standardised)) {
    store_ = store;
    stored_features_.swap(query_.features);
  }
}

std::vector<graph::Hop> NeighbourhoodSampler::Hops(size_t layers, bool training) const {
  std::vector<graph::Hop> hops;
  for (size_t i = 0; i < layers; ++i) {
    const int64_t count =
        training ? model_.options.fanout[i] : model_.options.predict_fanout.value();
    // Evenly, since the messages are weighted afterwards.
    hops.push_back(
        {{count < 0 ? graph::NeighbourQuery::kAll : graph::NeighbourQuery::kWithoutReplacement,
          static_cast<uint32_t>(std::max<int64_t>(count, 0)), model_.direction, false},
         training ? static_cast<uint32_t>(model_.options.layer_size.value_or(0)) : 0});
  }
  // No bit depends on this: the last hop's nodes are only summed, edge by edge.
  if (store_ != nullptr && hops.back().layer_size == 0) hops.back().merges_repeats = false;
  return hops;
}

Buffer<double> NeighbourhoodSampler::TimesOfSeeds(const nn::GraphBatch& batch) const {
  if (!graph_.summary().has_node_times) return {};
  Buffer<table::Key> nodes;
  for (const nn::GraphLane& lane : batch.lanes)
    nodes.insert(nodes.end(), lane.nodes.begin(), lane.nodes.end());
  graph::NodeData found;
  graph_.LookUp({.times = true}, nodes, found);
  return std::move(found.times);
}

void NeighbourhoodSampler::Gather(size_t layers, bool training, nn::GraphBatch& batch) {
  const Buffer<double> times = TimesOfSeeds(batch);
  std::span<const double> rest = times;
  std::vector<graph::SubgraphSampler::Seeds> seeds;
  seeds.reserve(batch.lanes.size());
  for (const nn::GraphLane& lane : batch.lanes) {
    seeds.push_back({.nodes = lane.nodes,
                     .random = Random(lane.stream, Purpose::kNeighbours),
                     .times = rest.first(std::min(lane.nodes.size(), rest.size()))});
    rest = rest.subspan(seeds.back().times.size());
  }
  batch.subgraphs.resize(batch.lanes.size());
  sampler_.Sample(graph_, Hops(layers, training), seeds, batch.subgraphs);

  batch.sparse_offsets.assign(1, 0);
  batch.sparse_factors.clear();
  LookUp(batch);
  for (size_t i = 0; i < batch.lanes.size(); ++i) {
    nn::GraphLane& lane = batch.lanes[i];
    const graph::Subgraph& graph = batch.subgraphs[i];
    if (model_.id_width != 0) batch.uses[model_.nodes_table].Add(graph.nodes);
    if (model_.sparse_width != 0) AddSparseFeatures(i, training, batch);
    switch (model_.convolution) {
      case kMean:
      case kPool:
        WeighForMean(graph, model_.convolution == kPool, lane.messages);
        break;
      case kGcn:
      case kAttention:
        WeighWithSelf(graph,
                      query_.degrees ? batch.node_data.degrees.data() + lane.first_node : nullptr,
                      lane.messages);
        break;
      case kRelations:
        AddRelations(i, batch);
    }
    for (nn::TableUses& uses : batch.uses) uses.EndLane();
    if (model_.SumsFeaturesEarly()) SumFeatures(i, batch);
  }
}

void NeighbourhoodSampler::SumFeatures(size_t lane, nn::GraphBatch& batch) const {
  nn::GraphLane& own = batch.lanes[lane];
  const graph::Subgraph& graph = batch.subgraphs[lane];
  const bool with_self = model_.convolution == kMean;
  const size_t self = with_self ? model_.dense_width : 0;
  const Matrix summed =
      nn::Sized(own.summed_buffer, graph.degrees.size(), self + model_.dense_width);
  own.summed = summed;
  if (store_ == nullptr)
    return nn::SumMessages(batch.dense.Rows(own.first_node, graph.nodes.size()), own.messages,
                           summed);
  const std::span<const uint32_t> rows = store_->RowsOf(graph.nodes);
  size_t first = 0;
  for (const uint32_t feature : stored_features_) {
    const kernels::ScaledRows values = store_->node_feature(feature).InPlace(rows);
    const size_t width = values.steps.cols;
    if (with_self) kernels::Unpack(values, summed.Cols(first, width));
    kernels::SumScaledBags(values, own.messages.bags(), summed.Cols(self + first, width));
    first += width;
  }
}

void NeighbourhoodSampler::LookUp(nn::GraphBatch& batch) {
  if (!query_.degrees && query_.features.empty()) return;
  nodes_.clear();
  for (size_t i = 0; i < batch.lanes.size(); ++i) {
    const Buffer<table::Key>& nodes = batch.subgraphs[i].nodes;
    batch.lanes[i].first_node = nodes_.size();
    nodes_.resize(nodes_.size() + nodes.size());
    std::ranges::copy(nodes, nodes_.end() - std::ssize(nodes));
  }
  graph_.LookUp(query_, nodes_, batch.node_data);
  if (query_.degrees && graph_.summary().has_node_times) FindPastDegrees(batch);
  JoinDenseFeatures(batch);
}

// A degree in the whole graph would tell of later edges.
void NeighbourhoodSampler::FindPastDegrees(nn::GraphBatch& batch) const {
  Buffer<double> until;
  for (const graph::Subgraph& graph : batch.subgraphs)
    until.insert(until.end(), graph.until.begin(), graph.until.end());
  // Without weights, no neighbour need be listed.
  const bool weighted = graph_.schema().weighted;
  graph::Neighbours past;
  graph_.FindNeighboursUntil(
      {.choice = weighted ? graph::NeighbourQuery::kAll : graph::NeighbourQuery::kHeaviest,
       .direction = model_.direction},
      nodes_, {}, until, past);
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const double degree = weighted ? std::accumulate(past.weights.data() + past.offsets[i],
                                                     past.weights.data() + past.offsets[i + 1], 0.0)
                                   : past.degrees[i];
    batch.node_data.degrees[i] = static_cast<float>(std::min(degree, 1e30));
  }
}

void NeighbourhoodSampler::JoinDenseFeatures(nn::GraphBatch& batch) const {
  const std::vector<graph::FeatureSpec>& specs = graph_.schema().node_features;
  size_t first = 0;
  for (size_t i = 0; i < query_.features.size(); ++i) {
    const size_t width = specs[query_.features[i]].width;
    if (width == 0) continue;
    batch.dense = {batch.node_data.features[i].values.data(), nodes_.size(), width};
    if (width == model_.dense_width) return;
    batch.dense_features.Resize(nodes_.size(), model_.dense_width);
    for (size_t node = 0; node < nodes_.size(); ++node)
      std::copy_n(batch.dense[node], width, batch.dense_features.view()[node] + first);
    batch.dense = batch.dense_features.view();
    first += width;
  }
}

// All sparse features share a table. Each one's values are scaled to length 1, and then dropped
// out.
void NeighbourhoodSampler::AddSparseFeatures(size_t lane, bool training,
                                             nn::GraphBatch& batch) const {
  const double dropout = training ? model_.options.dropout.value() : 0;
  Random random(batch.lanes[lane].stream, Purpose::kDropout);
  std::vector<std::pair<const graph::FeatureValues*, uint64_t>> features;
  for (size_t i = 0; i < query_.features.size(); ++i) {
    const graph::FeatureSpec& spec = graph_.schema().node_features[query_.features[i]];
    if (spec.kind == graph::FeatureSpec::kSparse)
      features.emplace_back(&batch.node_data.features[i], HashText(Lower(spec.name)));
  }
  const size_t first = batch.lanes[lane].first_node;
  for (size_t node = first; node < first + batch.subgraphs[lane].nodes.size(); ++node) {
    for (const auto& [feature, salt] : features) {
      const auto value = [&values = feature->values](size_t i) {
        return values.empty() ? 1.0 : values[i];
      };
      double squares = 0;
      for (size_t i = feature->offsets[node]; i < feature->offsets[node + 1]; ++i)
        squares += value(i) * value(i);
      const double scale = InverseOf(std::sqrt(squares)) / (1 - dropout);
      for (size_t i = feature->offsets[node]; i < feature->offsets[node + 1]; ++i) {
        if (dropout != 0 && random.Uniform() < dropout) continue;
        batch.uses[model_.features_table].Add(feature->ids[i] + salt);
        batch.sparse_factors.emplace_back() = static_cast<float>(value(i) * scale);
      }
    }
    batch.sparse_offsets.emplace_back() = static_cast<uint32_t>(batch.sparse_factors.size());
  }
}

// A layer uses the relations that reach a node whose output is needed.
void NeighbourhoodSampler::AddRelations(size_t lane, nn::GraphBatch& batch) {
  const graph::Subgraph& graph = batch.subgraphs[lane];
  nn::GraphLane& own = batch.lanes[lane];
  WeighByRelation(graph, own);
  const size_t layers = graph.hop_ends.size() - 1;
  for (size_t layer = 0; layer < layers; ++layer) {
    for (const nn::GraphLane::RelationRun& run : own.runs) {
      if (own.receivers[run.begin] < graph.hop_ends[layers - 1 - layer])
        batch.uses[model_.layers[layer].second_table].Add(relations_[run.relation].key);
    }
  }
}

}  // namespace rowmill::models
