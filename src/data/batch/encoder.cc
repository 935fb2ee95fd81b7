#include "data/batch/encoder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "data/batch/crosses.h"
#include "data/cells/values.h"
#include "data/source/file_layout.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

[[noreturn]] void Refuse(const Record& record, const Column& column, std::string_view cause) {
  throw BadRecord(record, fmt::format("column '{}': {}", Printable(column.name), cause));
}

[[noreturn]] void RefuseNumber(const Record& record, const Column& column, std::string_view value) {
  const std::string cell = TextOfCell(value);
  const bool has_comma = cell.find(',') != cell.npos;
  Refuse(
      record, column,
      fmt::format("'{}' is not a {}", Printable(cell),
                  ParseNumber(cell) ? "finite number. Leave the cell empty if the value is missing"
                  : has_comma       ? "number. Say what its comma is with --decimal comma or point"
                                    : "number. If the column holds ids, name it in --categorical"));
}

// The items that the model reads. They hold until this thread's next call.
const ItemLists& ListsOf(const Column& column, const ItemLists& all) {
  if (!column.query) return all;
  thread_local ItemLists last;
  last.items.clear();
  last.offsets.assign(1, 0);
  for (size_t row = 0; row + 1 < all.offsets.size(); ++row) {
    for (const Item& item : all[row].last(std::min(all[row].size(), kMostHistoryItems)))
      last.Add(item);
    last.offsets.push_back(static_cast<uint32_t>(last.items.size()));
  }
  return last;
}

}  // namespace

// Each thread reuses its own, which stays in its cache.
struct Encoder::Scratch {
  Cells cells;
  WordColumns words;
  Buffer<CellWord> item_words;
  Spellings spellings;
  table::Deduplicator deduplicator;
  Buffer<uint32_t> positions;
  // For each spelling, or each cell where they are long.
  Buffer<table::Key> keys;
  Buffer<std::string_view> names;
  Buffer<float> numbers;
  Buffer<int64_t> times;

  // Adds the ids of text_at(0) up to text_at(count).
  template <class TextAt>
  void AppendIds(size_t count, TextAt text_at, const CellRules& rules, TextArena& arena) {
    const size_t first = keys.size();
    keys.resize(first + count);
    if (names.size() < keys.size()) names.resize(keys.size());
    table::Key* const new_keys = keys.data() + first;
    std::string_view* const new_names = names.data() + first;
    for (size_t i = 0; i < count; ++i) {
      // Copied whole, the name would pass through the stack and stall.
      const table::Id id = rules.IdOf(text_at(i), arena);
      new_keys[i] = id.key;
      new_names[i] = {id.name.data(), id.name.size()};
    }
  }

  // Adds the ids of a field's cells, and sets places[i] to where in `keys` cell i has its own.
  template <class TextAt>
  void AppendField(std::span<const CellWord> cell_words, TextAt text_at, const CellRules& rules,
                   Buffer<uint32_t>& places, TextArena& arena) {
    const auto first = static_cast<uint32_t>(keys.size());
    places.resize(cell_words.size());
    if (!spellings.Find(cell_words, places.data())) {
      std::iota(places.begin(), places.end(), first);
      return AppendIds(
          places.size(),
          [=, last = places.size() - 1](size_t i) {
            constexpr size_t kAhead = 16;
            Prefetch(text_at(std::min(i + kAhead, last)).data());
            return text_at(i);
          },
          rules, arena);
    }
    AppendIds(
        spellings.size(),
        [=, bytes = arena.Copy(spellings.bytes()).data()](size_t i) {
          return Spellings::TextIn(bytes, i);
        },
        rules, arena);
    if (first == 0) return;
    for (uint32_t& place : places) place += first;
  }

  // Several spellings may have one key, as 260 and 260.0 do.
  void MergeKeys(table::KeyList& table, bool with_names = false) {
    positions.resize(keys.size());
    deduplicator.Run(keys, std::span(names).first(with_names ? keys.size() : 0), positions.data(),
                     table);
  }

  // Turns places in `keys` into positions among the merged ones.
  void Renumber(const table::KeyList& table, Buffer<uint32_t>& places) const {
    if (table.keys.size() == keys.size()) return;
    for (uint32_t& place : places) place = positions[place];
  }
};

