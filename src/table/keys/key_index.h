// The hash index of a table.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/sparse/rows.h"
#include "table/keys/key.h"
#include "table/row_set.h"

namespace rowmill::table {

// A hash map from keys to row numbers. A lookup reads one cache line of five entries without a
// branch, and goes on to the next line only if that one is full. A large index costs 17 to 26
// bytes for each key.
class KeyIndex {
 public:
  KeyIndex() { Rebuild(kFirstLines); }

  size_t size() const { return size_; }
  size_t bytes() const { return line_count_ * sizeof(Line); }

  // Sets rows[i] to the row of keys[i], or to kNoRow.
  void Find(std::span<const Key> keys, uint32_t* rows) const;
  // Makes room for `count` keys in all.
  void Reserve(size_t count, ThreadPool& pool = ThreadPool::InPlace());
  // If so many more keys would make it grow, returns the memory that it will then move to. A large
  // index returns none, since the old and the new must not both take up memory.
  std::span<char> ReserveAhead(size_t keys);
  // The keys are new and distinct. They get the next row numbers, in order.
  void Append(std::span<const Key> keys, ThreadPool& pool = ThreadPool::InPlace());
  // The same in two stages, for a caller that shares out the second itself. Extend returns the
  // first new row number, and Insert gives `keys` those from `first_row` on.
  size_t Extend(size_t count, ThreadPool& pool);
  void Insert(std::span<const Key> keys, size_t first_row, bool is_shared);
  // Sets keys[i] to the key of row first + i. Reads the whole index.
  void KeysOfRows(uint32_t first, std::span<Key> keys,
                  ThreadPool& pool = ThreadPool::InPlace()) const;
  // Calls visit(key, row) for each, in no particular order.
  template <class Visit>
  void ForEach(const Visit& visit) const {
    for (const Line& line : std::span(lines(), line_count_)) {
      for (size_t e = 0; e < line.count; ++e) visit(line.keys[e], line.rows_plus_one[e] - 1);
    }
  }
  void Remove(const Removal& removal);

 private:
  static constexpr size_t kEntries = 5;
  static constexpr size_t kFirstLines = 64;
  static constexpr size_t kLinesForAThread = 1024;

  // All zeros is an empty line.
  struct alignas(kCacheLine) Line {
    std::array<Key, kEntries> keys;
    std::array<uint32_t, kEntries> rows_plus_one;
    uint32_t count;
  };

  Line* lines() const { return memory_.as<Line>(); }
  size_t HomeOf(Key key) const { return ScaleTo(Mix(key), line_count_); }
  size_t After(size_t line) const { return line + 1 == line_count_ ? 0 : line + 1; }
  // If `is_shared`, other threads may be placing keys too.
  void Place(Key key, size_t home, uint32_t row_plus_one, bool is_shared);
  static size_t LinesFor(size_t keys);
  size_t GrownLines() const;
  void Rebuild(size_t line_count, ThreadPool& pool = ThreadPool::InPlace(),
               const Removal* removal = nullptr);
  // Calls visit(i, home of keys[i]) once that line has been prefetched.
  template <class Visit>
  void ForEachHome(std::span<const Key> keys, const Visit& visit) const;

  Region memory_;
  Region next_memory_;
  size_t line_count_ = 0;
  size_t size_ = 0;
};

}  // namespace rowmill::table
