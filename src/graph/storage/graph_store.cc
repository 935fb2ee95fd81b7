#include "graph/storage/graph_store.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "graph/storage/neighbour_choice.h"
#include "kernels/sparse/rows.h"

namespace rowmill::graph {
namespace {

using kernels::kNoRow;

void RequireType(int64_t type, const std::vector<std::string>& types, const char* what) {
  const size_t count = std::max<size_t>(types.size(), 1);
  if (type < kAnyType || type >= static_cast<int64_t>(count))
    throw InputError("there is no {} type {}: the graph has {}, counted from 0", what, type, count);
}

void Gather(const std::vector<FeatureColumn>& columns, const std::vector<uint32_t>& wanted,
            std::span<const uint32_t> rows, std::vector<FeatureValues>& out) {
  out.resize(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] >= columns.size())
      throw InputError("there is no feature {}: the graph has {}, counted from 0", wanted[i],
                       columns.size());
    columns[wanted[i]].Gather(rows, out[i]);
  }
}

}  // namespace

double GraphRows::DegreeOf(size_t row, Direction direction) const {
  const auto of = [&](const Adjacency& edges) {
    return edges.WeightOf(edges.RangeOf(row), edges.RangeOf(row));
  };
  if (!in || direction == Direction::kOut) return of(out);
  return of(*in) + (direction == Direction::kBoth ? of(out) : 0);
}

// A population's members: the rows that have some length on it. Edges lie within their source's.
class GraphStore::Line {
 public:
  Line(const GraphRows& graph, const Population& population)
      : graph_(graph),
        population_(population),
        starts_(table::kBuckets + 1),
        totals_(table::kBuckets) {
    const size_t rows = graph.keys.size();
    size_t members = 0;
    bool all_ones = true;
    for (size_t row = 0; row < rows; ++row) {
      const double length = LengthOf(row);
      members += length > 0 ? 1 : 0;
      all_ones = all_ones && (length == 0 || length == 1);
    }
    // A list of the members is not worth its memory if nearly every row is one.
    const bool lists = members < (all_ones ? rows : rows * 2 / 3);
    members_.resize(lists ? members : 0);
    sums_.resize(all_ones ? 0 : lists ? members : rows);
    uint32_t next = 0;
    for (uint32_t bucket = 0; bucket < table::kBuckets; starts_[++bucket] = next) {
      for (uint32_t row = graph.bucket_starts[bucket]; row < graph.bucket_starts[bucket + 1];
           ++row) {
        const double length = LengthOf(row);
        if (lists && length == 0) continue;
        totals_[bucket] += length;
        if (lists) members_[next] = row;
        if (!all_ones) sums_[next] = totals_[bucket];
        ++next;
      }
    }
  }

  const std::vector<double>& totals() const { return totals_; }

  // The searches of a block advance together, so that their cache misses overlap.
  void Pick(std::span<const Spot> spots, Edge* out) const {
    constexpr size_t kBlock = 128;
    std::array<size_t, kBlock> places;
    std::array<size_t, kBlock> counts;
    for (size_t first = 0; first < spots.size(); first += kBlock) {
      const std::span<const Spot> block =
          spots.subspan(first, std::min(kBlock, spots.size() - first));
      size_t longest = 0;
      for (size_t i = 0; i < block.size(); ++i) {
        const auto [bucket, offset] = block[i];
        if (bucket >= table::kBuckets || !(offset >= 0 && offset < totals_[bucket]))
          throw InputError("there is no such place among the graph's nodes or edges");
        places[i] = starts_[bucket] + (sums_.empty() ? static_cast<size_t>(offset) : 0);
        counts[i] = sums_.empty() ? 1 : starts_[bucket + 1] - starts_[bucket];
        longest = std::max(longest, counts[i]);
      }
      const auto middle = [&](size_t i) {
        return &sums_[places[i] + std::max<size_t>(counts[i] / 2, 1) - 1];
      };
      for (; longest > 1; longest -= longest / 2) {
        for (size_t i = 0; i < block.size(); ++i) {
          const size_t half = counts[i] / 2;
          places[i] += half * static_cast<size_t>(*middle(i) <= block[i].offset);
          counts[i] -= half;
          Prefetch(middle(i));
        }
      }
      for (size_t i = 0; i < block.size(); ++i)
        Prefetch(members_.empty() ? graph_.keys.address(places[i]) : &members_[places[i]]);
      for (size_t i = 0; i < block.size(); ++i)
        out[first + i] = At(block[i], places[i] - starts_[block[i].bucket]);
    }
  }

 private:
  // `place` is the spot's member, counted within its bucket.
  Edge At(Spot spot, size_t place) const {
    const size_t first = starts_[spot.bucket];
    const size_t row = members_.empty() ? first + place : members_[first + place];
    if (!population_.of_edges()) return {.source = graph_.keys[row], .type = graph_.TypeOf(row)};

    const double rest = sums_.empty() ? spot.offset - static_cast<double>(place)
                                      : spot.offset - (place == 0 ? 0 : sums_[first + place - 1]);
    const Adjacency& out = graph_.out;
    const size_t edge = population_.measure == Population::kEdges
                            ? EdgesOf(row).begin + static_cast<size_t>(rest)
                            : out.AtWeight(out.RangeOf(row), EdgesOf(row), rest);
    return {.source = graph_.keys[row], .target = out.neighbours[edge], .type = out.TypeAt(edge)};
  }

  Adjacency::Range EdgesOf(size_t row) const {
    const Adjacency::Range all = graph_.out.RangeOf(row);
    return population_.type == kAnyType
               ? all
               : graph_.out.Narrow(all, static_cast<uint32_t>(population_.type));
  }

