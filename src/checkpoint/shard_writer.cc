#include "checkpoint/shard_writer.h"

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "kernels/elementwise.h"

namespace rowmill::checkpoint {
namespace {

using kernels::RowType;

// Each tensor is one pass over a table's stream, so a save needs no copy of the table.
class ShardWriter {
 public:
  ShardWriter(io::WritableFile& file, ShardInfo& info) : file_(file), info_(info) {}

  void Write(std::span<const table::RowStream> tables) {
    for (size_t i = 0; i < tables.size(); ++i) Plan(tables[i], i);
    // Wider elements come first, so that all are aligned.
    std::stable_sort(parts_.begin(), parts_.end(), [](const Part& a, const Part& b) {
      return a.tensor.element_bytes() > b.tensor.element_bytes();
    });
    std::vector<std::pair<std::string, Tensor>> tensors;
    tensors.reserve(parts_.size());
    for (const Part& part : parts_) tensors.emplace_back(part.name, part.tensor);
    Append(std::span<const char>(SafetensorsHeader(tensors)));
    for (const Part& part : parts_) {
      const uint64_t end = info_.bytes + part.tensor.bytes();
      if (info_.bytes != end) part.write();
      ROWMILL_CHECK(info_.bytes == end);
    }
    Flush();
    info_.checksum = checksum_.value();
  }

 private:
  static constexpr size_t kPieceBytes = 256 << 10;

  struct Part {
    std::string name;
    Tensor tensor;
    std::function<void()> write;
  };

  void Plan(const table::RowStream& table, size_t number) {
    const table::TableSpec& spec = table.spec;
    uint64_t rows = 0;
    uint64_t name_bytes = 0;
    table.scan({.names = true}, [&](const table::RowPiece& piece) {
      rows += piece.count;
      for (const std::string_view name : piece.list.names) name_bytes += name.size() + 1;
    });
    const auto add = [&](std::string_view part, Tensor tensor, std::function<void()> write) {
      parts_.push_back(
          {.name = TensorName(spec, part), .tensor = std::move(tensor), .write = std::move(write)});
    };
    const auto add_rows = [&](std::string_view part, const Tensor& tensor, table::RowParts needed,
                              auto write) {
      add(part, tensor, [&table, needed, write] { table.scan(needed, write); });
    };

    add_rows(
        "keys", {"U64", {rows}}, {.keys = true, .weights = true},
        [this, &spec, number](const table::RowPiece& piece) { WriteKeys(spec, number, piece); });
    const RowType type = spec.storage.type;
    const size_t scale_bytes = kernels::StoredBytes(type, 0);
    add_rows("weights", {TensorType(type), {rows, spec.width}}, {.weights = true},
             [=, this, &spec](const table::RowPiece& piece) {
               WriteStored(spec, type, piece.weights, scale_bytes, SIZE_MAX);
             });
    if (scale_bytes != 0) {
      add_rows("scales", {"BF16", {rows}}, {.weights = true},
               [=, this, &spec](const table::RowPiece& piece) {
                 WriteStored(spec, type, piece.weights, 0, scale_bytes);
               });
    }
    add_rows("state", {"F32", {rows, spec.state_width()}}, {.state = true},
             [this, &spec](const table::RowPiece& piece) {
               WriteStored(spec, RowType::kFp32, piece.state, 0, SIZE_MAX);
             });
    add_rows("names", {"U8", {name_bytes}}, {.names = true},
             [this](const table::RowPiece& piece) { WriteNames(piece); });
    if (spec.storage.eviction.is_on()) {
      add_rows("last_steps", {"U32", {rows}}, {.last_steps = true},
               [this](const table::RowPiece& piece) { Append(piece.last_steps); });
    }
    if (spec.storage.min_count > 1) {
      using Entries = std::span<const table::AdmissionCounter::Entry>;
      uint64_t entries = 0;
      table.scan_counts([&](Entries some) { entries += some.size(); });
      add("counts", {"U64", {entries}},
          [this, &table] { table.scan_counts([this](Entries some) { Append(some); }); });
    }

    info_.rows.push_back(table.delta ? table.delta->growth : static_cast<int64_t>(rows));
    if (!table.delta) return;
    const std::span<const table::Key> removed = table.delta->removed;
    add("removed", {"U64", {removed.size()}}, [this, removed] { Append(removed); });
    info_.digest -= table.delta->replaced_digest;
    info_.is_delta = true;
  }

  void WriteKeys(const table::TableSpec& spec, size_t number, const table::RowPiece& piece) {
    for (size_t i = 0; i < piece.count; ++i)
      info_.digest += table::RowDigest(number, piece.list.keys[i], {piece.weights[i], spec.width});
    Append(std::span<const table::Key>(piece.list.keys));
  }

  // Writes the bytes from `begin` up to `end` of each row as `type` stores it.
  void WriteStored(const table::TableSpec& spec, RowType type, ConstMatrix values, size_t begin,
                   size_t end) {
    const size_t row_bytes = kernels::StoredBytes(type, values.cols);
    end = std::min(end, row_bytes);
    stored_.Resize(values.rows, DivideUp(row_bytes, sizeof(float)));
    kernels::Narrow(type, values, nullptr, nullptr, stored_.view());
    const ConstMatrix packed = type == RowType::kFp32 ? stored_.view() : values;
    ROWMILL_CHECK(packed.stride == packed.cols);
    if (!kernels::AllFinite({packed.data, packed.rows * packed.cols})) {
      throw Error(
          "training has diverged: table '{}' is no longer finite, and was not saved. Lower --lr "
          "or --dense-lr, or set --clip",
          Printable(spec.name));
    }
    const ConstMatrix stored = stored_.view();
    if (end - begin == stored.cols * sizeof(float))
      return Append(std::span(stored.data, stored.rows * stored.cols));
    for (size_t i = 0; i < stored.rows; ++i)
      Append(std::span(reinterpret_cast<const char*>(stored[i]) + begin, end - begin));
  }

