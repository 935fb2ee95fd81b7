#include "store/shard_writer.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "kernels/elementwise.h"
#include "store/safetensors.h"

namespace rowmill {
namespace {

constexpr size_t kPieceBytes = 256 << 10;

class ShardWriter {
 public:
  explicit ShardWriter(std::unique_ptr<WritableFile> file) : file_(std::move(file)) {}

  // Wider elements come first, so that all are aligned.
  void Write(std::span<const Table> tables, ShardInfo& info) {
    Append(Header(tables));
    for (size_t i = 0; i < tables.size(); ++i) {
      info.digest += WriteKeys(tables[i], i);
      info.rows.push_back(tables[i].size());
    }
    for (const Table& table : tables) {
      WriteFloats(table.weights(), table.spec().name);
      WriteFloats(table.state(), table.spec().name);
    }
    for (const Table& table : tables) Append(table.names());
    file_->Sync();
    info.bytes = bytes_;
    info.checksum = checksum_.value();
  }

 private:
  static std::string Header(std::span<const Table> tables) {
    std::vector<std::pair<std::string, Tensor>> tensors;
    const auto add = [&](const Table& table, std::string_view part, Tensor tensor) {
      tensors.emplace_back(TensorName(table.spec(), part), std::move(tensor));
    };
    for (const Table& table : tables) add(table, "keys", {"U64", {table.size()}});
    for (const Table& table : tables) {
      add(table, "weights", {"F32", {table.size(), table.weights().cols}});
      add(table, "state", {"F32", {table.size(), table.state().cols}});
    }
    for (const Table& table : tables) add(table, "names", {"U8", {table.names().size()}});
    return SafetensorsHeader(tensors);
  }

  // Only the index knows the keys. Taking a share of them at a time keeps the extra memory to a
  // byte for each row. Returns the rows' digest.
  uint64_t WriteKeys(const Table& table, size_t number) {
    const ConstMatrix weights = table.weights();
    const size_t share = std::max<size_t>(table.size() / 8 + 1, 1 << 20);
    const uint64_t salt = Mix(number + 1);
    uint64_t digest = 0;
    Buffer<Key> keys;
    for (size_t first = 0; first < table.size(); first += share) {
      keys.resize(std::min(share, table.size() - first));
      table.KeysOfRows(first, keys);
      for (size_t i = 0; i < keys.size(); ++i) {
        digest +=
            Mix(HashBytes(weights[first + i], weights.cols * sizeof(float)) + Mix(keys[i] ^ salt));
      }
      Append({reinterpret_cast<const char*>(keys.data()), keys.size() * sizeof(Key)});
    }
    return digest;
  }

  void WriteFloats(ConstMatrix matrix, const std::string& table) {
    if (matrix.cols == 0) return;
    const size_t piece_rows = kPieceBytes / sizeof(float) / matrix.cols + 1;
    Buffer<float> piece;
    for (size_t first = 0; first < matrix.rows; first += piece_rows) {
      const size_t rows = std::min(piece_rows, matrix.rows - first);
      piece.resize(rows * matrix.cols);
      for (size_t i = 0; i < rows; ++i)
        std::copy_n(matrix[first + i], matrix.cols, &piece[i * matrix.cols]);
      if (!kernels::AllFinite(piece)) {
        throw Error(
            "training has diverged: table '{}' is no longer finite, and was not saved. Lower --lr "
            "or --dense-lr, or set --clip",
            Printable(table));
      }
      Append({reinterpret_cast<const char*>(piece.data()), piece.size() * sizeof(float)});
    }
  }

  void Append(std::string_view bytes) {
    checksum_.Add(bytes.data(), bytes.size());
    bytes_ += bytes.size();
    file_->Append(bytes);
  }

  Checksum checksum_;
  std::unique_ptr<WritableFile> file_;
  uint64_t bytes_ = 0;
};

}  // namespace

std::string TensorName(const TableSpec& table, std::string_view part) {
  return fmt::format("{}/{}/{}", table.is_dense() ? "dense" : "sparse", table.name, part);
}

ShardInfo WriteShard(FileSystem& files, const std::string& folder, const std::string& name,
                     std::span<const Table> tables, BucketRange buckets) {
  const std::string path = JoinPath(folder, name);
  ShardInfo info{.file = name, .buckets = buckets};
  try {
    ShardWriter(files.Create(path)).Write(tables, info);
  } catch (const Error&) {
    files.Remove(path);
    throw;
  }
  return info;
}

}  // namespace rowmill
