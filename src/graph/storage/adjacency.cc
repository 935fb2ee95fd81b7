#include "graph/storage/adjacency.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <tuple>
#include <vector>

#include "base/os/interrupt.h"

namespace rowmill::graph {
namespace {

using Merged = FunctionRef<void(table::Key)>;

// These sort one row, write it from `to` on, and return where it ends.

size_t SortPlain(Adjacency& edges, Adjacency::Range row, size_t to, Merged merged) {
  edges.neighbours.With([&](auto* keys) {
    std::sort(keys + row.begin, keys + row.end);
    for (size_t i = row.begin, first = to; i < row.end; ++i) {
      if (to != first && keys[to - 1] == keys[i]) {
        merged(keys[i]);
      } else {
        keys[to++] = keys[i];
      }
    }
  });
  return to;
}

size_t SortRich(Adjacency& edges, Adjacency::Range row, size_t to, Merged merged) {
  struct Entry {
    uint32_t type;
    table::Key neighbour;
    double time;
    size_t place;  // Keeps repeats in the order of the input.
    float weight;
    uint32_t record;
  };
  thread_local std::vector<Entry> entries;
  entries.clear();
  for (size_t i = row.begin; i < row.end; ++i) {
    entries.push_back({.type = edges.TypeAt(i),
                       .neighbour = edges.neighbours[i],
                       .time = edges.times.empty() ? 0 : edges.times[i],
                       .place = i,
                       .weight = edges.weights.empty() ? 1 : edges.weights[i],
                       .record = edges.records.empty() ? 0 : edges.records[i]});
  }
  std::ranges::sort(entries, {},
                    [](const Entry& e) { return std::tie(e.type, e.neighbour, e.time, e.place); });
  for (size_t i = 0; i < entries.size(); ++to) {
    const Entry& first = entries[i];
    double forward = 0;
    double backward = 0;
    for (; i < entries.size() && entries[i].type == first.type &&
           entries[i].neighbour == first.neighbour && entries[i].time == first.time;
         ++i) {
      (std::signbit(entries[i].weight) ? backward : forward) += std::abs(entries[i].weight);
      if (&entries[i] != &first) merged(first.neighbour);
    }
    edges.neighbours.Set(to, first.neighbour);
    if (!edges.types.empty()) edges.types[to] = static_cast<uint16_t>(first.type);
    if (!edges.records.empty()) edges.records[to] = first.record;
    if (!edges.times.empty()) edges.times[to] = first.time;
    if (edges.weights.empty()) continue;
    edges.weights[to] = static_cast<float>(
        std::min<double>(std::max(forward, backward), std::numeric_limits<float>::max()));
  }
  return to;
}

// Moves some edges down, so that they begin at `to`.
void MoveDown(Adjacency& edges, Adjacency::Range from, size_t to) {
  if (to == from.begin) return;
  const auto move = [&](auto* values) {
    if (values != nullptr) std::copy(values + from.begin, values + from.end, values + to);
  };
  edges.neighbours.With(move);
  move(edges.types.data());
  move(edges.weights.data());
  move(edges.records.data());
  move(edges.times.data());
}

template <class T>
void Truncate(Buffer<T>& values, size_t size) {
  if (values.size() <= size) return;
  values.resize(size);
  values.shrink_to_fit();
}

}  // namespace

Adjacency::Range Adjacency::Narrow(Range row, uint32_t type) const {
  if (types.empty()) return type == 0 ? row : Range{row.begin, row.begin};
  const auto [first, last] =
      std::equal_range(types.data() + row.begin, types.data() + row.end, type);
  return {static_cast<size_t>(first - types.data()), static_cast<size_t>(last - types.data())};
}

size_t Adjacency::AtWeight(Range row, Range part, double offset) const {
  if (weights.empty()) return std::min(part.begin + static_cast<size_t>(offset), part.end - 1);
  const double* sums = running_weights.data();
  // Rounding must not lead past the last edge that has some weight.
  const double point =
      std::min(WeightBefore(row, part.begin) + offset, std::nextafter(sums[part.end - 1], 0.0));
  return static_cast<size_t>(std::upper_bound(sums + part.begin, sums + part.end - 1, point) -
                             sums);
}

std::optional<size_t> Adjacency::Find(size_t row, table::Key neighbour, int64_t type) const {
  for (Range rest = RangeOf(row); rest.size() != 0;) {
    const Range run = Narrow(rest, type < 0 ? TypeAt(rest.begin) : static_cast<uint32_t>(type));
    const size_t at = neighbours.With([&](const auto* keys) {
      return static_cast<size_t>(std::lower_bound(keys + run.begin, keys + run.end, neighbour) -
                                 keys);
    });
    if (at != run.end && neighbours[at] == neighbour) return at;
    rest.begin = type < 0 ? run.end : rest.end;
  }
  return std::nullopt;
}

// Threads sort runs of rows with about equal numbers of edges. The gaps that merging leaves between
// the runs are closed afterwards.
uint64_t Adjacency::Sort(ThreadPool& pool, FunctionRef<bool(size_t, table::Key)> counts) {
  constexpr size_t kEdgesOfARun = 1 << 16;
  struct Run {
    size_t first_row;
    Range edges;
  };
  const size_t rows = offsets.size() - 1;
  std::vector<Run> runs;
  for (size_t row = 0; row < rows; ++row) {
    if (runs.empty() || runs.back().edges.size() >= kEdgesOfARun)
      runs.push_back({row, RangeOf(row)});
    runs.back().edges.end = offsets[row + 1];
  }
  const auto end_row = [&](size_t i) { return i + 1 < runs.size() ? runs[i + 1].first_row : rows; };

  const bool is_plain = types.empty() && weights.empty() && records.empty() && times.empty();
  const auto sort = is_plain ? SortPlain : SortRich;
  std::atomic<uint64_t> dropped = 0;
  pool.ForEach("sort edges", runs.size(), [&](size_t i) {
    ThrowIfInterrupted();
    Run& run = runs[i];
    uint64_t own = 0;
    size_t end = run.edges.begin;
    for (size_t row = run.first_row; row < end_row(i); ++row) {
      const Range unsorted{offsets[row], row + 1 < end_row(i) ? offsets[row + 1] : run.edges.end};
      offsets.Set(row, end);
      end = sort(*this, unsorted, end, [&](table::Key key) { own += counts(row, key) ? 1 : 0; });
    }
    run.edges.end = end;
    dropped += own;
  });

  size_t end = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto [first_row, edges] = runs[i];
    MoveDown(*this, edges, end);
    for (size_t row = first_row; row < end_row(i); ++row)
      offsets.Set(row, offsets[row] - edges.begin + end);
    end += edges.size();
  }
  offsets.Set(offsets.size() - 1, end);
  neighbours.Truncate(end);
  Truncate(types, end);
  Truncate(weights, end);
  Truncate(records, end);
  Truncate(times, end);

  running_weights.resize(weights.size());
  for (size_t row = 0; row + 1 < offsets.size() && !weights.empty(); ++row) {
    double sum = 0;
    for (size_t i = offsets[row]; i < offsets[row + 1]; ++i) running_weights[i] = sum += weights[i];
  }
  return dropped;
}

size_t Adjacency::bytes() const {
  return neighbours.bytes() + types.size() * sizeof(uint16_t) +
         weights.size() * (sizeof(float) + sizeof(double)) + records.size() * sizeof(uint32_t) +
         times.size() * sizeof(double);
}

}  // namespace rowmill::graph
