#include "table/keys/key_index.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/math.h"

namespace rowmill::table {

template <class Visit>
void KeyIndex::ForEachHome(std::span<const Key> keys, const Visit& visit) const {
  constexpr size_t kAhead = 128;
  std::array<size_t, kAhead> homes;
  const auto look_ahead = [&](size_t i) {
    if (i >= keys.size()) return;
    homes[i % kAhead] = HomeOf(keys[i]);
    Prefetch(lines() + homes[i % kAhead]);
  };
  for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) look_ahead(i);
  for (size_t i = 0; i < keys.size(); ++i) {
    const size_t home = homes[i % kAhead];
    look_ahead(i + kAhead);
    visit(i, home);
  }
}

void KeyIndex::Find(std::span<const Key> keys, uint32_t* rows) const {
  static_assert(kernels::kNoRow == uint32_t{0} - 1);
  // Sets rows[i] from one line, and returns whether the key may lie further on.
  const auto search = [&](size_t i, const Line& line) {
    const Key key = keys[i];
    uint32_t found = 0;
    // Backwards, since the empty entries come last and match key 0.
#pragma GCC unroll 5
    for (size_t e = kEntries; e-- > 0;) {
      uint32_t row = line.rows_plus_one[e];
      asm("" : "+r"(row));  // Once it is loaded, the choice is a conditional move and no branch.
      found = line.keys[e] == key ? row : found;
    }
    rows[i] = found - 1;
    return (found | (line.count ^ kEntries)) == 0;
  };

  // Up to a third of new keys find their line full. They wait while the next line is fetched.
  struct Waiting {
    size_t i;
    size_t line;
  };
  std::array<Waiting, 256> waiting;
  size_t count = 0;
  const auto go_on = [&](size_t i, size_t line) {
    const size_t goes_on = search(i, lines()[line]) ? 1 : 0;
    Prefetch(lines() + line + goes_on);
    waiting[count] = {i, line};
    count += goes_on;
  };
  const auto serve_waiting = [&] {
    for (const auto [i, line] : std::span(waiting).first(std::exchange(count, 0)))
      go_on(i, After(line));
  };
  ForEachHome(keys, [&](size_t i, size_t home) {
    go_on(i, home);
    while (count == waiting.size()) serve_waiting();
  });
  while (count != 0) serve_waiting();
}

// At most three quarters full.
size_t KeyIndex::LinesFor(size_t keys) { return DivideUp(keys * 4, kEntries * 3); }

void KeyIndex::Reserve(size_t count, ThreadPool& pool) {
  const size_t needed = LinesFor(count);
  if (needed <= line_count_) return;
  Rebuild(std::max(needed, GrownLines()), pool);
}

// Memory matters only once the index is large.
size_t KeyIndex::GrownLines() const {
  return bytes() >= 4 * kHugePage ? line_count_ * 3 / 2 : line_count_ * 2;
}

std::span<char> KeyIndex::ReserveAhead(size_t keys) {
  if (LinesFor(size_ + keys) <= line_count_ || bytes() > 16 * kHugePage) return {};
  return next_memory_.ReserveAhead(0, GrownLines() * sizeof(Line));
}

void KeyIndex::Append(std::span<const Key> keys, ThreadPool& pool) {
  constexpr size_t kKeysForAThread = 512;
  const size_t first_row = Extend(keys.size(), pool);
  // Most calls have a few keys, and even a loop of one range would cost more than they do.
  if (keys.size() <= kKeysForAThread) return Insert(keys, first_row, /*is_shared=*/false);
  pool.ForEachRange("add keys", keys.size(), kKeysForAThread, [&](size_t first, size_t count) {
    Insert(keys.subspan(first, count), first_row + first, count != keys.size());
  });
}

size_t KeyIndex::Extend(size_t count, ThreadPool& pool) {
  Reserve(size_ + count, pool);
  return std::exchange(size_, size_ + count);
}

void KeyIndex::Insert(std::span<const Key> keys, size_t first_row, bool is_shared) {
  ForEachHome(keys, [&](size_t i, size_t home) {
    Place(keys[i], home, static_cast<uint32_t>(first_row + i + 1), is_shared);
  });
}

void KeyIndex::KeysOfRows(uint32_t first, std::span<Key> keys, ThreadPool& pool) const {
  pool.ForEachRange("list keys", line_count_, kLinesForAThread, [&](size_t begin, size_t count) {
    // Copies, since a store of a key might change what the references lead to.
    const std::span<Key> out = keys;
    const uint32_t first_plus_one = first + 1;
    Key unwanted = 0;
    for (const Line& line : std::span(lines() + begin, count)) {
      for (size_t e = 0; e < kEntries; ++e) {
        const uint32_t i = line.rows_plus_one[e] - first_plus_one;
        *(i < out.size() ? &out[i] : &unwanted) = line.keys[e];
      }
    }
  });
}

// It keeps room for the rows that will take the others' places.
void KeyIndex::Remove(const Removal& removal) {
  size_ = removal.rows_after();
  Rebuild(std::clamp(LinesFor(size_ + size_ / 2), kFirstLines, line_count_), ThreadPool::InPlace(),
          &removal);
}

inline void KeyIndex::Place(Key key, size_t home, uint32_t row_plus_one, bool is_shared) {
  uint32_t entry = 0;
  if (is_shared) {
    while (true) {
      const std::atomic_ref count(lines()[home].count);
      entry = count.load(std::memory_order_relaxed);
      if (entry == kEntries) {
        home = After(home);
      } else if (count.compare_exchange_weak(entry, entry + 1, std::memory_order_relaxed)) {
        break;
      }
    }
  } else {
    while (lines()[home].count == kEntries) home = After(home);
    entry = lines()[home].count++;
  }
  lines()[home].keys[entry] = key;
  lines()[home].rows_plus_one[entry] = row_plus_one;
}

// Homes keep their order at any size, so the old lines are read and the new ones written from
// front to back, and the old memory is given up on the way: the two never exist whole at once.
void KeyIndex::Rebuild(size_t line_count, ThreadPool& pool, const Removal* removal) {
  Region old = std::exchange(memory_, std::move(next_memory_));
  memory_.Reserve(line_count * sizeof(Line));
  const size_t old_count = std::exchange(line_count_, line_count);
  const auto move = [&](std::span<const Line> old_lines, bool is_shared) {
    for (const Line& line : old_lines) {
      for (size_t e = 0; e < line.count; ++e) {
        size_t row = line.rows_plus_one[e] - 1;
        if (removal != nullptr) {
          if (removal->takes(row)) continue;
          row = removal->NewNumber(row);
        }
        Place(line.keys[e], HomeOf(line.keys[e]), static_cast<uint32_t>(row + 1), is_shared);
      }
    }
  };
  const size_t stretch = kHugePage / sizeof(Line) * static_cast<size_t>(pool.size());
  for (size_t at = 0; at < old_count; at += stretch) {
    const size_t count = std::min(stretch, old_count - at);
    pool.ForEachRange("grow index", count, kLinesForAThread, [&](size_t first, size_t some) {
      move({old.as<Line>() + at + first, some}, some != count);
    });
    old.Release((at + count) * sizeof(Line));
  }
}

}  // namespace rowmill::table
