#include "data/batch/crosses.h"

#include <algorithm>

#include "base/text.h"
#include "data/formats/keyed_record.h"
#include "data/source/file_layout.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

// One of the crossed columns, as the batch already has it.
struct Part {
  const Column* column;
  kernels::Bags bags;
  const table::KeyList* table;

  size_t First(size_t row) const { return bags.offsets == nullptr ? row : bags.offsets[row]; }
  size_t Count(size_t row) const { return First(row + 1) - First(row); }
};

// The parts' values between ampersands.
std::string NameOf(std::span<const Part> parts, const uint32_t* positions) {
  std::vector<std::string> values;
  for (const Part& part : parts) {
    const uint32_t at = *positions++;
    values.push_back(part.column->ValueOf(
        {part.table->keys[at], part.table->names.empty() ? "" : part.table->names[at]}));
  }
  return Join(values, "&");
}

}  // namespace

void EncodeCross(const Schema& schema, std::span<const Schema::Field> fields, size_t index,
                 std::span<const Record> records, Batch& batch) {
  const Column& cross = schema.columns[fields[index].column];
  std::vector<Part> parts;
  bool ragged = false;
  for (const size_t column : cross.parts) {
    const auto field = std::ranges::find(fields, column, &Schema::Field::column);
    parts.push_back({.column = &schema.columns[column],
                     .bags = batch.fields[static_cast<size_t>(field - fields.begin())].bags(),
                     .table = &batch.tables[field->table]});
    ragged |= parts.back().bags.offsets != nullptr;
  }

  FieldIds& out = batch.fields[index];
  out.offsets.clear();
  out.factors.clear();
  if (ragged) out.offsets.push_back(0);
  Buffer<table::Key> keys;
  std::vector<uint32_t> sources;  // For each key, its parts' positions.
  for (size_t row = 0; row < records.size(); ++row) {
    size_t combinations = 1;
    for (const Part& part : parts)
      combinations = std::min(combinations * part.Count(row), kMaxItems + 1);
    const size_t most_pairs = records[row].file->most_pairs;
    if (combinations > kMaxItems || keys.size() + combinations > most_pairs) {
      const size_t limit = combinations > kMaxItems ? kMaxItems : most_pairs;
      throw BadRecord(records[row], fmt::format("'{}' has more than {} pairs, which is the limit",
                                                Printable(cross.name), FormatCount(limit)));
    }
    for (size_t combination = 0; combination < combinations; ++combination) {
      table::Key key = 0;
      float factor = 1;
      size_t rest = combination;
      for (const Part& part : parts) {
        const size_t item = part.First(row) + rest % part.Count(row);
        rest /= part.Count(row);
        sources.push_back(part.bags.positions[item]);
        key = Mix(key + 1) ^ part.table->keys[sources.back()];
        if (part.bags.factors != nullptr) factor *= part.bags.factors[item];
      }
      keys.push_back(key);
      if (ragged) out.factors.push_back(factor);
    }
    if (ragged) out.offsets.push_back(static_cast<uint32_t>(keys.size()));
  }

  thread_local table::Deduplicator deduplicator;
  table::KeyList& table = batch.tables[fields[index].table];
  out.positions.resize(keys.size());
  deduplicator.Run(keys, out.positions.data(), table.keys);
  table.names.resize(schema.keep_names ? table.keys.size() : 0);
  for (size_t i = 0; i < table.names.size(); ++i) {
    table.names[i] =
        batch.arena.Copy(NameOf(parts, &sources[deduplicator.occurrences()[i] * parts.size()]));
  }
}

}  // namespace rowmill::data
