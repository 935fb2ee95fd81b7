#include "checkpoint/split_save.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace rowmill::checkpoint {
namespace {

// About what a row takes in a file, with its key and a short name.
uint64_t SavedRowBytes(const table::Savable& table) {
  const table::TableSpec& spec = table.spec();
  return (spec.width + spec.state_width()) * sizeof(float) + 16;
}

uint64_t BytesToCut(std::span<table::Savable* const> tables) {
  uint64_t bytes = 0;
  for (const table::Savable* table : tables) bytes += table->rows_to_cut() * SavedRowBytes(*table);
  return bytes;
}

// The streams of one table for the files from `first` up to `end`. Each file has `file_bytes` of
// all the tables, of which `bytes_before` come before this one.
std::vector<table::RowStream> CutForFiles(const table::Savable& table, uint64_t bytes_before,
                                          uint64_t file_bytes, size_t first, size_t end,
                                          ThreadPool& pool) {
  const uint64_t row_bytes = SavedRowBytes(table);
  std::vector<size_t> bounds;
  for (size_t file = first; file <= end; ++file) {
    const uint64_t bytes = std::max(file * file_bytes, bytes_before) - bytes_before;
    bounds.push_back(std::min(bytes / row_bytes, table.rows_to_cut()));
  }
  if (bounds.front() != bounds.back()) return table.Cut(bounds, pool);
  const table::RowStream empty{.spec = table.spec(),
                               .scan = [](table::RowParts, table::RowVisitor) {}};
  std::vector<table::RowStream> streams(end - first, empty);
  if (first == 0 && table.rows_to_cut() == 0) streams[0] = table.Whole();
  return streams;
}

}  // namespace

size_t FilesToSave(std::span<table::Savable* const> tables) {
  constexpr uint64_t kSmallestToSplit = 128 << 20;
  constexpr uint64_t kSmallestFile = 4 << 20;
  constexpr uint64_t kMostFiles = 64;
  const uint64_t bytes = BytesToCut(tables);
  return bytes < kSmallestToSplit ? 1 : std::min(bytes / kSmallestFile, kMostFiles);
}

std::vector<WrittenShard> SaveInFiles(io::FileSystem& files,
                                      std::span<table::Savable* const> tables,
                                      std::span<const std::string> names,
                                      table::BucketRange buckets, const SaveRequest& request,
                                      uint64_t generation, size_t count, ThreadPool& pool) {
  const uint64_t file_bytes = BytesToCut(tables) / count + 1;
  const auto name_of = [&](size_t file) {
    return ShardFileName(generation, static_cast<uint32_t>(file));
  };
  // The keys of the files that are being written are held in memory, at 8 bytes for each row.
  const size_t at_once = std::max(static_cast<size_t>(pool.size()), count / 8);
  std::vector<WrittenShard> shards(count);
  try {
    for (size_t first = 0; first < count; first += at_once) {
      const size_t end = std::min(first + at_once, count);
      std::vector<std::vector<table::RowStream>> streams(
          end - first, std::vector<table::RowStream>(tables.size()));
      pool.ForEach("cut table", tables.size(), [&](size_t table) {
        std::vector<table::RowStream> cut = CutForFiles(
            *tables[table], BytesToCut(tables.first(table)), file_bytes, first, end, pool);
        for (size_t i = 0; i < cut.size(); ++i) {
          streams[i][table] = std::move(cut[i]);
          streams[i][table].spec.name = names[table];
        }
      });
      pool.ForEach("write file", streams.size(), [&](size_t i) {
        shards[first + i] =
            StartShard(files, request.folder, name_of(first + i), streams[i], buckets);
      });
    }
  } catch (const std::exception&) {
    shards.clear();
    for (size_t file = 0; file < count; ++file)
      files.Remove(io::JoinPath(request.folder, name_of(file)));
    throw;
  }
  TrackChangesFrom(shards.back().info, tables, request);
  return shards;
}

}  // namespace rowmill::checkpoint
