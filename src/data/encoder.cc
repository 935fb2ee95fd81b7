#include "data/encoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "data/crosses.h"
#include "data/file_layout.h"
#include "data/values.h"
#include "table/deduplicator.h"

namespace rowmill {
namespace {

[[noreturn]] void Refuse(const Record& record, const Column& column, std::string_view cause) {
  throw BadRecord(record, fmt::format("column '{}': {}", Printable(column.name), cause));
}

std::string_view FoldBoolean(std::string_view cell) {
  // IdOfCell reads eight bytes.
  static constexpr std::string_view kWords = "true    false   ";
  if (EqualsIgnoringCase(cell, "true")) return kWords.substr(0, 4);
  return EqualsIgnoringCase(cell, "false") ? kWords.substr(8, 5) : cell;
}

}  // namespace

// Each thread reuses its own, which stays in its cache.
struct Encoder::Scratch {
  Cells cells;
  Buffer<Key> keys;
  Buffer<std::string_view> names;
  Buffer<uint32_t> positions;
  Deduplicator deduplicator;

  // Adds the ids of text_at(0) up to text_at(count).
  template <class TextAt>
  void AppendIds(size_t count, TextAt text_at) {
    const size_t first = keys.size();
    keys.resize(first + count);
    if (names.size() < keys.size()) names.resize(keys.size());
    Key* const new_keys = keys.data() + first;
    std::string_view* const new_names = names.data() + first;
    for (size_t i = 0; i < count; ++i) {
      const Id id = IdOfCell(text_at(i));
      new_keys[i] = id.key;
      new_names[i] = id.name;
    }
  }

  void Deduplicate(Buffer<uint32_t>& out, KeyList& table) {
    out.resize(keys.size());
    deduplicator.Run(keys, out.data(), table.keys);
  }
};

Encoder::Encoder(Schema schema, bool with_labels)
    : schema_(std::move(schema)),
      with_labels_(with_labels),
      names_(schema_.Names()),
      map_(names_),
      label_column_(schema_.LabelColumn()),
      weight_column_(schema_.FindKind(ColumnKind::kWeight)),
      fields_(schema_.Fields()),
      fields_of_table_(schema_.TableColumns().size()) {
  std::vector<size_t> field_of(schema_.columns.size());
  for (size_t field = 0; field < fields_.size(); ++field) {
    field_of[fields_[field].column] = field;
    fields_of_table_[fields_[field].table].push_back(field);
  }
  for (const size_t index : schema_.NumberColumns()) {
    const Column& column = schema_.columns[index];
    NumberColumn& number = number_columns_.emplace_back(NumberColumn{field_of[index]});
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
    if (record.file->is_plain || record.file == checked) continue;
    RequireColumns(*record.file);
    checked = record.file;
  }
  batch.skipped.clear();
  batch.arena.Clear();
  scratch.cells.Split(records, map_, batch.arena);

  batch.examples = records.size();
  batch.labels.Resize(records.size(), with_labels_ ? 1 : 0);
  batch.numbers.Resize(records.size(), number_columns_.size());
  batch.fields.resize(fields_.size());
  batch.tables.resize(fields_of_table_.size());
  if (with_labels_) EncodeLabels(records, scratch.cells, batch.labels.view());
  if (with_labels_ && weight_column_)
    EncodeWeights(*weight_column_, records, scratch.cells, batch.weights);
  for (size_t i = 0; i < number_columns_.size(); ++i) EncodeNumbers(i, records, scratch, batch);
  for (size_t table = 0; table < fields_of_table_.size(); ++table) {
    const size_t field = fields_of_table_[table].front();
    const Column& column = schema_.columns[fields_[field].column];
    if (column.has_ids()) EncodeIds(table, records, scratch, batch);
    if (column.kind == ColumnKind::kCross) EncodeCross(schema_, fields_, field, records, batch);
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
  for (size_t i = 0; i < file.places.size(); ++i) {
    if (file.places[i] != FileLayout::kAbsent) continue;
    const Column& column = schema_.columns[i];
    const bool is_label = i == label_column_;
    if (is_label ? with_labels_ : column.is_feature() || column.kind == ColumnKind::kValues) {
      throw InputError("{}: the {} '{}' is missing", file.name,
                       is_label ? "label column" : "column", Printable(column.name));
    }
  }
}

void Encoder::EncodeLabels(std::span<const Record> records, const Cells& cells,
                           Matrix labels) const {
  const Target& target = schema_.target;
  const bool digits = target.task == Task::kBinary && target.positive.empty();
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cells(row, label_column_);
    if (digits && cell.size() == 1 && (cell[0] | 1) == '1') {
      labels[row][0] = static_cast<float>(cell[0] - '0');
    } else if (const std::optional<float> label = target.Parse(cell)) {
      labels[row][0] = *label;
    } else {
      Refuse(records[row], schema_.columns[label_column_], target.Complaint(cell));
    }
  }
}

void Encoder::EncodeWeights(size_t column, std::span<const Record> records, const Cells& cells,
                            Buffer<float>& weights) const {
  weights.resize(records.size());
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cells(row, column);
    const double weight = IsMissing(cell) ? 1 : ParseNumber(cell).value_or(-1);
    if (!(weight >= 0 && weight <= kMaxWeight)) {
      Refuse(records[row], schema_.columns[column],
             fmt::format("the weight is '{}', but must be a number from 0 to {:g}", Printable(cell),
                         kMaxWeight));
    }
    weights[row] = static_cast<float>(weight * schema_.columns[column].scaling.scale);
  }
}

