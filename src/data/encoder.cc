#include "data/encoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "data/values.h"
#include "table/deduplicator.h"

namespace rowmill {

// Each thread reuses its own, which stays in its cache.
struct Encoder::Scratch {
  Cells cells;
  Buffer<Key> keys;
  Buffer<uint32_t> name_sizes;
  Deduplicator deduplicator;

  void Deduplicate(size_t field, Batch& batch) {
    batch.fields[field].positions.resize(keys.size());
    deduplicator.Run(keys, batch.fields[field].positions.data(), batch.tables[field].keys);
  }
};

Encoder::Encoder(Schema schema, bool with_labels)
    : schema_(std::move(schema)),
      with_labels_(with_labels),
      label_column_(schema_.LabelColumn()),
      field_columns_(schema_.FieldColumns()) {
  std::vector<size_t> field_of(schema_.columns.size());
  for (size_t field = 0; field < field_columns_.size(); ++field)
    field_of[field_columns_[field]] = field;
  for (const size_t index : schema_.NumberColumns()) {
    const Column& column = schema_.columns[index];
    NumberColumn& number = number_columns_.emplace_back(NumberColumn{index, field_of[index]});
    for (uint32_t value = 0; value < NumberColumn::kSmall; ++value) {
      number.small[value] = {column.KeyOf(value), column.scaling(value)};
    }
    number.small.back() = {kMissingKey, 0};
  }
}

void Encoder::Encode(std::span<const Record> records, Batch& batch) const {
  thread_local Scratch scratch;
  const FileLayout* checked = nullptr;
  for (const Record& record : records) {
    if (record.file->in_expected_order || record.file == checked) continue;
    RequireColumns(*record.file);
    checked = record.file;
  }
  batch.skipped.clear();
  batch.arena.Clear();
  scratch.cells.Split(records, schema_.columns.size(), batch.arena);
  scratch.keys.resize(records.size());
  scratch.name_sizes.resize(records.size());

  batch.examples = records.size();
  batch.labels.Resize(records.size(), with_labels_ ? 1 : 0);
  batch.numbers.Resize(records.size(), number_columns_.size());
  batch.fields.resize(field_columns_.size());
  batch.tables.resize(field_columns_.size());
  if (with_labels_) EncodeLabels(records, scratch.cells, batch.labels.view());
  for (size_t i = 0; i < number_columns_.size(); ++i) EncodeNumbers(i, records, scratch, batch);
  for (size_t field = 0; field < field_columns_.size(); ++field) {
    if (!schema_.columns[field_columns_[field]].has_number()) EncodeIds(field, scratch, batch);
  }
}

void Encoder::EncodeSkippingBad(std::span<const Record> records, Batch& batch) const {
  try {
    return Encode(records, batch);
  } catch (const BadRecord&) {
    // Find them all, one record at a time.
  }
  std::vector<Record> good;
  std::vector<uint32_t> skipped;
  for (uint32_t i = 0; i < records.size(); ++i) {
    try {
      Encode(records.subspan(i, 1), batch);
      good.push_back(records[i]);
    } catch (const BadRecord& fault) {
      if (skipped.empty()) batch.first_fault = fault.what();
      skipped.push_back(i);
    }
  }
  for (uint32_t& start : batch.lane_starts) {
    start -= static_cast<uint32_t>(std::ranges::lower_bound(skipped, start) - skipped.begin());
  }
  Encode(good, batch);
  batch.skipped = std::move(skipped);
}

void Encoder::RequireColumns(const FileLayout& file) const {
  for (size_t i = 0; i < schema_.columns.size(); ++i) {
    if (file.places[i] != FileLayout::kAbsent) continue;
    const Column& column = schema_.columns[i];
    if (column.is_feature() || (with_labels_ && i == label_column_)) {
      throw InputError("{}: the {} '{}' is missing", file.name,
                       column.is_feature() ? "column" : "label column", Printable(column.name));
    }
  }
}

void Encoder::EncodeLabels(std::span<const Record> records, const Cells& cells,
                           Matrix labels) const {
  const LabelWords& words = schema_.label_words;
  const bool digits = words.positive.empty();
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cells(row, label_column_);
    if (digits && cell.size() == 1 && (cell[0] | 1) == '1') {
      labels[row][0] = static_cast<float>(cell[0] - '0');
    } else if (const std::optional<float> label = words.Parse(cell)) {
      labels[row][0] = *label;
    } else {
      throw BadRecord(records[row],
                      fmt::format("column '{}': {}", Printable(schema_.columns[label_column_].name),
                                  words.Complaint(cell)));
    }
  }
}

void Encoder::EncodeNumbers(size_t index, std::span<const Record> records, Scratch& scratch,
                            Batch& batch) const {
  const NumberColumn& source = number_columns_[index];
  const Column& column = schema_.columns[source.column];
  const Matrix numbers = batch.numbers.view();
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = scratch.cells(row, source.column);
    const ShortCell head(cell);
    const uint32_t integer = head.integer();
    // An empty cell reads as 0, and is sent to the last entry without a branch.
    const Number number =
        head.is_integer() & (integer < NumberColumn::kSmall)
            ? source.small[integer + NumberColumn::kSmall * uint32_t{cell.empty()}]
            : EncodeNumber(column, cell, records[row]);
    scratch.keys[row] = number.key;
    numbers[row][index] = number.value;
  }
  scratch.Deduplicate(source.field, batch);
}

Encoder::Number Encoder::EncodeNumber(const Column& column, std::string_view cell,
                                      const Record& record) {
  const std::optional<double> value = ParseNumber(cell);
  if (value && std::isfinite(*value)) return {column.KeyOf(*value), column.scaling(*value)};
  if (IsMissing(cell)) return {kMissingKey, 0};
  throw BadRecord(
      record, fmt::format("column '{}': '{}' is not a {}", Printable(column.name), Printable(cell),
                          value ? "finite number. Leave the cell empty if the value is missing"
                                : "number. If the column holds ids, name it in --categorical"));
}

void Encoder::EncodeIds(size_t field, Scratch& scratch, Batch& batch) const {
  const size_t column = field_columns_[field];
  for (size_t row = 0; row < batch.examples; ++row) {
    const Id id = IdOfCell(scratch.cells(row, column));
    scratch.keys[row] = id.key;
    scratch.name_sizes[row] = static_cast<uint32_t>(id.name.size());
  }
  scratch.Deduplicate(field, batch);

  KeyList& list = batch.tables[field];
  list.names.resize(schema_.keep_names ? list.keys.size() : 0);
  for (size_t i = 0; i < list.names.size(); ++i) {
    const uint32_t row = scratch.deduplicator.occurrences()[i];
    list.names[i] = {scratch.cells(row, column).data(), scratch.name_sizes[row]};
  }
}

}  // namespace rowmill
