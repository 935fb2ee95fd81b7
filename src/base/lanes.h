// Divides a batch into lanes, so that sums do not depend on the number of threads or workers.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace rowmill {

// A run of lanes. A lane is one slice of every batch. Gradients are summed in row order within a
// lane, and across lanes in the binary tree that left() and right() define, so the result does not
// depend on who computes which subtree.
struct LaneRange {
  uint32_t begin = 0;
  uint32_t end = 0;

  constexpr uint32_t size() const { return end - begin; }
  constexpr LaneRange left() const { return {begin, begin + (size() + 1) / 2}; }
  constexpr LaneRange right() const { return {left().end, end}; }
  // How many partial sums are alive at once while the tree is summed depth first.
  constexpr uint32_t depth() const { return std::bit_width(size()); }
  bool operator==(const LaneRange&) const = default;
};

// The subtree that belongs to worker `rank` of `workers`. Empty for ranks beyond the lane count.
// The workers that have lanes form the top of the tree, LaneRange{0, min(workers, lanes)}.
constexpr LaneRange LanesOf(uint32_t rank, uint32_t workers, uint32_t lanes) {
  if (rank >= lanes) return {lanes, lanes};
  LaneRange mine{0, lanes};
  for (LaneRange team{0, workers < lanes ? workers : lanes}; team.size() > 1;) {
    const bool is_left = rank < team.left().end;
    team = is_left ? team.left() : team.right();
    mine = is_left ? mine.left() : mine.right();
  }
  return mine;
}

// The first of a batch's `rows` that lies in `lane` or beyond.
constexpr size_t LaneStart(size_t rows, uint32_t lane, uint32_t lanes) {
  return rows * lane / lanes;
}

}  // namespace rowmill
