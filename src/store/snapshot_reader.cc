#include "store/snapshot_reader.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "store/shard_writer.h"

namespace rowmill {
namespace {

constexpr size_t kPieceBytes = 256 << 10;

// Reads a tensor of names, each of which ends in a zero byte.
class NameReader {
 public:
  NameReader(const ReadableFile& file, const Tensor& tensor)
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
  const ReadableFile& file_;
  uint64_t offset_;
  uint64_t end_;
  std::string text_;
  size_t used_ = 0;
};

// Moves the rows whose keys lie in `buckets` to the front, and drops the others.
void KeepBuckets(BucketRange buckets, KeyList& list, Matrix& weights, Matrix& state) {
  size_t kept = 0;
  for (size_t i = 0; i < list.keys.size(); ++i) {
    if (!buckets.contains(BucketOf(list.keys[i]))) continue;
    if (kept != i) {
      list.keys[kept] = list.keys[i];
      list.names[kept] = list.names[i];
      std::copy_n(weights[i], weights.cols, weights[kept]);
      std::copy_n(state[i], state.cols, state[kept]);
    }
    ++kept;
  }
  list.keys.resize(kept);
  list.names.resize(kept);
  weights.rows = state.rows = kept;
}

}  // namespace

SnapshotReader::SnapshotReader(FileSystem& files, SavedTables saved, BucketRange buckets)
    : saved_(std::move(saved)), buckets_(buckets) {
  for (const ShardInfo& info : saved_.snapshot.shards) {
    if (!info.buckets.overlaps(buckets)) continue;
    const std::string path = JoinPath(saved_.folder, info.file);
    shards_.push_back({path, &info, files.Open(path)});
    if (shards_.back().file == nullptr)
      throw MissingShard("{}: this part of the model is missing", path);
  }
  for (Shard& shard : shards_) {
    try {
      Verify(shard);
    } catch (const InputError& error) {
      throw InputError("{}: the model is damaged: {}", shard.path, error.what());
    }
  }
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
    const TableSpec& spec = saved_.specs[table];
    const auto has = [&](std::string_view part, std::string_view dtype,
                         const std::vector<uint64_t>& shape) {
      const Tensor& tensor = shard.tensors[TensorName(spec, part)];
      return tensor.dtype == dtype && (shape.empty() || tensor.shape == shape);
    };
    const uint64_t rows = shard.info->rows[table];
    if (!has("keys", "U64", {rows}) || !has("weights", "F32", {rows, spec.width}) ||
        !has("state", "F32", {rows, spec.state_width()}) || !has("names", "U8", {})) {
      throw InputError("table '{}' is not as the manifest describes it", Printable(spec.name));
    }
  }
}

void SnapshotReader::Read(size_t table, bool with_state,
                          FunctionRef<void(const Rows&)> visit) const {
  for (const Shard& shard : shards_) ReadShard(shard, table, with_state, visit);
}

void SnapshotReader::ReadShard(const Shard& shard, size_t table, bool with_state,
                               FunctionRef<void(const Rows&)> visit) const {
  const TableSpec& spec = saved_.specs[table];
  const auto tensor = [&](std::string_view part) -> const Tensor& {
    return shard.tensors.at(TensorName(spec, part));
  };
  const uint64_t rows = shard.info->rows[table];
  const size_t piece_rows = kPieceBytes / sizeof(float) / (spec.width + 16) + 1;
  NameReader names(*shard.file, tensor("names"));
  KeyList list;
  MatrixBuffer weight_buffer;
  MatrixBuffer state_buffer;
  for (uint64_t first = 0; first < rows; first += piece_rows) {
    const size_t count = std::min<uint64_t>(piece_rows, rows - first);
    const auto read_floats = [&](std::string_view part, size_t width, MatrixBuffer& buffer) {
      const size_t row_bytes = width * sizeof(float);
      buffer.Resize(count, width);
      shard.file->Read(tensor(part).offset + first * row_bytes, count * row_bytes,
                       buffer.view().data);
      return buffer.view();
    };
    list.keys.resize(count);
    list.names.resize(count);
    shard.file->Read(tensor("keys").offset + first * sizeof(Key), count * sizeof(Key),
                     list.keys.data());
    if (!names.Next(list.names))
      throw InputError("{}: the model is damaged: names are missing", shard.path);
    Matrix weights = read_floats("weights", spec.width, weight_buffer);
    Matrix state = read_floats("state", with_state ? spec.state_width() : 0, state_buffer);
    if (buckets_ != BucketRange()) KeepBuckets(buckets_, list, weights, state);
    visit({list, weights, state});
  }
}

void SnapshotReader::Load(size_t table, Table& into) const {
  const TableSpec& saved = saved_.specs[table];
  ROWMILL_CHECK(into.size() == 0 && into.spec().width == saved.width);
  into.Reserve(saved_.snapshot.RowsOf(table) * (buckets_.end - buckets_.begin) / kBuckets);
  Read(table, into.spec().optimizer.rule == saved.optimizer.rule,
       [&](const Rows& rows) { into.Restore(rows.list, rows.weights, rows.state); });
}

}  // namespace rowmill