Encoder::Encoder(Schema schema, bool with_labels)
    : schema_(std::move(schema)),
      with_labels_(with_labels),
      names_(schema_.Names()),
      map_(names_),
      count_keys_(schema_),
      weight_column_(schema_.FindKind(ColumnKind::kWeight)),
      fields_(schema_.Fields()),
      fields_of_table_(schema_.TableColumns().size()) {
  std::vector<size_t> field_of(schema_.columns.size());
  for (size_t field = 0; field < fields_.size(); ++field) {
    field_of[fields_[field].column] = field;
    fields_of_table_[fields_[field].table].push_back(field);
  }
  for (const size_t index : map_.singles()) {
    if (schema_.columns[index].kind == ColumnKind::kTime) time_columns_.push_back(index);
    if (!schema_.columns[index].is_feature()) continue;
    if (word_columns_.empty() || word_columns_.back().end != index)
      word_columns_.push_back({index});
    word_columns_.back().end = index + 1;
  }
  for (const size_t index : schema_.NumberColumns()) {
    const Column& column = schema_.columns[index];
    NumberColumn& number = number_columns_.emplace_back(NumberColumn{field_of[index]});
    for (uint32_t value = 0; value < NumberColumn::kSmall; ++value) {
      number.small[value] = column.rules.missing.HasNumber(value)
                                ? Number{table::kMissingKey, 0}
                                : Number{column.KeyOf(value), column.scaling(value)};
    }
    number.small.back() = {table::kMissingKey, 0};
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
  scratch.words.Resize(records.size(), map_.size());
  scratch.cells.Split(records, map_, batch.arena, [this](size_t first, size_t count) {
    for (const ColumnRun run : word_columns_) scratch.words.Fill(scratch.cells, run, first, count);
  });

  batch.examples = records.size();
  batch.labels.Resize(records.size(), with_labels_ ? schema_.targets.size() : 0);
  batch.dense_features.Resize(records.size(), number_columns_.size());
  batch.fields.resize(fields_.size());
  batch.tables.resize(fields_of_table_.size());
  for (size_t i = 0; i < batch.labels.view().cols; ++i)
    EncodeLabels(schema_.targets[i], records, scratch.cells, batch.labels.view().Cols(i, 1));
  if (with_labels_ && weight_column_)
    EncodeWeights(*weight_column_, records, scratch.cells, batch.weights);
  batch.times.resize(with_labels_ && schema_.time ? records.size() : 0);
  if (!batch.times.empty()) {
    ReadTimes(schema_.time.value(), records, scratch.cells,
              [&](size_t row, int64_t seconds) { batch.times[row] = seconds; });
  }
  for (const size_t column : time_columns_) EncodeTimeParts(column, records, scratch, batch);
  for (size_t i = 0; i < number_columns_.size(); ++i) EncodeNumbers(i, records, scratch, batch);
  for (size_t table = 0; table < fields_of_table_.size(); ++table) {
    const size_t field = fields_of_table_[table].front();
    const Column& column = schema_.columns[fields_[field].column];
    if (column.has_ids()) EncodeIds(table, records, scratch, batch);
    if (column.kind == ColumnKind::kCross) EncodeCross(schema_, fields_, field, records, batch);
  }
  count_keys_.AddTo(batch);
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

void Encoder::EncodeFromWindow(std::span<const Record> records,
                               std::span<const std::span<const Record>> window, bool skips_bad,
                               Batch& batch) const try {
  skips_bad ? EncodeSkippingBad(records, batch) : Encode(records, batch);
} catch (const BadRecord&) {
  std::vector<Record> in_order;
  for (const std::span<const Record> part : window)
    in_order.insert(in_order.end(), part.begin(), part.end());
  std::ranges::sort(in_order, {}, &Record::number);
  for (const Record& record : in_order) Encode({&record, 1}, batch);
  throw;
}

std::optional<table::Key> Encoder::KeyOf(const Column& column, std::string_view cell) {
  TextArena arena;
  if (column.has_ids()) return column.rules.IdOf(cell, arena).key;
  const std::optional<Number> number = EncodeNumber(column, cell);
  return number ? std::optional(number->key) : std::nullopt;
}

void Encoder::RequireColumns(const FileLayout& file) const {
  for (size_t i = 0; i < file.places.size(); ++i) {
    if (file.places[i] != FileLayout::kAbsent) continue;
    const Column& column = schema_.columns[i];
    const bool is_label = column.kind == ColumnKind::kLabel;
    const bool is_input =
        column.is_feature() || column.is_list() || column.kind == ColumnKind::kTime;
    if (is_label ? with_labels_ : is_input && !column.is_optional) {
      throw InputError("{}: the {} '{}' is missing", file.name,
                       is_label ? "label column" : "column", Printable(column.name));
    }
  }
}

void Encoder::EncodeLabels(const Target& target, std::span<const Record> records,
                           const Cells& cells, Matrix labels) const {
  const uint64_t typed_one = TypedCell{TypedCell::kInteger, 1}.word();
  const bool digits = target.task == Task::kBinary && target.positive.empty();
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cells(row, target.column);
    if (digits && cell.size() == 1 && (cell[0] | 1) == '1') {
      labels[row][0] = static_cast<float>(cell[0] - '0');
    } else if (digits && cell.size() == 8 && (LoadWord(cell.data()) | 1 << 16) == typed_one) {
      labels[row][0] = cell[2];
    } else if (const std::optional<float> label = target.Parse(cell)) {
      labels[row][0] = *label;
    } else if (schema_.targets.size() > 1 && IsMissing(cell)) {
      labels[row][0] = NAN;
    } else {
      Refuse(records[row], schema_.columns[target.column], target.Complaint(TextOfCell(cell)));
    }
  }
}

void Encoder::EncodeWeights(size_t column, std::span<const Record> records, const Cells& cells,
                            Buffer<float>& weights) const {
  weights.resize(records.size());
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cells(row, column);
    double weight = schema_.columns[column].rules.NumberOf(cell).value_or(-1);
    if (std::isnan(weight)) weight = 1;
    if (!(weight >= 0 && weight <= kMaxWeight)) {
      Refuse(records[row], schema_.columns[column],
             fmt::format("the weight is '{}', but must be a number from 0 to {:g}",
                         Printable(TextOfCell(cell)), kMaxWeight));
    }
    weights[row] = static_cast<float>(weight * schema_.columns[column].scaling.scale);
  }
}

