// The changes to a table that go through all its rows.

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/error.h"
#include "kernels/sparse/rows.h"
#include "table/table.h"

namespace rowmill::table {
namespace {

template <class Holds>
RowSet RowsWhere(ConstMatrix rows, const Holds& holds) {
  RowSet set;
  for (size_t i = 0; i < rows.rows; ++i) {
    if (holds(rows[i])) set.Insert(i);
  }
  return set;
}

}  // namespace

void Table::Respecify(TableSpec spec) {
  ROWMILL_CHECK(spec.width == spec_.width && spec.storage.type == spec_.storage.type);
  if (!spec.HasStateLike(spec_) || spec.storage != spec_.storage) {
    TrackChanges(std::nullopt);
    Reformat(spec, can_spill());
  }
  spec_ = std::move(spec);
}

void Table::Attach(std::shared_ptr<DiskTier> disk) {
  if (disk == nullptr || can_spill()) return;
  Reformat(spec_, true);
  disk_ = std::make_unique<DiskTable>(std::move(disk), format_.stride);
}

void Table::Reformat(const TableSpec& spec, bool spills) {
  const RowFormat format(spec, spills);
  const bool keeps_state = spec.HasStateLike(spec_);
  std::vector<float> weights(format.width);
  const auto convert = [&](const float* from, float* to) {
    std::copy_n(from, format.state_at + (keeps_state ? format.state_width : 0), to);
    format.SetUse(to, 1, format_.has_ages ? format_.LastStep(from) : step_);
    if (keeps_state) return;
    kernels::Widen(format.type, {from, 1, format_.stride}, nullptr,
                   {weights.data(), 1, weights.size()});
    spec.optimizer.InitialState(weights, to + format.state_at);
  };

  if (can_spill()) {
    std::vector<float> row(format.stride);
    auto disk = std::make_unique<DiskTable>(disk_->tier(), format.stride);
    disk_->Scan([&](const RowBlock& block) {
      RowBlock converted(format.stride);
      for (size_t i = 0; i < block.size(); ++i) {
        convert(block.words()[i], row.data());
        converted.Add(block.keys()[i], row.data(), block.name(i), block.changed_in(i));
      }
      disk->Add(converted);
    });
    disk_ = std::move(disk);
  }
  constexpr size_t kRowsBetweenReleases = 1 << 16;
  Region rows(std::max<size_t>(index_.size(), 1) * format.stride * sizeof(float));
  for (size_t i = 0; i < index_.size(); ++i) {
    convert(all_rows()[i], rows.as<float>() + i * format.stride);
    if (i % kRowsBetweenReleases == 0) rows_.Release(i * format_.stride * sizeof(float));
  }
  rows_ = std::move(rows);
  format_ = format;
}

void Table::Remove(std::span<const Key> keys) {
  std::vector<uint32_t> rows(keys.size());
  Fetch(keys, rows.data());
  RowSet leaving;
  for (const uint32_t row : rows) {
    if (row != kernels::kNoRow) leaving.Insert(row);
  }
  Drop(leaving);
}

void Table::KeepOnly(std::span<const Key> keys) {
  std::vector<Key> kept(keys.begin(), keys.end());
  std::ranges::sort(kept);
  const auto leaves = [&](Key key, const float* /*row*/) {
    return !std::ranges::binary_search(kept, key);
  };
  DropSpilled(leaves);
  RowSet leaving;
  index_.ForEach([&](Key key, size_t row) {
    if (leaves(key, nullptr)) leaving.Insert(row);
  });
  Drop(leaving);
}

void Table::CountAges(AgeCounts& ages) const {
  const auto add = [&](ConstMatrix rows) {
    for (size_t i = 0; i < rows.rows; ++i) ages.Add(AgeOf(rows[i]));
  };
  add(all_rows());
  if (can_spill()) disk_->Scan([&](const RowBlock& block) { add(block.words()); });
}

Age Table::ColdnessOf(const float* row) const {
  constexpr Age kScale = RowFormat::kMostUses * RowFormat::kMostUses;
  const uint32_t uses = std::max(format_.Uses(row), 1U);
  return (std::min(AgeOf(row), kNoAge / kScale - 2) + 1) * kScale / (uses * uses);
}

AgeCounts Table::WeighColdness() const {
  const ConstMatrix rows = all_rows();
  AgeCounts coldness;
  if (rows.rows == 0) return coldness;
  const size_t each =
      format_.stride * sizeof(float) + (index_.bytes() + names_.bytes()) / rows.rows;
  for (size_t i = 0; i < rows.rows; ++i) coldness.Add(ColdnessOf(rows[i]), each);
  return coldness;
}

void Table::Evict(Age cutoff) {
  if (cutoff == kNoAge) return;
  ROWMILL_CHECK(format_.has_ages);
  const auto is_old = [&](const float* row) { return AgeOf(row) >= cutoff; };
  DropSpilled([&](Key /*key*/, const float* row) { return is_old(row); });
  Drop(RowsWhere(all_rows(), is_old));
}

void Table::Spill(Age least_coldness) {
  const RowSet cold =
      RowsWhere(all_rows(), [&](const float* row) { return ColdnessOf(row) >= least_coldness; });
  if (cold.empty()) return;
  // The index gives them in about the order of their hashes, which suits the disk.
  Buffer<std::pair<Key, uint32_t>> leaving(cold.size() + 1);
  size_t count = 0;
  index_.ForEach([&](Key key, uint32_t row) {
    leaving[count] = {key, row};
    count += cold.contains(row) ? 1 : 0;
  });

  const size_t spilled_before = spilled();
  RowBlock block(format_.stride);
  try {
    for (size_t i = 0; i < count; ++i) {
      if (constexpr size_t kAhead = 8; i + kAhead < count)
        rowmill::Prefetch(all_rows()[leaving[i + kAhead].second], format_.stride * sizeof(float));
      CopyOut(leaving[i].first, leaving[i].second, block);
      if (!block.is_full() && i + 1 < count) continue;
      disk_->Add(block);
      block.Clear();
    }
  } catch (const std::exception&) {
    RowSet written;
    for (size_t i = 0; i < spilled() - spilled_before; ++i) written.Insert(leaving[i].second);
    Compact(written);
    throw;
  }
  Compact(cold);
}

void Table::Drop(const RowSet& leaving) {
  if (leaving.empty()) return;
  if (changes_) {
    index_.ForEach([&](Key key, size_t row) {
      if (leaving.contains(row) && !changes_->has_changed(row))
        changes_->NoteReplacing(key, format_, all_rows()[row]);
    });
  }
  Compact(leaving);
}

void Table::Compact(const RowSet& leaving) {
  const Matrix rows = all_rows();
  const Removal removal(leaving, rows.rows);
  const size_t row_bytes = format_.stride * sizeof(float);
  size_t from = 0;
  size_t to = 0;
  const auto move_up_to = [&](size_t end) {
    if (to != from) std::memmove(rows[to], rows[from], (end - from) * row_bytes);
    to += end - from;
    from = end + 1;
  };
  leaving.ForEach(move_up_to);
  move_up_to(rows.rows);
  rows_.Trim(to * row_bytes);
  names_.Remove(removal);
  index_.Remove(removal);
  if (changes_) changes_->Renumber(removal);
  ++arrangement_;
}

void Table::DropSpilled(FunctionRef<bool(Key key, const float* row)> leaves) {
  if (!can_spill()) return;
  std::vector<Key> keys;
  disk_->Scan([&](const RowBlock& block) {
    keys.clear();
    for (size_t i = 0; i < block.size(); ++i) {
      if (leaves(block.keys()[i], block.words()[i])) keys.push_back(block.keys()[i]);
    }
    disk_->Take(keys, [&](const RowBlock& taken) {
      for (size_t i = 0; i < taken.size(); ++i) {
        if (changes_ && taken.changed_in(i) != changes_->serial())
          changes_->NoteReplacing(taken.keys()[i], format_, taken.words()[i]);
      }
    });
  });
}

}  // namespace rowmill::table