void Encoder::EncodeNumbers(size_t index, std::span<const Record> records, Scratch& scratch,
                            Batch& batch) const {
  const NumberColumn& source = number_columns_[index];
  const Schema::Field field = fields_[source.field];
  const Column& column = schema_.columns[field.column];
  scratch.keys.resize(records.size());
  const Matrix numbers = batch.numbers.view();
  const Cells::ColumnView cell_at = scratch.cells.View(field.column);
  Key* const keys = scratch.keys.data();
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cell_at(row);
    const ShortCell head(cell);
    const uint32_t integer = head.integer();
    // An empty cell reads as 0, and is sent to the last entry without a branch.
    const bool is_small = head.is_integer() & (integer < NumberColumn::kSmall);
    const Number number =
        is_small ? source.small[integer + NumberColumn::kSmall * uint32_t{cell.empty()}]
                 : EncodeNumber(column, cell, records[row]);
    keys[row] = number.key;
    numbers[row][index] = number.value;
  }
  scratch.Deduplicate(batch.fields[source.field].positions, batch.tables[field.table]);
}

Encoder::Number Encoder::EncodeNumber(const Column& column, std::string_view cell,
                                      const Record& record) {
  const ShortCell head(cell);
  const std::optional<double> value = head.is_integer() ? head.integer() : ParsePaddedNumber(cell);
  if (value && std::isfinite(*value)) return {column.KeyOf(*value), column.scaling(*value)};
  if (IsMissing(cell)) return {kMissingKey, 0};
  const bool has_comma = cell.find(',') != cell.npos;
  Refuse(record, column,
         fmt::format("'{}' is not a {}", Printable(cell),
                     value       ? "finite number. Leave the cell empty if the value is missing"
                     : has_comma ? "number. Say what its comma is with --decimal comma or point"
                                 : "number. If the column holds ids, name it in --categorical"));
}

void Encoder::EncodeIds(size_t table, std::span<const Record> records, Scratch& scratch,
                        Batch& batch) const {
  const Cells& cells = scratch.cells;
  const std::vector<size_t>& fields = fields_of_table_[table];
  scratch.keys.clear();
  for (const size_t field : fields) {
    const size_t column = fields_[field].column;
    if (schema_.columns[column].kind == ColumnKind::kList) {
      const ItemLists& lists = cells.lists(column);
      scratch.AppendIds(lists.items.size(),
                        [items = lists.items.data()](size_t i) { return items[i].text(); });
      Buffer<uint32_t>& offsets = batch.fields[field].offsets;
      offsets.resize(lists.offsets.size());
      std::ranges::copy(lists.offsets, offsets.begin());
      EncodeFactors(column, records, cells, batch.fields[field].factors);
    } else if (schema_.columns[column].is_boolean) {
      scratch.AppendIds(records.size(),
                        [&](size_t row) { return FoldBoolean(cells(row, column)); });
    } else {
      scratch.AppendIds(records.size(), cells.View(column));
    }
  }

  KeyList& list = batch.tables[table];
  if (fields.size() == 1) {
    scratch.Deduplicate(batch.fields[fields.front()].positions, list);
  } else {
    scratch.Deduplicate(scratch.positions, list);
    const uint32_t* next = scratch.positions.data();
    for (const size_t field : fields) {
      FieldIds& ids = batch.fields[field];
      ids.positions.resize(ids.offsets.empty() ? records.size() : ids.offsets.back());
      std::copy_n(next, ids.positions.size(), ids.positions.begin());
      next += ids.positions.size();
    }
  }
  list.names.resize(schema_.keep_names ? list.keys.size() : 0);
  for (size_t i = 0; i < list.names.size(); ++i)
    list.names[i] = scratch.names[scratch.deduplicator.occurrences()[i]];
}

// An id's factor is its scaled value, divided as the pooling asks.
void Encoder::EncodeFactors(size_t column, std::span<const Record> records, const Cells& cells,
                            Buffer<float>& factors) const {
  const Column& list = schema_.columns[column];
  const ItemLists& ids = cells.lists(column);
  const bool divides = list.pooling == Pooling::kMean || list.pooling == Pooling::kSqrtN;
  const float one = list.scaling(1);
  const auto is_one = [](std::string_view value) {
    return value.empty() || (value.size() == 1 && value[0] == '1');
  };
  factors.clear();
  if (!divides && !list.values && one == 1 && std::ranges::all_of(ids.items, is_one, &Item::value))
    return;

  factors.resize(ids.items.size());
  float* factor = factors.data();
  for (size_t row = 0; row < records.size(); ++row) {
    const std::span<const Item> items = cells.lists(list.values.value_or(column))[row];
    if (items.size() != ids[row].size()) {
      Refuse(records[row], list,
             fmt::format("there are {} ids, but {} values", ids[row].size(), items.size()));
    }
    const auto count = static_cast<float>(items.size());
    const float divisor = !divides ? 1 : list.pooling == Pooling::kMean ? count : std::sqrt(count);
    for (const Item& item : items) {
      const std::string_view text = list.values ? item.text() : item.value();
      const double value = is_one(text) ? 1 : ParsePaddedNumber(text).value_or(NAN);
      if (!std::isfinite(value)) {
        Refuse(records[row], list,
               fmt::format("the value '{}' is not a finite number", Printable(text)));
      }
      *factor++ = list.scaling(value) / divisor;
    }
  }
}

}  // namespace rowmill
