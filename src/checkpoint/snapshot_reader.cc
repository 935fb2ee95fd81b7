#include "checkpoint/snapshot_reader.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/shard_writer.h"
#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"

namespace rowmill::checkpoint {
namespace {

constexpr size_t kPieceBytes = 256 << 10;

// Reads a tensor of names, each of which ends in a zero byte.
class NameReader {
 public:
  NameReader(const io::ReadableFile& file, const Tensor& tensor)
      : file_(file), offset_(tensor.offset), end_(tensor.offset + tensor.bytes()) {}

  // False if there are too few. The names hold until the next call.
  bool Next(std::span<std::string_view> names) {
    text_.erase(0, used_);
    for (auto whole = static_cast<size_t>(std::ranges::count(text_, '\0')); whole < names.size();) {
      const size_t more = std::min<uint64_t>(kPieceBytes / 4, end_ - offset_);
      if (more == 0) return false;
      text_.resize(text_.size() + more);
      char* added = text_.data() + text_.size() - more;
      file_.Read(std::exchange(offset_, offset_ + more), more, added);
      whole += static_cast<size_t>(std::count(added, added + more, '\0'));
    }
    used_ = 0;
    for (std::string_view& name : names) {
      name = text_.data() + used_;
      used_ += name.size() + 1;
    }
    return true;
  }

 private:
  const io::ReadableFile& file_;
  uint64_t offset_;
  uint64_t end_;
  std::string text_;
  size_t used_ = 0;
};

// A piece of a table as it was read, from which some rows are then dropped.
struct Piece {
  table::KeyList list;
  MatrixBuffer weights;
  MatrixBuffer state;
  Buffer<uint32_t> last_steps;

  template <class Keeps>
  void Keep(const Keeps& keeps) {
    size_t kept = 0;
    for (size_t i = 0; i < list.keys.size(); ++i) {
      if (!keeps(i) || kept++ == i) continue;
      list.keys[kept - 1] = list.keys[i];
      if (!list.names.empty()) list.names[kept - 1] = list.names[i];
      if (!last_steps.empty()) last_steps[kept - 1] = last_steps[i];
      for (const Matrix part : {weights.view(), state.view()})
        std::copy_n(part[i], part.cols, part[kept - 1]);
    }
    list.keys.resize(kept);
    list.names.resize(std::min(kept, list.names.size()));
    last_steps.resize(std::min(kept, last_steps.size()));
    weights.KeepRows(kept);
    state.KeepRows(kept);
  }
};

void AddNew(std::span<const table::Key> keys, table::KeyIndex& index) {
  std::vector<uint32_t> found(keys.size());
  index.Find(keys, found.data());
  std::vector<table::Key> added;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (found[i] == kernels::kNoRow) added.push_back(keys[i]);
  }
  index.Append(added);
}

}  // namespace

SnapshotReader::SnapshotReader(io::FileSystem& files, SavedTables saved, table::BucketRange buckets,
                               ThreadPool& pool)
    : saved_(std::move(saved)), buckets_(buckets), pool_(pool) {
  for (const ShardInfo& info : saved_.snapshot.shards) {
    if (!info.buckets.overlaps(buckets)) continue;
    const std::string path = io::JoinPath(saved_.folder, info.file);
    shards_.push_back({.path = path, .info = &info, .file = files.Open(path)});
    if (shards_.back().file == nullptr)
      throw MissingShard("{}: this part of the model is missing", path);
  }
  pool.ForEach("verify file", shards_.size(), [&](size_t i) {
    Shard& shard = shards_[i];
    try {
      Verify(shard);
    } catch (const InputError& error) {
      throw InputError("{}: the model is damaged: {}", shard.path, error.what());
    }
  });
}

void SnapshotReader::ReadTensor(const std::string& name, const std::string& dtype,
                                FunctionRef<void*(uint64_t)> room_for) const {
  for (const Shard& shard : shards_) {
    const auto found = shard.tensors.find(name);
    if (found == shard.tensors.end() || found->second.dtype != dtype) continue;
    const uint64_t bytes = found->second.bytes();
    if (bytes != 0) shard.file->Read(found->second.offset, bytes, room_for(bytes));
    return;
  }
  throw InputError("{}: the model is damaged: it lacks {}", saved_.folder, name);
}

