// How GraphBuilder takes edges. They wait in batches, so that their lookups overlap and threads can
// share them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/os/interrupt.h"
#include "data/cells/values.h"
#include "graph/builder/graph_builder.h"
#include "graph/builder/timeline.h"
#include "kernels/sparse/rows.h"

namespace rowmill::graph {
namespace {

constexpr size_t kEndsForAThread = 4096;
constexpr size_t kPrefetchAhead = 16;

}  // namespace

bool GraphBuilder::IsLeftOut(table::Key source, table::Key target,
                             std::optional<double> time) const {
  if (options_.before && time >= options_.before) return true;
  const std::unordered_set<table::Key>& nodes = options_.nodes_left_out;
  return !nodes.empty() && (nodes.contains(source) || nodes.contains(target));
}

[[gnu::always_inline]] inline void GraphBuilder::Queue(const Node& source, const Node& target,
                                                       uint16_t type, float weight,
                                                       std::optional<double> time,
                                                       EdgeBatch& batch) const {
  if (time) batch.hash_terms.push_back(std::bit_cast<uint64_t>(*time));
  batch.hash_terms.push_back(Mix(source.id.key) + target.id.key +
                             (uint64_t{std::bit_cast<uint32_t>(weight)} << 32));
  batch.is_weighted |= weight != 1;
  batch.has_names |= !source.id.name.empty() || !target.id.name.empty();
  batch.largest_key = std::max({batch.largest_key, source.id.key, target.id.key});

  const auto queue_end = [&](const Node& node, const Node& other, float stored, uint8_t side) {
    if (!Owns(node.id.key)) return false;
    if (!node.id.name.empty() && !filling_) {
      batch.names.resize(batch.keys.size());
      batch.names.push_back(node.id.name);
    }
    if (!graph_.times.empty()) batch.times.push_back(time.value_or(-HUGE_VAL));
    batch.keys.push_back(node.id.key);
    // The end is written straight to its place. A copy through the stack would stall.
    batch.ends.emplace_back() = {.other = other.id.key,
                                 .weight = stored,
                                 .record = batch.records,
                                 .node_type = node.type,
                                 .type = type,
                                 .side = side};
    return true;
  };
  const bool directed = graph_.schema.directed;
  const uint8_t side = directed ? 1 : source.id.key == target.id.key ? EdgeBatch::kNoSide : 0;
  const bool has_source = queue_end(source, target, weight, 0);
  const bool has_target = queue_end(target, source, directed ? weight : -weight, side);
  batch.records += has_source || has_target ? 1 : 0;
}

void GraphBuilder::AddEdge(Node source, Node target, uint32_t type, double weight,
                           std::optional<double> time) {
  const float stored = CheckedWeight(weight);
  ++edges_;
  last_edge_is_here_ = false;
  if (stored == 0 && options_.drops_weightless_edges) {
    graph_.summary.weightless_edges += filling_ ? 0 : 1;
    AddNode(source, false);
    AddNode(target, false);
    return;
  }
  const std::string_view type_name = edge_types_.NameOf(type);
  if (IsLeftOut(source.id.key, target.id.key, time) ||
      (options_.leaves_out_edge &&
       options_.leaves_out_edge(*this, source.id.key, target.id.key, type_name, time)))
    return;
  if (time && options_.timeline != nullptr)
    options_.timeline->AddEdge(source.id.key, target.id.key, type_name, *time);

  for (table::Id* id : {&source.id, &target.id}) {
    if (!id->name.empty() && !filling_) id->name = queued_names_.Copy(id->name);
  }
  const uint32_t records = queue_.records;
  Queue(source, target, static_cast<uint16_t>(type), stored, time, queue_);
  AbsorbTerms(queue_);
  last_edge_is_here_ = queue_.records != records;
  // Names are copied even for ends that are not kept, so the edges are counted and not the ends.
  if (2 * ++queued_edges_ >= kEndsForAThread * placing_threads_) FlushEdges();
}

bool GraphBuilder::PrepareEdge(const Node& source, const Node& target, std::string_view type,
                               double weight, std::optional<double> time, EdgeBatch& batch) const {
  const auto stored = static_cast<float>(weight);
  if (!(stored > 0 && weight <= data::kMaxWeight) || options_.leaves_out_edge ||
      options_.timeline != nullptr || batch.type_names.size() == GraphSchema::kMaxTypes)
    return false;
  const uint16_t number = batch.NumberType(type);
  ++batch.edges;
  if (!IsLeftOut(source.id.key, target.id.key, time))
    Queue(source, target, number, stored, time, batch);
  return true;
}

void GraphBuilder::AddEdges(EdgeBatch& batch) {
  if (batch.edges == 0) return;
  FlushEdges();
  edges_ += batch.edges;
  last_edge_is_here_ = false;
  Place(batch);
}

void GraphBuilder::AbsorbTerms(EdgeBatch& batch) {
  uint64_t hash = graph_.summary.content_hash;
  for (const uint64_t term : batch.hash_terms) hash = Mix(hash + term);
  graph_.summary.content_hash = hash;
  batch.hash_terms.clear();
}

void GraphBuilder::FlushEdges() {
  if (std::exchange(queued_edges_, 0) == 0) return;
  Place(queue_);
  queue_.Clear();
  queued_names_.Clear();
}

void GraphBuilder::Place(EdgeBatch& batch) {
  ThrowIfInterrupted();
  if (!filling_) {
    graph_.schema.weighted |= batch.is_weighted;
    graph_.schema.has_names |= batch.has_names;
    largest_key_ = std::max(largest_key_, batch.largest_key);
  }
  std::vector<uint16_t> types;
  for (const std::string_view name : batch.type_names)
    types.push_back(static_cast<uint16_t>(name.empty() ? 0 : EdgeType(name)));
  FindRows(batch);
  counts_[1].resize(graph_.schema.directed ? counts_[0].size() : 0, 0);
  // Each node belongs to one thread, so its edges stay in the order of the input.
  pool().ForEach("place edges", 1 + placing_threads_, [&](size_t task) {
    if (task == 0) return AbsorbTerms(batch);
    thread_local Buffer<uint32_t> own;
    PlaceEnds(batch, OwnPlaces(rows_, task - 1, own), types);
  });
  records_ += batch.records;
}

void GraphBuilder::FindRows(const EdgeBatch& batch) {
  const size_t count = batch.keys.size();
  rows_.resize(count);
  pool().ForEachRange("find nodes", count, kEndsForAThread / 2, [&](size_t first, size_t some) {
    graph_.index.Find(std::span(batch.keys).subspan(first, some), rows_.data() + first);
  });
  Buffer<table::Key> absent;
  std::vector<uint32_t> places;
  for (uint32_t i = 0; i < count; ++i) {
    if (rows_[i] != kernels::kNoRow) continue;
    absent.push_back(batch.keys[i]);
    places.push_back(i);
  }
  if (absent.empty()) return;
  Buffer<table::Key> fresh;
  Buffer<uint32_t> positions(absent.size());
  deduplicator_.Run(absent, positions.data(), fresh);
  for (size_t i = 0; i < places.size(); ++i)
    rows_[places[i]] = static_cast<Row>(keys_.size() + positions[i]);
  AppendNodes(fresh,
              [&](size_t i) { return batch.NameOfEnd(places[deduplicator_.occurrences()[i]]); });
}

std::span<const uint32_t> GraphBuilder::OwnPlaces(std::span<const Row> rows, size_t thread,
                                                  Buffer<uint32_t>& own) const {
  constexpr Row kRowsTogether = kCacheLine / sizeof(uint64_t);
  own.resize(rows.size() + 1);
  size_t count = 0;
  for (uint32_t i = 0, mask = placing_threads_ - 1; i < rows.size(); ++i) {
    own[count] = i;
    count += (rows[i] / kRowsTogether & mask) == thread ? 1 : 0;
  }
  return {own.data(), count};
}

// First each end's slot, then the ends: two loops whose cache misses overlap.
void GraphBuilder::PlaceEnds(const EdgeBatch& batch, std::span<const uint32_t> ends,
                             std::span<const uint16_t> types) {
  constexpr uint8_t kNoSide = EdgeBatch::kNoSide;
  thread_local Buffer<uint64_t> slots;
  slots.resize(ends.size());
  const auto side_of = [&](size_t i) { return batch.ends[ends[i]].side; };
  for (size_t i = 0; i < ends.size(); ++i) {
    if (const size_t ahead = i + kPrefetchAhead; ahead < ends.size())
      Prefetch(&counts_[side_of(ahead) & 1][rows_[ends[ahead]]]);
    if (side_of(i) != kNoSide) slots[i] = counts_[side_of(i)][rows_[ends[i]]]++;
  }
  const std::array sides = {&graph_.out, graph_.in ? &*graph_.in : nullptr};
  for (size_t i = 0; i < ends.size() && filling_; ++i) {
    if (const size_t ahead = i + kPrefetchAhead; ahead < ends.size() && side_of(ahead) != kNoSide)
      Prefetch(sides[side_of(ahead)]->neighbours.address(slots[ahead]));
    const EdgeBatch::End& end = batch.ends[ends[i]];
    if (end.node_type != kUntyped)
      graph_.types[rows_[ends[i]]] = static_cast<uint16_t>(end.node_type);
    if (end.side == kNoSide) continue;
    Adjacency& edges = *sides[end.side];
    if (slots[i] >= edges.neighbours.size()) ThrowChanged();
    edges.neighbours.Set(slots[i], end.other);
    if (!edges.types.empty()) edges.types[slots[i]] = types.empty() ? end.type : types[end.type];
    if (!edges.weights.empty()) edges.weights[slots[i]] = end.weight;
    if (!edges.records.empty())
      edges.records[slots[i]] = static_cast<uint32_t>(records_) + end.record;
    if (!edges.times.empty()) edges.times[slots[i]] = batch.times[ends[i]];
  }
}

}  // namespace rowmill::graph