  double LengthOf(size_t row) const {
    if (population_.measure == Population::kEdges) return static_cast<double>(EdgesOf(row).size());
    if (population_.of_edges()) return graph_.out.WeightOf(graph_.out.RangeOf(row), EdgesOf(row));
    const auto part = static_cast<unsigned>(graph_.parts.empty() ? Part::kNone : graph_.parts[row]);
    if ((population_.type != kAnyType &&
         std::cmp_not_equal(graph_.TypeOf(row), population_.type)) ||
        (population_.parts != 0 && (population_.parts >> part & 1) == 0)) {
      return 0;
    }
    if (population_.measure == Population::kNoise) {
      const double degree = graph_.DegreeOf(row, Direction::kBoth);
      return std::sqrt(degree * std::sqrt(degree));
    }
    return population_.measure == Population::kNodes || graph_.weights.empty()
               ? 1
               : graph_.weights[row];
  }

  const GraphRows& graph_;
  Population population_;
  std::vector<uint32_t> starts_;  // Each bucket's first member.
  std::vector<double> totals_;
  Buffer<uint32_t> members_;  // Empty if every row counts as one.
  Buffer<double> sums_;       // Running lengths within a bucket. Empty if each is 1.
};

std::span<const uint32_t> GraphStore::RowsOf(std::span<const table::Key> nodes) const {
  thread_local Buffer<uint32_t> rows;
  rows.resize(nodes.size());
  rows_.index.Find(nodes, rows.data());
  return rows;
}

void GraphStore::FindNeighboursUntil(const NeighbourQuery& query, std::span<const table::Key> nodes,
                                     std::span<const uint64_t> draws, std::span<const double> until,
                                     Neighbours& out) const {
  for (const uint32_t type : query.types) RequireType(type, schema().edge_types, "edge");
  const bool random = query.choice >= NeighbourQuery::kWithReplacement;
  if (query.choice > NeighbourQuery::kWithoutReplacement || query.direction > Direction::kBoth ||
      (draws.size() != nodes.size() && (random || !draws.empty())) ||
      (until.size() != nodes.size() && !until.empty())) {
    throw InputError("the request for neighbours is malformed");
  }
  ChooseNeighbours(schema(), rows_.out, rows_.in ? &*rows_.in : nullptr, query, RowsOf(nodes),
                   draws, summary().has_node_times ? until : std::span<const double>(), out);
}

void GraphStore::LookUp(const NodeQuery& query, std::span<const table::Key> nodes,
                        NodeData& out) const {
  const std::span<const uint32_t> rows = RowsOf(nodes);
  out.types.resize(query.types ? rows.size() : 0);
  for (size_t i = 0; i < out.types.size(); ++i)
    out.types[i] = rows[i] == kNoRow ? kNoType : static_cast<int32_t>(rows_.TypeOf(rows[i]));
  out.degrees.resize(query.degrees ? rows.size() : 0);
  for (size_t i = 0; i < out.degrees.size(); ++i) {
    constexpr double kLargest = 1e30;
    out.degrees[i] =
        rows[i] == kNoRow
            ? 0
            : static_cast<float>(std::min(rows_.DegreeOf(rows[i], query.direction), kLargest));
  }
  out.times.resize(query.times ? rows.size() : 0);
  for (size_t i = 0; i < out.times.size(); ++i)
    out.times[i] = rows[i] == kNoRow || rows_.times.empty() ? HUGE_VAL : rows_.times[rows[i]];
  if (query.names) {
    rows_.names.Gather(rows, out.names);
  } else {
    out.names = {};
  }
  if (query.labels) {
    rows_.labels.Gather(rows, out.labels);
  } else {
    out.labels = {};
  }
  Gather(rows_.node_features, query.features, rows, out.features);
}

void GraphStore::FindEdges(const std::vector<uint32_t>& features, std::span<const Edge> edges,
                           EdgeData& out) const {
  Buffer<table::Key> sources(edges.size());
  std::ranges::transform(edges, sources.begin(), &Edge::source);
  const std::span<const uint32_t> rows = RowsOf(sources);
  Buffer<uint32_t> records(edges.size());
  out.types.resize(edges.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    RequireType(edges[i].type, schema().edge_types, "edge");
    const std::optional<size_t> at =
        rows[i] == kNoRow ? std::nullopt : rows_.out.Find(rows[i], edges[i].target, edges[i].type);
    out.types[i] = at ? static_cast<int32_t>(rows_.out.TypeAt(*at)) : kNoType;
    records[i] = at && !rows_.out.records.empty() ? rows_.out.records[*at] : kNoRow;
  }
  Gather(rows_.edge_features, features, records, out.features);
}

const GraphStore::Line& GraphStore::LineOf(const Population& population) const {
  if (population.measure > Population::kEdgeWeights) throw InputError("there is no such measure");
  population.of_edges() ? RequireType(population.type, schema().edge_types, "edge")
                        : RequireType(population.type, schema().node_types, "node");
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const Line>& line = lines_[population];
  if (line == nullptr) line = std::make_shared<Line>(rows_, population);
  return *line;
}

std::vector<double> GraphStore::Measure(const Population& population) const {
  return LineOf(population).totals();
}

void GraphStore::Pick(const Population& population, std::span<const Spot> spots,
                      Buffer<Edge>& out) const {
  const Line& line = LineOf(population);
  out.resize(spots.size());
  line.Pick(spots, out.data());
}

}  // namespace rowmill::graph
