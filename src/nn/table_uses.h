// Maps a sampled batch's ids to the rows that a step pulls.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/lanes.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/matrix.h"
#include "table/keys/deduplicator.h"

namespace rowmill::nn {

// Where a batch's lanes read one sparse table, and where they add their gradients.
//
// The first lane to use a key adds straight into that key's gradient row. Each later lane gets a
// spare row of its own, and Merge adds those in the order of the lane tree. So lanes run at once,
// and a key that only one of them uses is never copied, which matters for wide rows.
class TableUses {
 public:
  void Clear() {
    keys_.clear();
    lane_starts_.assign(1, 0);
  }
  // These go to the current lane.
  void Add(table::Key key) { keys_.emplace_back() = key; }
  void Add(std::span<const table::Key> keys) { AppendAll(keys, keys_); }
  // How many the current lane has.
  uint32_t lane_size() const { return static_cast<uint32_t>(keys_.size()) - lane_starts_.back(); }
  void EndLane() { lane_starts_.push_back(static_cast<uint32_t>(keys_.size())); }

  void Plan(table::Deduplicator& deduplicator, Buffer<table::Key>& distinct);

  // For each of the lane's uses, in order: its key's place among the distinct ones, and its row of
  // the gradient.
  const uint32_t* rows(size_t lane) const { return rows_.data() + lane_starts_[lane]; }
  const uint32_t* slots(size_t lane) const { return slots_.data() + lane_starts_[lane]; }
  // The rows of the gradient until it is merged: the distinct keys', then the spare ones.
  size_t slot_count() const { return slot_count_; }

  // The rows that this lane adds to.
  std::array<Matrix, 2> RowsOf(size_t lane, Matrix gradients) const;
  // Returns whether the sums that it made are finite.
  bool Merge(Matrix gradients, ThreadPool& pool) const;

 private:
  // Keys are dealt out to so many pieces, which can be merged at once.
  static constexpr size_t kPieces = 64;

  struct Addition {
    uint32_t from;
    uint32_t to;
  };
  struct Slot {
    uint32_t lane;
    uint32_t earlier;  // The same key's slot in the lane before, if it is a spare.
    uint32_t latest;   // For a key's first slot: its last so far.
  };

  Buffer<table::Key> keys_;
  std::vector<uint32_t> lane_starts_ = {0};
  Buffer<uint32_t> rows_;
  Buffer<uint32_t> slots_;
  size_t slot_count_ = 0;
  // Where each lane's first slots and spare slots begin.
  std::vector<uint32_t> first_starts_;
  std::vector<uint32_t> spare_starts_;
  Buffer<Slot> chains_;
  // For each piece, those of each depth of the lane tree.
  std::vector<std::vector<Addition>> additions_;
};

}  // namespace rowmill::nn
