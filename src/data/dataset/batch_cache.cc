#include "data/dataset/batch_cache.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/log.h"

namespace rowmill::data {
namespace {

void AppendMatrix(ConstMatrix matrix, std::string& out) {
  AppendValue<uint64_t>(matrix.cols, out);
  out.append(reinterpret_cast<const char*>(matrix.data), matrix.rows * matrix.cols * sizeof(float));
}

void TakeMatrix(size_t rows, ByteReader& bytes, MatrixBuffer& matrix) {
  matrix.Resize(rows, bytes.Value<uint64_t>());
  const std::string_view values = bytes.Take(rows * matrix.view().cols, sizeof(float));
  values.copy(reinterpret_cast<char*>(matrix.view().data), values.size());
}

// Positions are most of a batch, and nearly always fit in two bytes.
bool HasShortPositions(const Batch& batch) {
  return std::ranges::all_of(
      batch.tables, [](const table::KeyList& table) { return table.keys.size() <= 1 << 16; });
}

}  // namespace

BatchCache::BatchCache(const std::string& folder, uint64_t steps, bool keeps_names,
                       ThreadPool& pool)
    : pool_(pool), keeps_names_(keeps_names), places_(steps) {
  constexpr int kMostFiles = 32;
  files_.resize(static_cast<size_t>(std::min(pool.size(), kMostFiles)));
  for (auto& file : files_) file = std::make_unique<ScratchFile>(folder, files_.size());
}

BatchCache::~BatchCache() {
  pool_.ForEach("free scratch", files_.size(), [&](size_t i) { files_[i].reset(); });
}

void BatchCache::Put(uint64_t step, const Batch& batch) {
  thread_local std::string out;
  thread_local Buffer<uint16_t> short_positions;
  if (is_full_) return;
  out.clear();
  AppendValue<uint64_t>(batch.examples, out);
  AppendArray(batch.lane_starts, out);
  AppendMatrix(batch.labels.view(), out);
  AppendMatrix(batch.dense_features.view(), out);
  AppendArray(batch.weights, out);
  AppendArray(batch.skipped, out);
  AppendArray(batch.first_fault, out);

  AppendValue<uint64_t>(batch.tables.size(), out);
  for (const table::KeyList& table : batch.tables) {
    AppendArray(table.keys, out);
    AppendValue<uint64_t>(keeps_names_ ? table.names.size() : 0, out);
    for (size_t i = 0; keeps_names_ && i < table.names.size(); ++i)
      AppendArray(table.names[i], out);
  }
  const bool is_short = HasShortPositions(batch);
  AppendValue<uint64_t>(batch.fields.size(), out);
  for (const FieldIds& ids : batch.fields) {
    short_positions.resize(is_short ? ids.positions.size() : 0);
    std::copy_n(ids.positions.data(), short_positions.size(), short_positions.data());
    is_short ? AppendArray(short_positions, out) : AppendArray(ids.positions, out);
    AppendArray(ids.offsets, out);
    AppendArray(ids.factors, out);
  }

  try {
    if (FileOf(step).CanSpare(out.size())) {
      places_[step] = {.offset = FileOf(step).Append(out), .bytes = out.size()};
      return;
    }
  } catch (const ScratchFull&) {
    // The run goes on without the cache.
  }
  is_full_ = true;
  log::InfoOnce(
      "scratch space is short, so later epochs will parse the input again. See --scratch");
}

void BatchCache::Get(uint64_t step, Batch& batch) const {
  thread_local Buffer<char> stored;
  thread_local Buffer<uint16_t> short_positions;
  stored.resize(std::max<size_t>(stored.size(), places_[step].bytes));
  FileOf(step).Read(places_[step].offset, {stored.data(), places_[step].bytes});
  ByteReader bytes({stored.data(), places_[step].bytes});
  batch.examples = bytes.Value<uint64_t>();
  bytes.Array(batch.lane_starts);
  TakeMatrix(batch.examples, bytes, batch.labels);
  TakeMatrix(batch.examples, bytes, batch.dense_features);
  bytes.Array(batch.weights);
  bytes.Array(batch.skipped);
  batch.first_fault = bytes.Text();

  batch.arena.Clear();
  batch.tables.resize(bytes.Value<uint64_t>());
  for (table::KeyList& table : batch.tables) {
    bytes.Array(table.keys);
    table.names.resize(bytes.Value<uint64_t>());
    for (std::string_view& name : table.names) name = batch.arena.Copy(bytes.Text());
  }
  const bool is_short = HasShortPositions(batch);
  batch.fields.resize(bytes.Value<uint64_t>());
  for (FieldIds& ids : batch.fields) {
    if (is_short) {
      bytes.Array(short_positions);
      ids.positions.resize(short_positions.size());
      std::copy_n(short_positions.data(), short_positions.size(), ids.positions.data());
    } else {
      bytes.Array(ids.positions);
    }
    bytes.Array(ids.offsets);
    bytes.Array(ids.factors);
  }
}

}  // namespace rowmill::data
