// A table's rows on their way out, to a save or to the disk tier.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/sparse/rows.h"
#include "table/table.h"

namespace rowmill::table {
namespace {

// Turns rows as they are stored into RowPieces.
class Unpacker {
 public:
  Unpacker(const RowFormat& format, RowParts parts, RowVisitor visit)
      : format_(format), parts_(parts), visit_(visit) {}

  // `list` has been filled in.
  void operator()(ConstMatrix stored) {
    ConstMatrix weights = stored.Cols(0, format_.is_narrow() ? 0 : format_.width);
    if (parts_.weights && format_.is_narrow()) {
      widened_.Resize(stored.rows, format_.width);
      kernels::Widen(format_.type, stored, nullptr, widened_.view());
      weights = widened_.view();
    }
    last_steps_.resize(parts_.last_steps && format_.has_ages ? stored.rows : 0);
    for (size_t i = 0; i < last_steps_.size(); ++i) last_steps_[i] = format_.LastStep(stored[i]);
    visit_({stored.rows, list, weights, stored.Cols(format_.state_at, format_.state_width),
            last_steps_});
  }

  void Unpack(const RowBlock& block) {
    list.keys.assign(block.keys().begin(), block.keys().end());
    list.names.resize(parts_.names ? block.size() : 0);
    for (size_t i = 0; i < list.names.size(); ++i) list.names[i] = block.name(i);
    (*this)(block.words());
  }

  KeyList list;

 private:
  const RowFormat& format_;
  RowParts parts_;
  RowVisitor visit_;
  MatrixBuffer widened_;
  Buffer<uint32_t> last_steps_;
};

constexpr size_t kKeysAtOnce = 1 << 14;

}  // namespace

void Table::CopyOut(Key key, size_t row, RowBlock& block) const {
  std::string_view name;
  names_.Get(row, {&name, 1});
  block.Add(key, all_rows()[row], name,
            changes_ && changes_->has_changed(row) ? changes_->serial() : 0);
}

// Only the index knows the keys. Taking a share of them at a time keeps the extra memory to a byte
// for each row.
void Table::ScanMemory(RowParts parts, RowVisitor visit) const {
  const size_t rows = index_.size();
  const size_t share = std::max<size_t>(rows / 8 + 1, 1 << 17);
  Buffer<Key> keys;
  for (size_t first = 0; first < rows; first += share) {
    const size_t count = std::min(share, rows - first);
    keys.resize(parts.keys ? count : 0);
    if (parts.keys) index_.KeysOfRows(static_cast<uint32_t>(first), keys);
    ScanRows(first, count, keys.data(), parts, visit);
  }
}

void Table::ScanRows(size_t first, size_t count, const Key* keys, RowParts parts,
                     RowVisitor visit) const {
  const size_t piece = (size_t{64} << 10) / (format_.stride + 8) + 1;
  Unpacker unpack(format_, parts, visit);
  for (size_t done = 0; done < count; done += piece) {
    const size_t some = std::min(piece, count - done);
    unpack.list.keys.resize(parts.keys ? some : 0);
    if (parts.keys) std::copy_n(keys + done, some, unpack.list.keys.data());
    unpack.list.names.resize(parts.names ? some : 0);
    names_.Get(first + done, unpack.list.names);
    unpack(all_rows().Rows(first + done, some));
  }
}

std::vector<RowStream> Table::Cut(std::span<const size_t> bounds, ThreadPool& pool) const {
  const auto keys = std::make_shared<Buffer<Key>>(bounds.back() - bounds.front());
  index_.KeysOfRows(static_cast<uint32_t>(bounds.front()), *keys, pool);
  std::vector<RowStream> streams;
  for (size_t i = 0; i + 1 < bounds.size(); ++i) {
    const auto scan = [this, keys, skipped = bounds[i] - bounds.front(), first = bounds[i],
                       count = bounds[i + 1] - bounds[i]](RowParts parts, RowVisitor visit) {
      ScanRows(first, count, keys->data() + skipped, parts, visit);
    };
    streams.push_back({.spec = spec_, .scan = scan});
    // The counts of ids without rows go with the first row.
    if (bounds[i] == 0 && bounds[i + 1] != 0) streams.back().scan_counts = Whole().scan_counts;
  }
  return streams;
}

RowStream Table::Whole() const {
  const auto scan = [this](RowParts parts, RowVisitor visit) {
    ScanMemory(parts, visit);
    Unpacker unpack(format_, parts, visit);
    if (can_spill()) disk_->Scan([&](const RowBlock& block) { unpack.Unpack(block); });
  };
  return {spec_, scan, [this](CountVisitor visit) { counts_.Scan(false, visit); }};
}

void Table::TrackChanges(std::optional<SaveMark> since) {
  if (!since && !changes_) return;
  changes_.reset();
  if (since) changes_.emplace(*since, ++change_logs_, size());
  counts_.TrackChanges(since.has_value());
}

std::optional<Savable::Tracking> Table::tracking() const {
  if (!changes_ || !counts_.tracks_changes()) return std::nullopt;
  return Tracking{.since = changes_->since(),
                  .changed_weights = changes_->keys().size() * spec_.width,
                  .all_weights = size() * spec_.width};
}

RowStream Table::Changes() const {
  const ChangeLog& log = changes_.value();
  RowStream::Delta delta{.growth = static_cast<int64_t>(size() - log.rows_before()),
                         .replaced_digest = log.replaced_digest()};
  struct Places {
    std::vector<std::pair<uint32_t, Key>> in_memory;
    std::vector<Key> on_disk;
  };
  const auto places = std::make_shared<Places>();
  const std::span<Key> keys = log.keys();
  std::ranges::sort(keys);
  std::vector<uint32_t> rows(kKeysAtOnce);
  for (size_t first = 0; first < keys.size(); first += kKeysAtOnce) {
    const std::span<const Key> some =
        keys.subspan(first, std::min(kKeysAtOnce, keys.size() - first));
    Find(some, rows.data());
    std::vector<Key> missing;
    for (size_t i = 0; i < some.size(); ++i) {
      if (first + i != 0 && some[i] == keys[first + i - 1]) continue;
      rows[i] == kernels::kNoRow ? missing.push_back(some[i])
                                 : places->in_memory.push_back({rows[i], some[i]});
    }
    std::vector<Key>& on_disk = places->on_disk;
    const auto known = std::ssize(on_disk);
    if (spilled() != 0) {
      disk_->Copy(missing, [&](const RowBlock& block) {
        on_disk.insert(on_disk.end(), block.keys().begin(), block.keys().end());
      });
    }
    std::set_difference(missing.begin(), missing.end(), on_disk.begin() + known, on_disk.end(),
                        std::back_inserter(delta.removed));
  }
  std::ranges::sort(places->in_memory);

  const auto scan = [this, places](RowParts parts, RowVisitor visit) {
    Unpacker unpack(format_, parts, visit);
    RowBlock block(format_.stride);
    for (const auto& [row, key] : places->in_memory) {
      parts.names ? CopyOut(key, row, block) : block.Add(key, all_rows()[row], "", 0);
      if (!block.is_full() && row != places->in_memory.back().first) continue;
      unpack.Unpack(block);
      block.Clear();
    }
    if (can_spill())
      disk_->Copy(places->on_disk, [&](const RowBlock& read) { unpack.Unpack(read); });
  };
  return {spec_, scan, [this](CountVisitor visit) { counts_.Scan(true, visit); }, std::move(delta)};
}

}  // namespace rowmill::table
