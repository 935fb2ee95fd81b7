#include "graph/storage/neighbour_choice.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/math.h"
#include "base/random.h"
#include "base/sorting.h"
#include "base/text.h"
#include "graph/storage/even_choice.h"
#include "kernels/sparse/rows.h"

namespace rowmill::graph {
namespace {

constexpr size_t kAhead = 64;

// An edge's place in its adjacency, doubled, plus 1 for an in-edge.
using EdgeRef = uint64_t;

// The edges of one node that a query allows, numbered from 0 across a few runs.
class Candidates {
 public:
  Candidates(std::array<const Adjacency*, 2> sides, const NeighbourQuery& query)
      : sides_(sides), types_(query.types) {
    SortDistinct(types_);
  }

  void Prefetch(uint32_t row) const {
    for (const Adjacency* side : sides_) {
      if (side != nullptr && row != kernels::kNoRow) rowmill::Prefetch(side->offsets.address(row));
    }
  }

  void MoveTo(uint32_t row, double until) {
    runs_.clear();
    size_ = 0;
    for (size_t side = 0; side < 2 && row != kernels::kNoRow; ++side) {
      if (sides_[side] == nullptr) continue;
      const Adjacency::Range all = sides_[side]->RangeOf(row);
      if (types_.empty()) AddUntil(until, {.side = side, .row = all, .part = all});
      for (const uint32_t type : types_)
        AddUntil(until, {.side = side, .row = all, .part = sides_[side]->Narrow(all, type)});
    }
  }

  size_t size() const { return size_; }

  // Turns numbers into references.
  void Resolve(std::span<uint64_t> numbers) const {
    if (runs_.size() == 1) {
      const EdgeRef first = runs_[0].part.begin * 2 + runs_[0].side;
      for (uint64_t& number : numbers) number = first + number * 2;
      return;
    }
    for (uint64_t& number : numbers) number = RefOf(number);
  }

  float WeightOf(size_t number) const {
    const EdgeRef edge = RefOf(number);
    return sides_[edge & 1]->weights[edge / 2];
  }

  double TotalWeight() const {
    double total = 0;
    for (const Run& run : runs_) total += WeightOf(run);
    return total;
  }

  // The total is not 0.
  size_t AtWeight(double offset) const {
    size_t found = 0;
    for (const Run& run : runs_) {
      const double weight = WeightOf(run);
      if (weight > 0)
        found = run.first + sides_[run.side]->AtWeight(run.row, run.part, offset) - run.part.begin;
      if (offset < weight) break;
      offset -= weight;
    }
    return found;
  }

 private:
  struct Run {
    size_t side = 0;
    Adjacency::Range row;
    Adjacency::Range part;
    size_t first = 0;  // The number of its first edge.
  };

  // Later edges cut the run into pieces.
  void AddUntil(double until, Run run) {
    const Buffer<double>& times = sides_[run.side]->times;
    const size_t end = run.part.end;
    for (; run.part.begin < end; run.part.begin = run.part.end + 1) {
      run.part.end = until == HUGE_VAL ? end : run.part.begin;
      while (run.part.end < end && times[run.part.end] <= until) ++run.part.end;
      run.first = std::exchange(size_, size_ + run.part.size());
      if (run.part.size() != 0) runs_.push_back(run);
    }
  }

  double WeightOf(const Run& run) const { return sides_[run.side]->WeightOf(run.row, run.part); }
  EdgeRef RefOf(size_t number) const {
    const Run& run = *std::prev(std::ranges::upper_bound(runs_, number, {}, &Run::first));
    return (run.part.begin + number - run.first) * 2 + run.side;
  }