void Encoder::EncodeNumbers(size_t index, std::span<const Record> records, Scratch& scratch,
                            Batch& batch) const {
  const NumberColumn& source = number_columns_[index];
  const Schema::Field field = fields_[source.field];
  const Column& column = schema_.columns[field.column];
  Buffer<uint32_t>& places = batch.fields[source.field].positions;
  places.resize(records.size());
  const auto encode_all = [&](size_t count, auto text_at) {
    scratch.keys.resize(count);
    scratch.numbers.resize(count);
    for (size_t i = 0; i < count; ++i) {
      const std::string_view cell = text_at(i);
      const ShortCell head(cell);
      uint64_t integer = head.integer();
      bool is_integer = head.is_integer();
      if (IsTyped(cell)) {
        const TypedCell typed = TypedCell::Of(cell);
        integer = static_cast<uint64_t>(typed.value);
        is_integer = typed.is_integer();
      }
      // An empty cell reads as 0, and is sent to the last entry without a branch.
      const bool is_small = is_integer & (integer < NumberColumn::kSmall);
      const std::optional<Number> number =
          is_small ? source.small[integer + NumberColumn::kSmall * uint32_t{cell.empty()}]
                   : EncodeNumber(column, cell);
      if (!number)
        RefuseNumber(records[std::ranges::find(places, i) - places.begin()], column, cell);
      scratch.keys[i] = number->key;
      scratch.numbers[i] = number->value;
    }
  };
  if (scratch.spellings.Find(scratch.words[field.column], places.data())) {
    encode_all(scratch.spellings.size(), [bytes = scratch.spellings.bytes().data()](size_t i) {
      return Spellings::TextIn(bytes, i);
    });
  } else {
    std::iota(places.begin(), places.end(), 0);
    encode_all(records.size(), scratch.cells.View(field.column));
  }
  const Matrix numbers = batch.dense_features.view();
  scratch.MergeKeys(batch.tables[field.table]);
#pragma GCC unroll 4
  for (size_t row = 0; row < numbers.rows; ++row) {
    const uint32_t place = places[row];
    numbers[row][index] = scratch.numbers[place];
    places[row] = scratch.positions[place];
  }
}

std::optional<Encoder::Number> Encoder::EncodeNumber(const Column& column, std::string_view cell) {
  const std::optional<double> value = column.rules.NumberOf(cell);
  if (!value) return std::nullopt;
  if (std::isnan(*value)) return Number{table::kMissingKey, 0};
  return Number{column.KeyOf(*value), column.scaling(*value)};
}

void Encoder::ReadTimes(size_t column, std::span<const Record> records, const Cells& cells,
                        FunctionRef<void(size_t, int64_t)> take) const {
  const Column& time = schema_.columns[column];
  for (size_t row = 0; row < records.size(); ++row) {
    const std::string_view cell = cells(row, column);
    const std::optional<int64_t> seconds = time.rules.missing.Has(cell) ? kNoTime : ParseTime(cell);
    if (!seconds) {
      Refuse(
          records[row], time,
          fmt::format("'{}' is not a time, such as 2024-01-31, 2024-01-31 08:30:00 or 1706689800. "
                      "If the column holds ids, name it in --categorical",
                      Printable(TextOfCell(cell))));
    }
    take(row, *seconds);
  }
}

