#include "export/onnx_columns.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/batch/count_keys.h"
#include "export/onnx_cells.h"
#include "nn/layer_kinds.h"

namespace rowmill::exports {
namespace {

using Name = OnnxGraph::Name;
using enum data::ColumnKind;

}  // namespace

OnnxColumns::OnnxColumns(const checkpoint::Manifest& model,
                         const checkpoint::SnapshotReader& reader, OnnxGraph& graph)
    : model_(model), schema_(model.schema), architecture_(model.architecture), graph_(graph) {
  RequireExportable();
  for (size_t table = 0; table < architecture_.sparse_tables(); ++table)
    tables_.push_back(ReadTable(reader, table));
  // Columns in their order, which is that of the inputs, and has crosses after their parts.
  const std::vector<data::Schema::Field> fields = schema_.Fields();
  fields_.resize(fields.size());
  for (size_t index = 0; index < schema_.columns.size(); ++index) {
    const data::Column& column = schema_.columns[index];
    if (column.kind == kTime) {
      values_[index] = SecondsOf(
          column, graph_.Input(column.name, OnnxGraph::kString, OnnxGraph::kOneValue), graph_);
    }
    if (!column.is_feature()) continue;
    const size_t field = schema_.FieldOf(index);
    fields_[field] = FieldOf(index, tables_[fields[field].table]);
  }
}

void OnnxColumns::RequireExportable() const {
  constexpr std::string_view kCure = "Export it --to onnx or --to serving";
  constexpr uint64_t kBytesOfAKey = 16;
  uint64_t bytes = 0;
  for (size_t table = 0; table < model_.tables.size(); ++table)
    bytes += model_.snapshot.RowsOf(table) * (model_.tables[table].width * 4 + kBytesOfAKey);
  if (bytes > kMostOnnxBytes) {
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

OnnxColumns::Rows OnnxColumns::ReadTable(const checkpoint::SnapshotReader& reader, size_t table) {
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
  rows.weights = graph_.Constant({weights.data(), rows.keys.size() + 1, width});
  if (is_counts) return rows;
  const data::Column& owner = schema_.columns[schema_.TableColumns()[table]];
  if (!owner.has_ids() && owner.kind != kBoth) return rows;
  // An id without a row has not been counted or crossed either, so any rare key will do for it.
  std::vector<int64_t> keys = rows.keys;
  keys.push_back(static_cast<int64_t>(~table::kMissingKey));
  rows.key_of_row = graph_.List(keys);
  return rows;
}

Name OnnxColumns::RowsOfKeys(const Name& keys, const Rows& rows) {
  std::vector<int64_t> numbers(rows.keys.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return graph_.LookUp(keys, rows.keys, numbers, rows.unknown());
}

OnnxColumns::Field OnnxColumns::FieldOf(size_t index, const Rows& rows) {
  const data::Column& column = schema_.columns[index];
  if (column.has_ids()) return IdField(index, rows);
  if (column.has_number()) {
    values_[index] = CleanNumbers(
        column, graph_.Input(column.name, OnnxGraph::kDouble, OnnxGraph::kOneValue), graph_);
  }
  Name keys = graph_.Integer(0);
  if (column.kind == kBoth) {
    // The table of numbers takes any NaN for any other.
    std::vector<double> known;
    for (const int64_t key : rows.keys)
      known.push_back(
          static_cast<table::Key>(key) == table::kMissingKey ? NAN : std::bit_cast<double>(key));
    std::vector<int64_t> numbers(known.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    const Name found = graph_.LookUp(values_[index], known, numbers, rows.unknown());
    return {.keys = graph_.Node("Gather", {rows.key_of_row, found}), .rows = found};
  }
  if (column.kind == kNumeric) keys = KeysOfRanges(column, values_[index], graph_);
  if (column.kind == kTimePart)
    keys = KeysOfTimePart(column.time_part, values_[column.parts[0]], graph_);
  for (size_t i = 0; i < column.parts.size() && column.kind == kCross; ++i) {
    keys = graph_.Node("BitwiseXor", {Mixed(graph_.Node("Add", {keys, graph_.Integer(1)}), graph_),
                                      fields_[schema_.FieldOf(column.parts[i])].keys});
  }
  return {.keys = keys, .rows = RowsOfKeys(keys, rows)};
}

OnnxColumns::Field OnnxColumns::IdField(size_t index, const Rows& rows) {
  const data::Column& column = schema_.columns[index];
  const bool is_list = column.kind == kList;
  Field field{.ids = graph_.Input(column.name, OnnxGraph::kString,
                                  is_list ? OnnxGraph::kAnyWidth : OnnxGraph::kOneValue)};
  if (is_list) AddFactors(column, field.ids, field);
  std::vector<std::string> texts;
  std::vector<int64_t> numbers;
  for (size_t row = 0; row < rows.keys.size(); ++row) {
    const table::Id id{static_cast<table::Key>(rows.keys[row]), rows.names[row]};
    std::ranges::move(SpellingsOf(column, id), std::back_inserter(texts));
    numbers.resize(texts.size(), static_cast<int64_t>(row));
  }
  // ONNX Runtime turns the missing values of a pandas column into these texts.
  const auto missing = std::ranges::find(rows.keys, static_cast<int64_t>(table::kMissingKey));
  for (const char* text : {"nan", "None"}) {
    if (is_list || missing == rows.keys.end() || std::ranges::count(texts, text) != 0) continue;
    texts.emplace_back(text);
    numbers.push_back(missing - rows.keys.begin());
  }
  field.rows = graph_.LookUp(field.ids, texts, numbers, rows.unknown());
  if (!is_list) field.keys = graph_.Node("Gather", {rows.key_of_row, field.rows});
  return field;
}

// A history becomes kMostHistoryItems wide, with its newest item first.
Name OnnxColumns::Newest(const Name& items, const Name& padding, const Name& lengths) {
  std::vector<int64_t> ages(data::kMostHistoryItems);
  std::iota(ages.begin(), ages.end(), 0);
  const Name front = graph_.Node("Expand", {padding, graph_.Node("Shape", {lengths})});
  const Name places =
      graph_.Node("Max", {graph_.Node("Sub", {lengths, graph_.List(ages)}), graph_.Integer(0)});
  return graph_.Node("GatherElements", {graph_.Concat({front, items}), places},
                     OnnxGraph::Attribute("axis", 1));
}

void OnnxColumns::AddFactors(const data::Column& list, const Name& ids, Field& field) {
  const auto is_item = [&](const Name& texts, OnnxGraph::Type type) {
    return graph_.Cast(graph_.LookUp(texts, std::vector<std::string>{""}, {0}, 1), type);
  };
  const auto row_sums = [&](const Name& x) {
    return graph_.Unsqueeze(graph_.Reduce("ReduceSum", x, 1), 1);
  };
  Name values;
  if (list.values || data::IsSparseText(schema_.format) || list.scaling(1) != 1) {
    values = graph_.Input(list.values ? schema_.columns[*list.values].name : list.name + ".values",
                          OnnxGraph::kDouble, OnnxGraph::kAnyWidth);
    values = ScaledNumbers(list.scaling, values, graph_);
  }
  if (list.query) {
    const Name lengths = row_sums(is_item(ids, OnnxGraph::kInt64));
    if (!values.empty()) values = Newest(values, graph_.Float(0), lengths);
    field.ids = Newest(ids, graph_.Text(""), lengths);
  }
  field.factors = field.is_item = is_item(field.ids, OnnxGraph::kFloat);
  if (!values.empty()) field.factors = graph_.Node("Mul", {field.factors, values});
  if (list.pooling != data::Pooling::kMean && list.pooling != data::Pooling::kSqrtN) return;
  Name divisor = graph_.Node("Max", {row_sums(field.is_item), graph_.Float(1)});
  if (list.pooling == data::Pooling::kSqrtN) divisor = graph_.Node("Sqrt", {divisor});
  field.factors = graph_.Node("Div", {field.factors, divisor});
}

Name OnnxColumns::Pooled(size_t index, size_t first, size_t width, bool squares) {
  const auto [table, reduction] = architecture_.fields[index];
  const Field& field = fields_[index];
  const auto start = static_cast<int64_t>(first);
  Name rows = graph_.Node("Gather", {tables_[table].weights, field.rows});
  rows =
      graph_.Node("Slice", {rows, graph_.List({start}),
                            graph_.List({start + static_cast<int64_t>(width)}), graph_.List({-1})});
  if (reduction != nn::FieldSpec::Reduction::kOne)
    rows = graph_.Node("Mul", {rows, graph_.Unsqueeze(field.factors, 2)});
  if (reduction == nn::FieldSpec::Reduction::kMax) {
    // Padding is never the largest, and an empty list gives zeros.
    constexpr double kLowest = -1e30;
    const Name is_item =
        graph_.Node("Greater", {graph_.Unsqueeze(field.is_item, 2), graph_.Float(0)});
    rows =
        graph_.Reduce("ReduceMax", graph_.Node("Where", {is_item, rows, graph_.Float(kLowest)}), 1);
    rows = graph_.Node(
        "Where", {graph_.Node("Greater", {rows, graph_.Float(kLowest)}), rows, graph_.Float(0)});
  }
  if (squares) rows = graph_.Node("Mul", {rows, rows});
  return reduction == nn::FieldSpec::Reduction::kSum ? graph_.Reduce("ReduceSum", rows, 1) : rows;
}

Name OnnxColumns::Padded(const Name& vectors, size_t width) {
  if (width == architecture_.dim) return vectors;
  const auto more = static_cast<int64_t>(architecture_.dim - width);
  return graph_.Node("Pad", {vectors, graph_.List({0, 0, 0, more})});
}

Name OnnxColumns::Numbers() {
  std::vector<Name> parts;
  for (const size_t column : schema_.NumberColumns()) {
    parts.push_back(graph_.Unsqueeze(
        ScaledNumbers(schema_.columns[column].scaling, values_[column], graph_), 1));
  }
  if (schema_.counted.empty()) return graph_.Concat(parts);
  std::map<size_t, Name> codes;
  std::vector<Name> keys;
  for (const data::CountedSet& set : schema_.counted) {
    Name key = graph_.Integer(static_cast<int64_t>(set.number));
    for (const size_t column : set.columns) {
      if (!codes.contains(column))
        codes[column] = Mixed(fields_[schema_.FieldOf(column)].keys, graph_);
      key = graph_.Node("Mul", {key, graph_.Integer(static_cast<int64_t>(data::kCountKeyFactor))});
      key = graph_.Node("Add", {key, codes[column]});
    }
    keys.push_back(graph_.Unsqueeze(key, 1));
  }
  const Name rows = RowsOfKeys(graph_.Concat(keys), tables_.back());
  parts.push_back(graph_.Node("Flatten", {graph_.Node("Gather", {tables_.back().weights, rows})}));
  return graph_.Concat(parts);
}

// Each has a row for every place in every example's history. See nn::kMatchExtras.
Name OnnxColumns::HistoryInput(std::string_view kind, size_t index) {
  const auto as_rows = [&](const Name& x, size_t width) {
    return graph_.Node("Reshape", {x, graph_.List({-1, static_cast<int64_t>(width)})});
  };
  const Field& list = fields_[index];
  const size_t table = architecture_.fields[index].table;
  if (kind == "is_item") return as_rows(list.is_item, 1);
  if (kind == "items") {
    const Name rows = graph_.Node("Gather", {tables_[table].weights, list.rows});
    return graph_.Columns(as_rows(rows, model_.tables[table].width), 0,
                          architecture_.table_dims[table]);
  }
  const size_t column = schema_.Fields()[index].column;
  const Field& query = fields_[schema_.FieldOf(schema_.columns[column].query.value())];
  // Ids without a row can be told apart only by their text.
  const Name same_row = graph_.Node("Equal", {list.rows, graph_.Unsqueeze(query.rows, 1)});
  const Name is_known = graph_.Node("Less", {list.rows, graph_.Integer(tables_[table].unknown())});
  const Name same_text = graph_.Node("Equal", {list.ids, graph_.Unsqueeze(query.ids, 1)});
  const Name same = graph_.Node("Or", {graph_.Node("And", {same_row, is_known}), same_text});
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
  const auto by_age = [&](const std::vector<float>& values) {
    return graph_.Constant({values.data(), data::kMostHistoryItems, nn::kMatchExtras});
  };
  const Name matched = graph_.Node(
      "Mul", {graph_.Unsqueeze(graph_.Cast(same, OnnxGraph::kFloat), 2), by_age(if_same)});
  return as_rows(graph_.Node("Add", {matched, by_age(always)}), nn::kMatchExtras);
}

Name OnnxColumns::LayerInput(const std::string& name) {
  if (name == "numbers") return Numbers();
  if (const size_t dot = name.find('.'); dot != name.npos)
    return HistoryInput(name.substr(0, dot), std::stoul(name.substr(dot + 1)));
  std::vector<Name> parts;
  for (size_t field = 0; field < fields_.size(); ++field) {
    const size_t dim = architecture_.table_dims[architecture_.fields[field].table];
    parts.push_back(name == "first_order"
                        ? Pooled(field, dim, architecture_.first_order_width())
                        : Padded(Pooled(field, 0, dim, /*squares=*/name == "squares"), dim));
  }
  return name == "vectors" ? graph_.Concat(parts) : graph_.Node("Sum", parts);
}

}  // namespace rowmill::exports