  std::array<const Adjacency*, 2> sides_;
  std::vector<uint32_t> types_;
  std::vector<Run> runs_;
  size_t size_ = 0;
};

// Each method writes the numbers of its choice to the start of `out`, and returns how many.
class Chooser {
 public:
  // Floyd's algorithm: every subset is equally likely, and the cost follows its size.
  size_t Subset(size_t size, Random& random, std::span<uint64_t> out) {
    Grow(size);
    for (size_t i = 0; i < out.size(); ++i) {
      const size_t last = size - out.size() + i;
      const size_t drawn = random.Below(last + 1);
      out[i] = IsTaken(drawn) ? last : drawn;
      Take(out[i]);
    }
    return Release(out);
  }

  // Each draw goes by weight among the edges not yet drawn. Drawing again after a repeat is quick
  // until the heavy edges are taken. Then the rest race, each with an exponential time.
  size_t WeightedSubset(const Candidates& edges, Random& random, std::span<uint64_t> out) {
    const double total = edges.TotalWeight();
    if (total == 0) return 0;
    Grow(edges.size());
    size_t count = 0;
    for (size_t tries = 0; count < out.size() && tries < 4 * out.size(); ++tries) {
      const size_t drawn = edges.AtWeight(random.Uniform() * total);
      if (!IsTaken(drawn)) Take(out[count++] = drawn);
    }
    ranked_.clear();
    for (size_t i = 0; i < edges.size() && count < out.size(); ++i) {
      const float weight = edges.WeightOf(i);
      if (weight > 0 && !IsTaken(i)) ranked_.emplace_back(-Log(1 - random.Uniform()) / weight, i);
    }
    return Release(out.first(count)) + TakeLowest(out.subspan(count));
  }

  size_t Heaviest(const Candidates& edges, std::span<uint64_t> out) {
    ranked_.clear();
    for (size_t i = 0; i < edges.size(); ++i) ranked_.emplace_back(-edges.WeightOf(i), i);
    return TakeLowest(out);
  }

 private:
  void Grow(size_t size) {
    if (size > taken_.size() * 64) taken_.resize(DivideUp(size, 64));
  }
  bool IsTaken(size_t i) const { return (taken_[i / 64] >> i % 64 & 1) != 0; }
  void Take(size_t i) { taken_[i / 64] |= uint64_t{1} << i % 64; }
  size_t Release(std::span<const uint64_t> numbers) {
    for (const uint64_t i : numbers) taken_[i / 64] = 0;
    return numbers.size();
  }
  size_t TakeLowest(std::span<uint64_t> out) {
    const size_t count = std::min(out.size(), ranked_.size());
    std::ranges::partial_sort(ranked_, ranked_.begin() + static_cast<ptrdiff_t>(count));
    for (size_t i = 0; i < count; ++i) out[i] = ranked_[i].second;
    return count;
  }