void Encoder::EncodeTimeParts(size_t column, std::span<const Record> records, Scratch& scratch,
                              Batch& batch) const {
  scratch.times.resize(records.size());
  ReadTimes(column, records, scratch.cells,
            [&](size_t row, int64_t seconds) { scratch.times[row] = seconds; });
  scratch.keys.resize(records.size());
  for (size_t field = 0; field < fields_.size(); ++field) {
    const Column& part = schema_.columns[fields_[field].column];
    if (part.kind != ColumnKind::kTimePart || part.parts[0] != column) continue;
    std::ranges::transform(scratch.times, scratch.keys.begin(), [&](int64_t seconds) {
      return seconds == kNoTime ? table::kMissingKey : KeyOfTime(part.time_part, seconds);
    });
    scratch.MergeKeys(batch.tables[fields_[field].table]);
    batch.fields[field].positions.resize(records.size());
    std::ranges::copy(scratch.positions, batch.fields[field].positions.begin());
  }
}

void Encoder::EncodeIds(size_t table, std::span<const Record> records, Scratch& scratch,
                        Batch& batch) const {
  const Cells& cells = scratch.cells;
  scratch.keys.clear();
  for (const size_t field : fields_of_table_[table]) {
    const size_t column = fields_[field].column;
    FieldIds& ids = batch.fields[field];
    if (schema_.columns[column].kind != ColumnKind::kList) {
      scratch.AppendField(scratch.words[column], cells.View(column), schema_.columns[column].rules,
                          ids.positions, batch.arena);
      continue;
    }
    const ItemLists& lists = ListsOf(schema_.columns[column], cells.lists(column));
    const auto text_at = [items = lists.items.data()](size_t i) { return items[i].text(); };
    scratch.item_words.resize(lists.items.size());
    for (size_t i = 0; i < lists.items.size(); ++i) {
      scratch.item_words[i] = WordOfCell(text_at(i));
      if (scratch.item_words[i] != kLongCell) continue;
      scratch.item_words[0] = kLongCell;  // The rest need not be looked at.
      break;
    }
    scratch.AppendField(scratch.item_words, text_at, schema_.columns[column].rules, ids.positions,
                        batch.arena);
    ids.offsets.resize(lists.offsets.size());
    std::ranges::copy(lists.offsets, ids.offsets.begin());
    EncodeFactors(column, records, cells, ids.factors);
  }

  table::KeyList& list = batch.tables[table];
  scratch.MergeKeys(list, schema_.keep_names);
  for (const size_t field : fields_of_table_[table])
    scratch.Renumber(list, batch.fields[field].positions);
}

// An id's factor is its scaled value, divided as the pooling asks.
void Encoder::EncodeFactors(size_t column, std::span<const Record> records, const Cells& cells,
                            Buffer<float>& factors) const {
  const Column& list = schema_.columns[column];
  const ItemLists& ids = cells.lists(column);
  const size_t most = list.query ? kMostHistoryItems : SIZE_MAX;
  const bool divides = list.pooling == Pooling::kMean || list.pooling == Pooling::kSqrtN;
  const float one = list.scaling(1);
  factors.clear();
  if (!divides && !list.values && one == 1 && !ids.has_values) return;

  factors.resize(ids.items.size());
  float* factor = factors.data();
  for (size_t row = 0; row < records.size(); ++row) {
    std::span<const Item> items = cells.lists(list.values.value_or(column))[row];
    if (items.size() != ids[row].size()) {
      Refuse(records[row], list,
             fmt::format("there are {} ids, but {} values", ids[row].size(), items.size()));
    }
    items = items.last(std::min(items.size(), most));
    const auto count = static_cast<float>(items.size());
    const float divisor = !divides ? 1 : list.pooling == Pooling::kMean ? count : std::sqrt(count);
    for (const Item& item : items) {
      const std::string_view text = list.values ? item.text() : item.value();
      const double value =
          IsOne(text) ? 1 : list.rules.Rounded(ParsePaddedNumber(text).value_or(NAN));
      if (!std::isfinite(value)) {
        Refuse(records[row], list,
               fmt::format("the value '{}' is not a finite number", Printable(TextOfCell(text))));
      }
      *factor++ = list.scaling(value) / divisor;
    }
  }
  factors.resize(static_cast<size_t>(factor - factors.data()));
}

}  // namespace rowmill::data
