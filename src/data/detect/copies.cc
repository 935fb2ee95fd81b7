#include "data/detect/copies.h"

#include <bit>
#include <cmath>

#include "data/cells/values.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

// The same for any spelling of a number, and so for any format.
uint64_t HashOfCell(std::string_view cell) {
  if (IsSmallInteger(cell)) return ShortCell(cell).integer();
  if (IsMissing(cell)) return table::kMissingKey;
  const std::optional<double> number = IsDigit(cell.back()) ? ParseNumber(cell) : std::nullopt;
  if (!number || std::abs(*number) > 0x1p53) return IdOfCell(cell).key;
  if (*number >= 0 && *number == std::floor(*number)) return static_cast<uint64_t>(*number);
  return Mix(std::bit_cast<uint32_t>(static_cast<float>(*number)));
}

// Numbers equal values alike, from 0 in order of appearance.
struct Groups {
  explicit Groups(const Buffer<table::Key>& values) : of(values.size()) {
    Buffer<table::Key> distinct;
    table::Deduplicator().Run(values, of.data(), distinct);
    sizes.resize(distinct.size());
    for (const uint32_t group : of) ++sizes[group];
  }

  Buffer<uint32_t> of;
  std::vector<uint32_t> sizes;
};

// The chance that two rows have the same value.
double ChanceOfMatch(const Buffer<table::Key>& values) {
  double pairs = 0;
  for (const double size : Groups(values).sizes) pairs += size * size;
  return pairs / static_cast<double>(values.size() * values.size());
}

}  // namespace

Originals::Originals(const Schema& schema, const Cells& sample, uint64_t records) {
  const size_t count = sample.rows();
  Buffer<table::Key> features(count, 0);
  Buffer<table::Key> values(count);
  double chance = 1;  // That two rows have the same features, if the columns are independent.
  for (size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    if (column.is_derived() || column.kind == ColumnKind::kIgnored ||
        column.kind == ColumnKind::kLabel || column.kind == ColumnKind::kWeight) {
      continue;
    }
    for (size_t row = 0; row < count; ++row) {
      values[row] = column.is_list() ? 0 : HashOfCell(sample(row, index));
      if (column.is_list()) {
        for (const Item& item : sample.lists(index)[row])
          values[row] += Mix(HashOfCell(item.text()) + 1);
      }
      features[row] = Mix(features[row] + 1) ^ values[row];
    }
    if (chance * static_cast<double>(records) > 1e-3) chance *= ChanceOfMatch(values);
  }
  const size_t label = schema.target().column;
  for (size_t row = 0; row < count; ++row)
    values[row] = Mix(features[row] + 1) ^ HashOfCell(sample(row, label));
  const Groups alike(features);
  const Groups same(values);

  // Columns that depend on each other hide repeats from that estimate. Their labels show them.
  size_t disagreeing = 0;
  for (size_t row = 0; row < count; ++row)
    disagreeing += same.sizes[same.of[row]] != alike.sizes[alike.of[row]] ? 1 : 0;
  const double distinct = static_cast<double>(records) * static_cast<double>(same.sizes.size()) /
                          static_cast<double>(count);
  repeats_are_copies = distinct * chance < 0.7 && disagreeing * 3 < count;

  for (size_t row = 0; row < count; ++row) {
    if (!repeats_are_copies || same.of[row] == rows.size()) rows.push_back(row);
  }
}

std::vector<Record> WithoutCopies(const Schema& schema, std::span<const Record> sample,
                                  uint64_t records) {
  std::vector<Record> good(sample.begin(), sample.end());
  Cells cells(Cells::kAsText);
  TextArena arena;
  SplitGoodRecords(good, ColumnMap(schema.Names()), cells, arena);
  std::vector<Record> originals;
  for (const size_t row : Originals(schema, cells, records).rows) originals.push_back(good[row]);
  return originals;
}

bool RepeatsAreCopies(const Schema& schema, std::span<const Record> sample, uint64_t records) {
  std::vector<Record> good(sample.begin(), sample.end());
  Cells cells(Cells::kAsText);
  TextArena arena;
  SplitGoodRecords(good, ColumnMap(schema.Names()), cells, arena);
  return Originals(schema, cells, records).repeats_are_copies;
}

}  // namespace rowmill::data