  std::vector<uint64_t> taken_;
  std::vector<std::pair<double, size_t>> ranked_;
};

size_t Choose(const NeighbourQuery& query, bool has_weights, const Candidates& edges, uint64_t draw,
              Chooser& chooser, std::span<uint64_t> out) {
  Random random(draw, Purpose::kNeighbours);
  const bool by_weight = has_weights && query.by_weight;
  switch (query.choice) {
    case NeighbourQuery::kWithReplacement: {
      const double total = by_weight ? edges.TotalWeight() : 1;
      if (total == 0) return 0;
      for (uint64_t& number : out)
        number = by_weight ? edges.AtWeight(random.Uniform() * total) : random.Below(edges.size());
      return out.size();
    }
    case NeighbourQuery::kWithoutReplacement:
      if (by_weight) return chooser.WeightedSubset(edges, random, out);
      if (out.size() < edges.size()) return chooser.Subset(edges.size(), random, out);
      break;
    case NeighbourQuery::kHeaviest:
      if (has_weights) return chooser.Heaviest(edges, out);
      break;
    case NeighbourQuery::kAll:
      break;
  }
  std::iota(out.begin(), out.end(), 0);
  return out.size();
}

// result.nodes holds references. Reading the edges only now lets their cache misses overlap.
void ReadEdges(std::array<const Adjacency*, 2> sides, Neighbours& result) {
  const std::span<table::Key> edges = result.nodes;
  for (size_t i = 0; i < result.weights.size(); ++i)
    result.weights[i] = sides[edges[i] & 1]->weights[edges[i] / 2];
  for (size_t i = 0; i < result.relations.size(); ++i)
    result.relations[i] = sides[edges[i] & 1]->TypeAt(edges[i] / 2) * 2 + (edges[i] & 1);

  // Both sides are equally wide.
  const Adjacency& first = *(sides[0] != nullptr ? sides[0] : sides[1]);
  const Adjacency& second = *(sides[1] != nullptr ? sides[1] : sides[0]);
  first.neighbours.With([&]<class T>(const T* outward) {
    const std::array keys = {outward, static_cast<const T*>(second.neighbours.address(0))};
    const auto address = [&](size_t i) { return keys[edges[i] & 1] + edges[i] / 2; };
    constexpr size_t kFarAhead = 96;  // Many edges share a cache line.
    for (size_t i = 0; i < std::min(kFarAhead, edges.size()); ++i) Prefetch(address(i));
    for (size_t i = 0; i < edges.size(); ++i) {
      if (i + kFarAhead < edges.size()) Prefetch(address(i + kFarAhead));
      edges[i] = *address(i);
    }
  });
}

}  // namespace

void ChooseNeighbours(const GraphSchema& schema, const Adjacency& out, const Adjacency* in,
                      const NeighbourQuery& query, std::span<const uint32_t> rows,
                      std::span<const uint64_t> draws, std::span<const double> until,
                      Neighbours& result) {
  const std::array sides = {in == nullptr || query.direction != Direction::kIn ? &out : nullptr,
                            query.direction != Direction::kOut ? in : nullptr};
  const bool has_relations = schema.edge_types.size() > 1 || sides[1] != nullptr;
  if (query.choice == NeighbourQuery::kWithoutReplacement && !schema.weighted && !has_relations &&
      query.types.empty() && until.empty() && query.count != 0 && query.count <= kMostEvenChoices &&
      rows.size() * query.count <= Graph::kMaxResult) {
    result.weights.clear();
    result.relations.clear();
    return ChooseEvenly(out, query.count, rows, draws, result);
  }

  Candidates edges(sides, query);
  thread_local Chooser chooser;
  result.offsets.resize(rows.size() + 1);
  result.degrees.resize(rows.size());
  result.offsets[0] = 0;
  for (size_t i = 0; i < std::min(kAhead, rows.size()); ++i) edges.Prefetch(rows[i]);
  size_t end = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + kAhead < rows.size()) edges.Prefetch(rows[i + kAhead]);
    edges.MoveTo(rows[i], until.empty() ? HUGE_VAL : until[i]);
    const size_t most = query.choice == NeighbourQuery::kAll || edges.size() == 0 ? edges.size()
                        : query.choice == NeighbourQuery::kWithReplacement
                            ? query.count
                            : std::min<size_t>(query.count, edges.size());
    if (end + most > result.nodes.size()) {
      if (end + most > Graph::kMaxResult)
        throw InputError("one request may give at most {} neighbours",
                         FormatCount(Graph::kMaxResult));
      result.nodes.resize(std::max(end + most, result.nodes.capacity()));
    }
    const std::span<uint64_t> room(result.nodes.data() + end, most);
    const size_t count = most == 0 ? 0
                                   : Choose(query, schema.weighted, edges,
                                            draws.empty() ? 0 : draws[i], chooser, room);
    edges.Resolve(room.first(count));
    end += count;
    result.offsets[i + 1] = static_cast<uint32_t>(end);
    result.degrees[i] = static_cast<uint32_t>(edges.size());
  }
  result.nodes.resize(end);
  result.weights.resize(schema.weighted ? end : 0);
  result.relations.resize(has_relations ? end : 0);
  ReadEdges(sides, result);
}

}  // namespace rowmill::graph
