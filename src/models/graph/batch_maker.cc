#include "models/graph/batch_maker.h"

#include <algorithm>
#include <utility>

namespace rowmill::models {
namespace {

using Family = GraphModel::Family;

// This many anchors in a row share their false partners: on a walk, about a window and a half.
// Sharing spares most of the rows that a step would otherwise fetch and update.
constexpr size_t kSharing = 16;
// To make up for it, each anchor meets twice as many as were asked for, which count for less.
constexpr size_t kSharedPerNegative = 2;
// An unsupervised network pairs a node with one of the next few on a walk.
constexpr uint32_t kContextSteps = 2;

// Each step of a walk is a call to the graph, so on servers the walks of many small batches go
// together. With a graph at hand that would only keep training waiting now and then.
constexpr size_t kExamplesAhead = 2048;

// A lane's part in a step: some places in the epoch's order.
struct LaneShare {
  uint64_t stream;
  uint64_t first;
  size_t count;

  LaneShare(const data::PassOptions& pass, const graph::GlobalSampler& examples, uint64_t step,
            uint32_t lane)
      : stream(Random(pass.seed, Purpose::kGraphStep, pass.shuffle_epoch.value(), step).At(lane)) {
    const size_t all = std::min<uint64_t>(pass.batch, examples.size() - step * pass.batch);
    first = step * pass.batch + LaneStart(all, lane, pass.lanes);
    count = LaneStart(all, lane + 1, pass.lanes) - LaneStart(all, lane, pass.lanes);
  }
};

Buffer<table::Key> Sources(std::span<const graph::Edge> edges) {
  Buffer<table::Key> nodes(edges.size());
  std::ranges::transform(edges, nodes.begin(), &graph::Edge::source);
  return nodes;
}

}  // namespace

graph::Population ExamplesOf(const GraphModel& model, data::Portion portion) {
  if (!model.is_supervised()) {
    const bool are_edges = model.family == Family::kLine || model.family == Family::kTriples;
    return {are_edges ? graph::Population::kEdges : graph::Population::kNodes};
  }
  if (portion == data::Portion::kNotHeldOut) return graph::Population::Of({graph::Part::kTrain});
  if (portion == data::Portion::kHeldOut) return graph::Population::Of({graph::Part::kSpare});
  return graph::Population::Of({graph::Part::kTrain, graph::Part::kSpare});
}

BatchMaker::BatchMaker(const GraphModel& model, const graph::Graph& graph)
    : model_(model), graph_(graph), relations_(RelationIds(graph.schema())) {
  if (model.family == Family::kNetwork) neighbourhoods_.emplace(model, graph);
  for (size_t i = 0; i < relations_.size(); ++i)
    relation_names_[relations_[i].key] = relations_[i].name;
}

const graph::GlobalSampler& BatchMaker::SamplerOf(const graph::Population& population) {
  return samplers_.try_emplace(population, graph_, population).first->second;
}

void BatchMaker::Begin(size_t lanes, nn::GraphBatch& batch) const {
  batch.lanes.resize(lanes);
  batch.lane_starts.assign(1, 0);
  batch.tables.resize(model_.sparse_tables);
  batch.uses.resize(model_.sparse_tables);
  for (nn::TableUses& uses : batch.uses) uses.Clear();
}

void BatchMaker::PickAhead(const data::PassOptions& pass, const graph::GlobalSampler& examples,
                           uint64_t step) {
  const graph::Permutation order(examples.size(),
                                 Random(pass.seed, Purpose::kShuffle, pass.shuffle_epoch.value()));
  // Where the examples have weights, an epoch draws as many as there are, each by its weight.
  graph::Population weighted = examples.population();
  const bool of_edges = weighted.of_edges();
  weighted.measure = of_edges ? graph::Population::kEdgeWeights : graph::Population::kNodeWeights;
  const bool by_weight = of_edges ? graph_.schema().weighted : graph_.summary().has_node_weights;
  const graph::GlobalSampler& global_sampler = by_weight ? SamplerOf(weighted) : examples;
  std::vector<graph::Spot> spots;
  Buffer<uint64_t> draws;
  const size_t wanted = graph_.is_remote() ? kExamplesAhead : 1;
  for (; step * pass.batch < examples.size() && spots.size() < wanted; ++step) {
    for (uint32_t lane = pass.own_lanes.begin; lane < pass.own_lanes.end; ++lane) {
      const LaneShare share(pass, examples, step, lane);
      Random random(share.stream, Purpose::kShuffle);
      for (size_t i = 0; i < share.count; ++i) {
        spots.push_back(by_weight ? global_sampler.Draw(random)
                                  : global_sampler.AtRank(order(share.first + i)));
        draws.push_back(Random(share.stream, Purpose::kWalk).At(i));
      }
    }
  }
  global_sampler.Pick(spots, picked_);
  next_example_ = 0;
  picked_until_ = step;

  const GraphModelOptions& options = model_.options;
  if (model_.family != Family::kWalks && !options.unsupervised) return;
  graph::WalkQuery query{static_cast<uint32_t>(options.walk_length.value_or(kContextSteps + 1)),
                         model_.direction, true, options.p.value_or(1), options.q.value_or(1)};
  for (const std::string& type : options.metapath)
    query.metapath.push_back({graph_.schema().EdgeTypeNamed(type)});
  graph::Walk(graph_, query, Sources(picked_), draws, walks_);
}

void BatchMaker::MakeStep(const data::PassOptions& pass, const graph::GlobalSampler& examples,
                          uint64_t step, nn::GraphBatch& batch) {
  if (!graph_.is_remote() || step == pass.first_batch || step == picked_until_)
    PickAhead(pass, examples, step);
  Begin(pass.own_lanes.size(), batch);
  batch.examples = 0;
  for (uint32_t i = 0; i < batch.lanes.size(); ++i) {
    const LaneShare share(pass, examples, step, pass.own_lanes.begin + i);
    batch.lanes[i].stream = share.stream;
    batch.examples += batch.lanes[i].examples = share.count;
    batch.lane_starts.push_back(static_cast<uint32_t>(batch.examples));
  }
  batch.progress = std::min(static_cast<double>((step + 1) * pass.batch) / examples.total(), 1.0);

  true_pairs_.resize(batch.lanes.size());
  if (model_.is_supervised()) {
    AddLabelledNodes(batch);
  } else if (model_.family == Family::kTriples) {
    AddTriples(batch);
  } else {
    model_.family == Family::kWalks ? AddWalks(batch) : AddLinks(batch);
    AddNegatives(batch);
  }
  next_example_ += batch.examples;
  if (neighbourhoods_) neighbourhoods_->Gather(model_.layers.size(), true, batch);
  Finish(true, batch);
}

void BatchMaker::MakeForNodes(std::span<const table::Key> nodes, size_t lanes, size_t layers,
                              nn::GraphBatch& batch) {
  Begin(lanes, batch);
  batch.examples = nodes.size();
  for (uint32_t i = 0; i < lanes; ++i) {
    const auto start = [&](uint32_t lane) {
      return nodes.data() + LaneStart(nodes.size(), lane, static_cast<uint32_t>(lanes));
    };
    nn::GraphLane& lane = batch.lanes[i];
    lane.nodes.assign(start(i), start(i + 1));
    lane.examples = lane.nodes.size();
    batch.lane_starts.push_back(static_cast<uint32_t>(start(i + 1) - nodes.data()));
    lane.stream = 0;
  }
  neighbourhoods_.value().Gather(layers, false, batch);
  Finish(false, batch);
}

void BatchMaker::AddLabelledNodes(nn::GraphBatch& batch) {
  const Buffer<table::Key> nodes =
      Sources(std::span(picked_).subspan(next_example_, batch.examples));
  graph_.LookUp({.labels = true}, nodes, batch.seed_data);
  for (size_t i = 0; i < batch.lanes.size(); ++i)
    batch.lanes[i].nodes.assign(nodes.data() + batch.lane_starts[i],
                                nodes.data() + batch.lane_starts[i + 1]);
}

// word2vec draws each window's size. A pair here counts by its chance of being inside, and the
// pairs of a long walk add up to about 1.
void BatchMaker::AddWalks(nn::GraphBatch& batch) {
  const auto window = static_cast<size_t>(model_.options.window.value());
  const float unit = 1 / static_cast<float>(window * (window + 1) * walks_.stride);
  for (size_t i = 0, next = next_example_; i < batch.lanes.size(); ++i) {
    nn::GraphLane& lane = batch.lanes[i];
    nn::WeightedLists& pairs = true_pairs_[i];
    lane.nodes.clear();
    pairs.Clear();
    for (const size_t end = next + lane.examples; next < end; ++next) {
      const std::span<const table::Key> walk = walks_[next];
      const size_t first = lane.nodes.size();
      lane.nodes.insert(lane.nodes.end(), walk.begin(), walk.end());
      for (size_t centre = 0; centre < walk.size(); ++centre) {
        size_t at =
            pairs.Extend(std::min(centre, window) + std::min(walk.size() - 1 - centre, window));
        graph::ForEachContext(walk.size(), centre, window, [&](size_t place) {
          const size_t distance = std::max(place, centre) - std::min(place, centre);
          pairs.positions[at] = static_cast<uint32_t>(first + place);
          pairs.factors[at++] = static_cast<float>(window + 1 - distance) * unit;
        });
        pairs.EndList();
      }
    }
    lane.anchors = lane.nodes.size();
    lane.nodes.resize(2 * lane.anchors);
    std::copy_n(lane.nodes.data(), lane.anchors, lane.nodes.data() + lane.anchors);
  }
}

// One true partner for each anchor: an edge's other end, or for a network, a node nearby.
void BatchMaker::AddLinks(nn::GraphBatch& batch) {
  const bool network = model_.family == Family::kNetwork;

  for (size_t i = 0, next = next_example_; i < batch.lanes.size(); ++i) {
    nn::GraphLane& lane = batch.lanes[i];
    lane.anchors = lane.examples;
    lane.nodes.resize(lane.anchors);
    true_pairs_[i].Clear();
    Random random(lane.stream, Purpose::kLayer);
    for (size_t anchor = 0; anchor < lane.anchors; ++anchor, ++next) {
      graph::Edge link = picked_[next];
      if (!network && model_.direction == graph::Direction::kBoth && random.Below(2) == 0)
        std::swap(link.source, link.target);
      lane.nodes[anchor] = link.source;
      if (!network || walks_[next].size() > 1) {
        if (network) link.target = walks_[next][1 + random.Below(walks_[next].size() - 1)];
        if (network && link.target == link.source) link.target = walks_[next][1];
        true_pairs_[i].Add(static_cast<uint32_t>(lane.nodes.size() - lane.anchors), 1);
        lane.nodes.push_back(link.target);
      }
      true_pairs_[i].EndList();
    }
  }
}

// False partners have the type of the true ones that they stand against.
void BatchMaker::AddNegatives(nn::GraphBatch& batch) {
  const size_t shared = kSharedPerNegative * static_cast<size_t>(model_.options.negatives.value());
  graph::NodeData partners;
  if (graph_.schema().node_types.size() > 1) {
    Buffer<table::Key> nodes;
    for (const nn::GraphLane& lane : batch.lanes)
      nodes.insert(nodes.end(), lane.nodes.data() + lane.anchors,
                   lane.nodes.data() + lane.nodes.size());
    graph_.LookUp({.types = true}, nodes, partners);
  }
  struct Wanted {
    std::vector<graph::Spot> spots;
    std::vector<std::pair<nn::GraphLane*, size_t>> places;  // Where each run of `shared` goes.
  };
  std::map<int32_t, Wanted> wanted;
  // For each type that the current anchors have met: where its false partners are, and how much the
  // current anchor's true ones count.
  struct Pool {
    int32_t type;
    size_t first;
    float weight;
  };
  std::vector<Pool> pools;
  for (size_t i = 0, first_partner = 0; i < batch.lanes.size(); ++i) {
    nn::GraphLane& lane = batch.lanes[i];
    const nn::WeightedLists& truths = true_pairs_[i];
    const size_t own_first =
        std::exchange(first_partner, first_partner + lane.nodes.size() - lane.anchors);
    Random random(lane.stream, Purpose::kNegatives);
    const auto pool_of = [&](int32_t type) -> Pool& {
      const auto found = std::ranges::find(pools, type, &Pool::type);
      if (found != pools.end()) return *found;
      const graph::GlobalSampler& noise = SamplerOf({graph::Population::kNoise, type});
      Wanted& list = wanted[type];
      for (size_t n = 0; n < shared; ++n) list.spots.push_back(noise.Draw(random));
      list.places.emplace_back(&lane, lane.nodes.size());
      lane.nodes.resize(lane.nodes.size() + shared);
      return pools.emplace_back(Pool{type, lane.nodes.size() - shared - lane.anchors, 0});
    };
    const auto type_at = [&](size_t pair) {
      return partners.types.empty() ? graph::kAnyType
                                    : partners.types[own_first + truths.positions[pair]];
    };
    lane.pairs.Clear();
    for (size_t anchor = 0; anchor < lane.anchors; ++anchor) {
      if (anchor % kSharing == 0) pools.clear();
      const size_t begin = truths.offsets[anchor];
      const size_t end = truths.offsets[anchor + 1];
      for (size_t at = begin, to = lane.pairs.Extend(end - begin); at < end;) {
        const int32_t type = type_at(at);
        Pool& pool = pool_of(type);
        float weight = pool.weight;
        for (; at < end && type_at(at) == type; ++at, ++to) {
          lane.pairs.positions[to] = truths.positions[at];
          weight += lane.pairs.factors[to] = truths.factors[at];
        }
        pool.weight = weight;
      }
      for (Pool& pool : pools) {
        const float factor = -std::exchange(pool.weight, 0) / kSharedPerNegative;
        if (factor == 0) continue;
        const size_t first = lane.pairs.Extend(shared);
        for (size_t n = 0; n < shared; ++n) {
          lane.pairs.positions[first + n] = static_cast<uint32_t>(pool.first + n);
          lane.pairs.factors[first + n] = factor;
        }
      }
      lane.pairs.EndList();
    }
  }
  Buffer<graph::Edge> drawn;
  for (const auto& [type, list] : wanted) {
    SamplerOf({graph::Population::kNoise, type}).Pick(list.spots, drawn);
    for (size_t i = 0; i < drawn.size(); ++i) {
      const auto [lane, first] = list.places[i / shared];
      lane->nodes[first + i % shared] = drawn[i].source;
    }
  }

  for (const nn::GraphLane& lane : batch.lanes) {
    if (model_.family == Family::kNetwork) break;
    const std::span<const table::Key> nodes = lane.nodes;
    batch.uses[model_.nodes_table].Add(model_.family == Family::kLine ? nodes
                                                                      : nodes.first(lane.anchors));
    batch.uses[model_.contexts_table].Add(nodes.subspan(lane.anchors));
    for (nn::TableUses& uses : batch.uses) uses.EndLane();
  }
}

// A lane's triples share false entities, drawn evenly, for both their ends.
void BatchMaker::AddTriples(nn::GraphBatch& batch) {
  const graph::GlobalSampler& entities = SamplerOf({});
  const auto negatives = static_cast<size_t>(model_.options.negatives.value());
  std::vector<graph::Spot> spots;
  for (const nn::GraphLane& lane : batch.lanes) {
    Random random(lane.stream, Purpose::kNegatives);
    for (size_t n = 0; n < negatives && lane.examples != 0; ++n)
      spots.push_back(entities.Draw(random));
  }
  Buffer<graph::Edge> drawn;
  entities.Pick(spots, drawn);
  const graph::Edge* next_triple = picked_.data() + next_example_;
  const graph::Edge* next_false = drawn.data();
  for (nn::GraphLane& lane : batch.lanes) {
    lane.anchors = lane.examples;
    lane.nodes.resize(2 * lane.examples);
    for (size_t i = 0; i < lane.examples; ++i, ++next_triple) {
      lane.nodes[i] = next_triple->source;
      lane.nodes[lane.examples + i] = next_triple->target;
      batch.uses[model_.relations_table].Add(
          relations_[2 * static_cast<size_t>(next_triple->type)].key);
    }
    for (size_t n = 0; n < negatives && lane.examples != 0; ++n)
      lane.nodes.push_back(next_false++->source);
    batch.uses[model_.nodes_table].Add(lane.nodes);
    for (nn::TableUses& uses : batch.uses) uses.EndLane();
  }
}

void BatchMaker::Finish(bool with_names, nn::GraphBatch& batch) {
  for (size_t table = 0; table < batch.uses.size(); ++table) {
    table::KeyList& list = batch.tables[table];
    batch.uses[table].Plan(deduplicator_, list.keys);
    list.names.clear();
    // Exports need the names of nodes and relations. Contexts and features stay inside the model.
    if (!with_names || table == model_.features_table || table == model_.contexts_table) continue;
    if (table != model_.nodes_table) {
      for (const table::Key key : list.keys) list.names.push_back(relation_names_.at(key));
    } else if (graph_.schema().has_names) {
      graph_.LookUp({.names = true}, list.keys, batch.node_names);
      for (size_t i = 0; i < list.keys.size(); ++i)
        list.names.push_back(batch.node_names.names.BytesOf(i));
    }
  }
}

}  // namespace rowmill::models