  void WriteNames(const table::RowPiece& piece) {
    const size_t before = pending_.size();
    for (const std::string_view name : piece.list.names) (pending_ += name) += '\0';
    info_.bytes += pending_.size() - before;
    if (pending_.size() >= kPieceBytes) Flush();
  }

  template <class T>
  void Append(std::span<const T> values) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    info_.bytes += bytes.size();
    if (bytes.size() < kPieceBytes / 8) {
      if ((pending_ += bytes).size() >= kPieceBytes) Flush();
      return;
    }
    Flush();
    Emit(bytes);
  }

  void Flush() {
    if (!pending_.empty()) Emit(pending_);
    pending_.clear();
  }

  void Emit(std::string_view bytes) {
    checksum_.Add(bytes.data(), bytes.size());
    file_.Append(bytes);
  }

  Checksum checksum_;
  io::WritableFile& file_;
  ShardInfo& info_;
  std::vector<Part> parts_;
  MatrixBuffer stored_;
  std::string pending_;
};

bool IsWorthADelta(std::span<table::Savable* const> tables,
                   std::span<const uint64_t> last_checksums) {
  uint64_t changed = 0;
  uint64_t all = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    const std::optional<table::Savable::Tracking> tracking = tables[i]->tracking();
    if (!tracking || tracking->since.table != i ||
        std::ranges::count(last_checksums, tracking->since.checksum) == 0) {
      return false;
    }
    changed += tracking->changed_weights;
    all += tracking->all_weights;
  }
  return changed <= all / 2;
}

WrittenShard StartFile(io::FileSystem& files, const std::string& folder, const std::string& name,
                       table::BucketRange buckets,
                       FunctionRef<void(io::WritableFile&, ShardInfo&)> write) {
  const auto or_remove = [&files, path = io::JoinPath(folder, name)](const auto& action) {
    try {
      action();
    } catch (const Error&) {
      files.Remove(path);
      throw;
    }
  };
  ShardInfo info{.file = name, .buckets = buckets};
  std::shared_ptr<io::WritableFile> file;
  or_remove([&] {
    file = files.Create(io::JoinPath(folder, name));
    files.CopyPermissions(IndexPathIn(files, folder), io::JoinPath(folder, name));
    write(*file, info);
  });
  return {std::move(info),
          std::async(file->can_sync_apart() ? std::launch::async : std::launch::deferred,
                     [or_remove, file] { or_remove([&] { file->Sync(); }); })};
}

}  // namespace

std::string TensorName(const table::TableSpec& table, std::string_view part) {
  return fmt::format("{}/{}/{}", table.is_dense() ? "dense" : "sparse", table.name, part);
}

std::string TensorType(RowType type) {
  return std::array{"F32", "F16", "BF16", "I8"}[static_cast<size_t>(type)];
}

WrittenShard StartShard(io::FileSystem& files, const std::string& folder, const std::string& name,
                        std::span<const table::RowStream> tables, table::BucketRange buckets) {
  return StartFile(files, folder, name, buckets, [&](io::WritableFile& file, ShardInfo& info) {
    ShardWriter(file, info).Write(tables);
  });
}

ShardInfo WriteShard(const SaveFolder& folder, const std::string& name,
                     std::span<const std::string_view> pieces) {
  const auto write = [&](io::WritableFile& file, ShardInfo& info) {
    Checksum checksum;
    for (const std::string_view piece : pieces) {
      file.Append(piece);
      checksum.Add(piece.data(), piece.size());
      info.bytes += piece.size();
    }
    info.checksum = checksum.value();
  };
  WrittenShard shard = StartFile(folder.files(), folder.path(), name, {}, write);
  shard.synced.get();
  return std::move(shard.info);
}

ShardInfo WriteShard(io::FileSystem& files, const std::string& folder, const std::string& name,
                     std::span<const table::RowStream> tables, table::BucketRange buckets) {
  WrittenShard shard = StartShard(files, folder, name, tables, buckets);
  shard.synced.get();
  return shard.info;
}

ShardInfo WriteAsOneShard(const SaveFolder& folder, std::span<const table::RowStream> tables) {
  const std::string name = ShardFileName(folder.NewGeneration(), 0);
  return WriteShard(folder.files(), folder.path(), name, tables, {});
}

std::optional<WrittenShard> SaveShard(io::FileSystem& files,
                                      std::span<table::Savable* const> tables,
                                      std::span<const std::string> names,
                                      table::BucketRange buckets, const SaveRequest& request) {
  const bool is_delta = !request.after.empty();
  if (is_delta && !IsWorthADelta(tables, request.after)) return std::nullopt;
  std::vector<table::RowStream> streams;
  for (size_t i = 0; i < tables.size(); ++i) {
    streams.push_back(is_delta ? tables[i]->Changes() : tables[i]->Whole());
    if (!names.empty()) streams[i].spec.name = names[i];
  }
  WrittenShard shard = StartShard(files, request.folder, request.file, streams, buckets);
  TrackChangesFrom(shard.info, tables, request);
  return shard;
}

void TrackChangesFrom(const ShardInfo& shard, std::span<table::Savable* const> tables,
                      const SaveRequest& request) {
  for (size_t i = 0; i < tables.size(); ++i)
    tables[i]->TrackChanges(
        request.tracks_changes ? std::optional(table::SaveMark{shard.checksum, i}) : std::nullopt);
}

}  // namespace rowmill::checkpoint