void SnapshotReader::Verify(Shard& shard) const {
  const uint64_t size = shard.file->size();
  if (size != shard.info->bytes) {
    throw InputError("the file has {} bytes, expected {}", FormatCount(size),
                     FormatCount(shard.info->bytes));
  }
  Checksum checksum;
  std::vector<char> piece(std::min<uint64_t>(kPieceBytes, size));
  for (uint64_t offset = 0; offset < size; offset += piece.size()) {
    const size_t bytes = std::min<uint64_t>(piece.size(), size - offset);
    shard.file->Read(offset, bytes, piece.data());
    checksum.Add(piece.data(), bytes);
  }
  if (checksum.value() != shard.info->checksum) throw InputError("the file fails its checksum");

  shard.tensors = ReadSafetensorsHeader(*shard.file);
  for (size_t table = 0; table < saved_.specs.size(); ++table) {
    const table::TableSpec& spec = saved_.specs[table];
    const auto has = [&](std::string_view part, std::string_view dtype,
                         const std::vector<uint64_t>& shape) {
      const Tensor& tensor = shard.tensors[TensorName(spec, part)];
      return tensor.dtype == dtype &&
             (shape.empty() ? tensor.shape.size() == 1 : tensor.shape == shape);
    };
    const bool is_delta = shard.info->is_delta;
    const uint64_t rows = is_delta
                              ? shard.tensors[TensorName(spec, "keys")].bytes() / sizeof(table::Key)
                              : static_cast<uint64_t>(shard.info->rows[table]);
    const table::Storage& storage = spec.storage;
    if (!has("keys", "U64", {rows}) ||
        !has("weights", TensorType(storage.type), {rows, spec.width}) ||
        !has("state", "F32", {rows, spec.state_width()}) || !has("names", "U8", {}) ||
        (storage.type == kernels::RowType::kInt8 && !has("scales", "BF16", {rows})) ||
        (storage.eviction.is_on() && !has("last_steps", "U32", {rows})) ||
        (storage.min_count > 1 && !has("counts", "U64", {})) ||
        (is_delta && !has("removed", "U64", {}))) {
      throw InputError("table '{}' is not as the manifest describes it", Printable(spec.name));
    }
  }
}

void SnapshotReader::Read(size_t table, bool with_state, table::RowVisitor visit) const {
  Scan(table, {.keys = true, .names = true, .weights = true, .state = with_state}, visit);
}

MatrixBuffer SnapshotReader::ReadDense(size_t table, bool with_state) const {
  const table::TableSpec& spec = saved_.specs[table];
  MatrixBuffer buffer;
  buffer.Resize(spec.dense_rows, spec.width + (with_state ? spec.state_width() : 0));
  const Matrix all = buffer.view();
  kernels::Zero(all);
  Read(table, with_state, [&](const table::RowPiece& rows) {
    for (size_t i = 0; i < rows.count; ++i) {
      if (rows.list.keys[i] >= all.rows) continue;
      float* const state = std::copy_n(rows.weights[i], spec.width, all[rows.list.keys[i]]);
      std::copy_n(rows.state[i], rows.state.cols, state);
    }
  });
  return buffer;
}

// The newest shard is read first, so a key's rows in older shards can be skipped.
void SnapshotReader::Scan(size_t table, table::RowParts parts, table::RowVisitor visit) const {
  table::KeyIndex replaced;
  for (size_t i = shards_.size(); i-- > 0;) {
    const Shard& shard = shards_[i];
    if (!shard.info->is_delta) continue;
    ReadShard(shard, table, parts, &replaced, visit);
    for (const char* part : {"keys", "removed"})
      ReadList(shard, table, part,
               [&](std::span<const table::Key> keys) { AddNew(keys, replaced); });
  }
  for (const Shard& shard : shards_) {
    if (!shard.info->is_delta)
      ReadShard(shard, table, parts, replaced.size() == 0 ? nullptr : &replaced, visit);
  }
}

table::RowStream SnapshotReader::Stream(size_t table) const {
  const auto scan_counts = [this, table](table::CountVisitor visit) {
    table::AdmissionCounter counts;
    for (const Shard& shard : shards_)
      ReadCounts(shard, table, [&](std::span<const uint64_t> entries) { counts.Restore(entries); });
    counts.Scan(false, visit);
  };
  return {.spec = saved_.specs[table],
          .scan = [this, table](table::RowParts parts,
                                table::RowVisitor visit) { Scan(table, parts, visit); },
          .scan_counts = scan_counts};
}

