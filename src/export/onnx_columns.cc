#include "export/onnx_columns.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/batch/count_keys.h"
#include "export/onnx_cells.h"
#include "nn/layer_kinds.h"

namespace rowmill::exports::onnx {
namespace {

using enum data::ColumnKind;

// 0, 1, 2 and so on.
Integers Ascending(size_t count) {
  Integers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Each element's place among the distinct `keys`. Any other element gets the place after the last.
template <class Key>
Value PlacesAmong(const Value& elements, const std::vector<Key>& keys) {
  return LookUp(elements, keys, Ascending(keys.size()), std::ssize(keys));
}

// A history becomes kMostHistoryItems wide, with its newest item first.
Value Newest(const Value& items, const Operand& padding, const Value& lengths) {
  const Value front = Node("Expand", {padding, Node("Shape", {lengths})});
  const Value places = Node("Max", {lengths - Ascending(data::kMostHistoryItems), 0});
  return Node("GatherElements", {Concat({front, items}), places}, Attribute("axis", 1));
}

}  // namespace

ColumnInputs::ColumnInputs(const checkpoint::Manifest& model,
                           const checkpoint::SnapshotReader& reader, Graph& graph)
    : model_(model), schema_(model.schema), architecture_(model.architecture), graph_(graph) {
  RequireExportable();
  for (size_t table = 0; table < architecture_.sparse_tables(); ++table)
    tables_.push_back(ReadTable(reader, table));
  // Columns in their order, which is that of the inputs, and has crosses after their parts.
  const std::vector<data::Schema::Field> fields = schema_.Fields();
  fields_.resize(fields.size());
  for (size_t index = 0; index < schema_.columns.size(); ++index) {
    const data::Column& column = schema_.columns[index];
    if (column.kind == kTime)
      values_[index] = SecondsOf(column, graph_.Input(column.name, kString, kOneValue));
    if (!column.is_feature()) continue;
    const size_t field = schema_.FieldOf(index);
    fields_[field] = FieldOf(index, tables_[fields[field].table]);
  }
}

void ColumnInputs::RequireExportable() const {
  constexpr std::string_view kCure = "Export it --to onnx or --to serving";
  constexpr uint64_t kBytesOfAKey = 16;
  uint64_t bytes = 0;
  for (size_t table = 0; table < model_.tables.size(); ++table)
    bytes += model_.snapshot.RowsOf(table) * (model_.tables[table].width * 4 + kBytesOfAKey);
  if (bytes > kMostBytes) {
    throw InputError("the tables take over {}, and an ONNX file holds 2 GiB. {}",
                     FormatBytes(bytes), kCure);
  }
  for (size_t i = 0; i < schema_.columns.size(); ++i) {
    const data::Column& column = schema_.columns[i];
    if (column.has_ids() && !schema_.keep_names)
      throw InputError("a model with --no-names cannot look up the text of an id. {}", kCure);
    if (column.kind == kCross && schema_.HasManyIds(i))
      throw InputError("ONNX cannot cross the lists of '{}'. {}", Printable(column.name), kCure);
    if (column.name == "predictions" && column.kind != kLabel && column.kind != kIgnored)
      throw InputError("the column 'predictions' has the name of the output. {}", kCure);
  }
}

ColumnInputs::Rows ColumnInputs::ReadTable(const checkpoint::SnapshotReader& reader, size_t table) {
  const bool is_counts = table == architecture_.counts_table();
  const size_t width =
      is_counts ? kernels::CountFeaturesFor(architecture_.outputs()) : model_.tables[table].width;
  Rows rows;
  std::vector<float> weights;
  reader.Read(table, /*with_state=*/false, [&](const table::RowPiece& piece) {
    ThrowIfInterrupted();
    weights.resize(weights.size() + piece.count * width);
    const Matrix out{weights.data() + rows.keys.size() * width, piece.count, width};
    if (is_counts) kernels::CountFeatures(piece.weights, architecture_.count_priors, out);
    for (size_t i = 0; i < piece.count; ++i) {
      rows.keys.push_back(static_cast<int64_t>(piece.list.keys[i]));
      if (is_counts) continue;
      rows.names.emplace_back(piece.list.names[i]);
      std::copy_n(piece.weights[i], width, out[i]);
    }
  });
  weights.resize(weights.size() + width);
  rows.weights = graph_.ValueOf(ConstMatrix{weights.data(), rows.keys.size() + 1, width});
  if (is_counts) return rows;
  const data::Column& owner = schema_.columns[schema_.TableColumns()[table]];
  if (!owner.has_ids() && owner.kind != kBoth) return rows;
  // An id without a row has not been counted or crossed either, so any rare key will do for it.
  Integers keys = rows.keys;
  keys.push_back(~kMissingKey);
  rows.key_of_row = graph_.ValueOf(keys);
  return rows;
}

ColumnInputs::Field ColumnInputs::FieldOf(size_t index, const Rows& rows) {
  const data::Column& column = schema_.columns[index];
  if (column.has_ids()) return IdField(index, rows);
  if (column.has_number())
    values_[index] = CleanNumbers(column, graph_.Input(column.name, kDouble, kOneValue));
  if (column.kind == kBoth) {
    // The table of numbers takes any NaN for any other.
    std::vector<double> known;
    for (const int64_t key : rows.keys)
      known.push_back(key == kMissingKey ? NAN : std::bit_cast<double>(key));
    const Value found = PlacesAmong(values_[index], known);
    return {.keys = Node("Gather", {rows.key_of_row, found}), .rows = found};
  }
  Value keys = graph_.ValueOf(0);
  if (column.kind == kNumeric) keys = KeysOfRanges(column, values_[index]);
  if (column.kind == kTimePart) keys = KeysOfTimePart(column.time_part, values_[column.parts[0]]);
  for (size_t i = 0; i < column.parts.size() && column.kind == kCross; ++i)
    keys = Node("BitwiseXor", {Mixed(keys + 1), fields_[schema_.FieldOf(column.parts[i])].keys});
  return {.keys = keys, .rows = PlacesAmong(keys, rows.keys)};
}

ColumnInputs::Field ColumnInputs::IdField(size_t index, const Rows& rows) {
  const data::Column& column = schema_.columns[index];
  const bool is_list = column.kind == kList;
  Field field{.ids = graph_.Input(column.name, kString, is_list ? kAnyWidth : kOneValue)};
  if (is_list) AddFactors(column, field);
  std::vector<std::string> texts;
  Integers numbers;
  for (size_t row = 0; row < rows.keys.size(); ++row) {
    const table::Id id{static_cast<table::Key>(rows.keys[row]), rows.names[row]};
    std::ranges::move(SpellingsOf(column, id), std::back_inserter(texts));
    numbers.resize(texts.size(), static_cast<int64_t>(row));
  }
  // ONNX Runtime turns the missing values of a pandas column into these texts.
  const auto missing = std::ranges::find(rows.keys, kMissingKey);
  for (const char* text : {"nan", "None"}) {
    if (is_list || missing == rows.keys.end() || std::ranges::count(texts, text) != 0) continue;
    texts.emplace_back(text);
    numbers.push_back(missing - rows.keys.begin());
  }
  field.rows = LookUp(field.ids, texts, numbers, rows.unknown());
  if (!is_list) field.keys = Node("Gather", {rows.key_of_row, field.rows});
  return field;
}

void ColumnInputs::AddFactors(const data::Column& list, Field& field) {
  const auto is_item = [](const Value& texts, Type type) {
    return Cast(LookUp(texts, std::vector<std::string>{""}, {0}, 1), type);
  };
  const auto row_sums = [](const Value& x) { return Unsqueeze(Reduce("ReduceSum", x), 1); };
  Value values;
  if (list.values || data::IsSparseText(schema_.format) || list.scaling(1) != 1) {
    const std::string name =
        list.values ? schema_.columns[*list.values].name : list.name + ".values";
    values = ScaledNumbers(list.scaling, graph_.Input(name, kDouble, kAnyWidth));
  }
  if (list.query) {
    const Value lengths = row_sums(is_item(field.ids, kInt64));
    if (!values.empty()) values = Newest(values, 0.0F, lengths);
    field.ids = Newest(field.ids, "", lengths);
  }
  field.is_item = is_item(field.ids, kFloat);
  field.factors = values.empty() ? field.is_item : field.is_item * values;
  if (list.pooling != data::Pooling::kMean && list.pooling != data::Pooling::kSqrtN) return;
  Value divisor = Node("Max", {row_sums(field.is_item), 1.0F});
  if (list.pooling == data::Pooling::kSqrtN) divisor = Node("Sqrt", {divisor});
  field.factors = field.factors / divisor;
}

Value ColumnInputs::Pooled(size_t index, size_t first, size_t width, bool squares) {
  const auto [table, reduction] = architecture_.fields[index];
  const Field& field = fields_[index];
  Value rows = Columns(Node("Gather", {tables_[table].weights, field.rows}), first, width);
  if (reduction != nn::FieldSpec::Reduction::kOne) rows = rows * Unsqueeze(field.factors, 2);
  if (reduction == nn::FieldSpec::Reduction::kMax) {
    // Padding is never the largest, and an empty list gives zeros.
    constexpr float kLowest = -1e30F;
    const Value is_item = Node("Greater", {Unsqueeze(field.is_item, 2), 0.0F});
    rows = Reduce("ReduceMax", Where(is_item, rows, kLowest));
    rows = Where(Node("Greater", {rows, kLowest}), rows, 0.0F);
  }
  if (squares) rows = rows * rows;
  return reduction == nn::FieldSpec::Reduction::kSum ? Reduce("ReduceSum", rows) : rows;
}

Value ColumnInputs::Padded(const Value& vectors, size_t width) const {
  if (width == architecture_.dim) return vectors;
  return Node("Pad", {vectors, Integers{0, 0, 0, static_cast<int64_t>(architecture_.dim - width)}});
}

Value ColumnInputs::Numbers() {
  std::vector<Value> parts;
  for (const size_t column : schema_.NumberColumns())
    parts.push_back(Unsqueeze(ScaledNumbers(schema_.columns[column].scaling, values_[column]), 1));
  if (schema_.counted.empty()) return Concat(parts);
  std::map<size_t, Value> codes;
  std::vector<Value> keys;
  for (const data::CountedSet& set : schema_.counted) {
    Value key = graph_.ValueOf(static_cast<int64_t>(set.number));
    for (const size_t column : set.columns) {
      if (!codes.contains(column)) codes[column] = Mixed(fields_[schema_.FieldOf(column)].keys);
      key = key * static_cast<int64_t>(data::kCountKeyFactor) + codes[column];
    }
    keys.push_back(Unsqueeze(key, 1));
  }
  const Value rows = PlacesAmong(Concat(keys), tables_.back().keys);
  parts.push_back(Node("Flatten", {Node("Gather", {tables_.back().weights, rows})}));
  return Concat(parts);
}

// Each has a row for every place in every example's history. See nn::kMatchExtras.
Value ColumnInputs::HistoryInput(std::string_view kind, size_t index) {
  const Field& list = fields_[index];
  const size_t table = architecture_.fields[index].table;
  if (kind == "is_item") return AsRows(list.is_item, 1);
  if (kind == "items") {
    const Value rows = Node("Gather", {tables_[table].weights, list.rows});
    return Columns(AsRows(rows, model_.tables[table].width), 0, architecture_.table_dims[table]);
  }
  const size_t column = schema_.Fields()[index].column;
  const Field& query = fields_[schema_.FieldOf(schema_.columns[column].query.value())];
  // Ids without a row can be told apart only by their text.
  const Value same_row = Node("Equal", {list.rows, Unsqueeze(query.rows, 1)});
  const Value is_known = Node("Less", {list.rows, tables_[table].unknown()});
  const Value same_text = Node("Equal", {list.ids, Unsqueeze(query.ids, 1)});
  const Value same = Node("Or", {Node("And", {same_row, is_known}), same_text});
  // The extras are `always`, plus `if_same` for the query's id.
  std::vector<float> always;
  std::vector<float> if_same;
  for (size_t age = 0; age < data::kMostHistoryItems; ++age) {
    const std::array recency = nn::RecencyOf(age);
    always.insert(always.end(), recency.begin(), recency.end());
    if_same.resize(always.size());
    if_same.push_back(1);
    if_same.insert(if_same.end(), recency.begin(), recency.end());
    always.resize(if_same.size());
  }
  const auto by_age = [](const std::vector<float>& values) {
    return ConstMatrix{values.data(), data::kMostHistoryItems, nn::kMatchExtras};
  };
  const Value extras = Unsqueeze(Cast(same, kFloat), 2) * by_age(if_same) + by_age(always);
  return AsRows(extras, nn::kMatchExtras);
}

Value ColumnInputs::LayerInput(const std::string& name) {
  if (name == "numbers") return Numbers();
  if (const size_t dot = name.find('.'); dot != name.npos)
    return HistoryInput(name.substr(0, dot), std::stoul(name.substr(dot + 1)));
  std::vector<Value> parts;
  for (size_t field = 0; field < fields_.size(); ++field) {
    const size_t dim = architecture_.table_dims[architecture_.fields[field].table];
    parts.push_back(name == "first_order"
                        ? Pooled(field, dim, architecture_.first_order_width())
                        : Padded(Pooled(field, 0, dim, /*squares=*/name == "squares"), dim));
  }
  return name == "vectors" ? Concat(parts) : Node("Sum", {parts.begin(), parts.end()});
}

}  // namespace rowmill::exports::onnx