void SnapshotReader::ReadShard(const Shard& shard, size_t table, table::RowParts parts,
                               const table::KeyIndex* replaced, table::RowVisitor visit) const {
  const table::TableSpec& spec = saved_.specs[table];
  const auto tensor = [&](std::string_view part) -> const Tensor& {
    return shard.tensors.at(TensorName(spec, part));
  };
  const uint64_t rows = tensor("keys").shape[0];
  const size_t piece_rows = kPieceBytes / sizeof(float) / (spec.width + 16) + 1;
  const table::RowFormat format(spec);
  NameReader names(*shard.file, tensor("names"));
  Piece piece;
  MatrixBuffer stored;
  Buffer<char> bytes;
  Buffer<uint32_t> found;
  for (uint64_t first = 0; first < rows; first += piece_rows) {
    const size_t count = std::min<uint64_t>(piece_rows, rows - first);
    const auto read = [&](std::string_view part, void* out) {
      const size_t row_bytes = tensor(part).bytes() / rows;
      shard.file->Read(tensor(part).offset + first * row_bytes, count * row_bytes, out);
    };
    // Puts each row's bytes of `part` this far into its row of `stored`.
    const auto read_stored = [&](std::string_view part, size_t at) {
      const size_t row_bytes = tensor(part).bytes() / rows;
      bytes.resize(count * row_bytes);
      read(part, bytes.data());
      for (size_t i = 0; i < count; ++i)
        std::copy_n(&bytes[i * row_bytes], row_bytes,
                    reinterpret_cast<char*>(stored.view()[i]) + at);
    };
    piece.list.keys.resize(count);
    read("keys", piece.list.keys.data());
    piece.list.names.resize(parts.names ? count : 0);
    if (!names.Next(piece.list.names))
      throw InputError("{}: the model is damaged: names are missing", shard.path);
    piece.weights.Resize(count, parts.weights ? spec.width : 0);
    if (parts.weights && format.is_narrow()) {
      const size_t scale_bytes = kernels::StoredBytes(format.type, 0);
      stored.Resize(count, format.state_at);
      if (scale_bytes != 0) read_stored("scales", 0);
      read_stored("weights", scale_bytes);
      kernels::Widen(format.type, stored.view(), nullptr, piece.weights.view());
    } else if (parts.weights) {
      read("weights", piece.weights.view().data);
    }
    piece.state.Resize(count, parts.state ? spec.state_width() : 0);
    if (parts.state) read("state", piece.state.view().data);
    piece.last_steps.resize(parts.last_steps && spec.storage.eviction.is_on() ? count : 0);
    if (!piece.last_steps.empty()) read("last_steps", piece.last_steps.data());

    if (buckets_ != table::BucketRange())
      piece.Keep([&](size_t i) { return buckets_.contains(table::BucketOf(piece.list.keys[i])); });
    if (replaced != nullptr) {
      found.resize(piece.list.keys.size());
      replaced->Find(piece.list.keys, found.data());
      piece.Keep([&](size_t i) { return found[i] == kernels::kNoRow; });
    }
    visit({.count = piece.list.keys.size(),
           .list = piece.list,
           .weights = piece.weights.view(),
           .state = piece.state.view(),
           .last_steps = piece.last_steps});
  }
}

void SnapshotReader::ReadList(const Shard& shard, size_t table, std::string_view part,
                              FunctionRef<void(std::span<const uint64_t>)> visit) const {
  const auto tensor = shard.tensors.find(TensorName(saved_.specs[table], part));
  const uint64_t size =
      tensor == shard.tensors.end() ? 0 : tensor->second.bytes() / sizeof(table::Key);
  Buffer<uint64_t> values;
  for (uint64_t first = 0; first < size; first += values.size()) {
    values.resize(std::min<uint64_t>(kPieceBytes / sizeof(table::Key), size - first));
    shard.file->Read(tensor->second.offset + first * sizeof(table::Key),
                     values.size() * sizeof(table::Key), values.data());
    visit(values);
  }
}

void SnapshotReader::ReadCounts(const Shard& shard, size_t table, table::CountVisitor visit) const {
  ReadList(shard, table, "counts", [&](std::span<const table::AdmissionCounter::Entry> entries) {
    std::vector<table::AdmissionCounter::Entry> own(entries.begin(), entries.end());
    std::erase_if(own, [&](auto entry) {
      return !buckets_.contains(table::AdmissionCounter::BucketOfEntry(entry));
    });
    visit(own);
  });
}

void SnapshotReader::Load(size_t table, table::Table& into, FunctionRef<void()> after_piece) const {
  ROWMILL_CHECK(into.size() == 0);
  // Each file's rows can have their place at once, unless some are to be left out or replaced.
  const auto is_delta = [](const Shard& shard) { return shard.info->is_delta; };
  if (pool_.size() > 1 && shards_.size() > 1 && buckets_ == table::BucketRange() &&
      !into.can_spill() && std::ranges::none_of(shards_, is_delta)) {
    LoadFilesAtOnce(table, into, after_piece);
  } else {
    if (!into.can_spill())
      into.Reserve(saved_.snapshot.RowsOf(table) * (buckets_.end - buckets_.begin) /
                   table::kBuckets);
    CatchUp(table, into, after_piece);
  }
  if (into.spec().IsSavedLike(saved_.specs[table]) && !saved_.snapshot.shards.empty())
    into.TrackChanges(table::SaveMark{saved_.snapshot.shards.back().checksum, table});
}

void SnapshotReader::LoadFilesAtOnce(size_t table, table::Table& into,
                                     FunctionRef<void()> after_piece) const {
  std::vector<size_t> rows;
  rows.reserve(shards_.size());
  for (const Shard& shard : shards_) rows.push_back(static_cast<size_t>(shard.info->rows[table]));
  into.RestoreParts(rows, pool_, [&](size_t i, table::RowVisitor visit) {
    ReadShard(shards_[i], table, PartsFor(table, into), nullptr, [&](const table::RowPiece& piece) {
      visit(piece);
      after_piece();
    });
  });
  for (const Shard& shard : shards_) RestoreCounts(shard, table, into);
}

table::RowParts SnapshotReader::PartsFor(size_t table, const table::Table& into) const {
  ROWMILL_CHECK(into.spec().width == saved_.specs[table].width);
  return {.keys = true,
          .names = true,
          .weights = true,
          .state = into.spec().HasStateLike(saved_.specs[table]),
          .last_steps = true};
}

void SnapshotReader::RestoreCounts(const Shard& shard, size_t table, table::Table& into) const {
  if (into.spec().storage.min_count > 1)
    ReadCounts(shard, table,
               [&](std::span<const uint64_t> entries) { into.RestoreCounts(entries); });
}

void SnapshotReader::Load(size_t table, table::DenseTable& into) const {
  size_t rows = 0;
  Read(table, into.spec().HasStateLike(saved_.specs[table]), [&](const table::RowPiece& piece) {
    into.Restore(piece);
    rows += piece.count;
  });
  // A save of pretrained vectors has none of these rows for a delta to replace.
  if (into.spec().IsSavedLike(saved_.specs[table]) && rows == into.weights().rows &&
      !saved_.snapshot.shards.empty())
    into.TrackChanges(table::SaveMark{saved_.snapshot.shards.back().checksum, table});
}

void SnapshotReader::CatchUp(size_t table, table::Table& into,
                             FunctionRef<void()> after_piece) const {
  const table::RowParts parts = PartsFor(table, into);
  into.TrackChanges(std::nullopt);
  for (const Shard& shard : shards_) {
    std::vector<table::Key> removed;
    ReadList(shard, table, "removed", [&](std::span<const table::Key> keys) {
      removed.insert(removed.end(), keys.begin(), keys.end());
    });
    if (!removed.empty()) into.Remove(removed);
    ReadShard(shard, table, parts, nullptr, [&](const table::RowPiece& rows) {
      shard.info->is_delta ? into.Assign(rows.list, rows.weights, rows.state, rows.last_steps)
                           : into.Restore(rows.list, rows.weights, rows.state, rows.last_steps);
      after_piece();
    });
    RestoreCounts(shard, table, into);
  }
}

}  // namespace rowmill::checkpoint
