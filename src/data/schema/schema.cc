#include "data/schema/schema.h"

#include <array>
#include <set>

#include "base/error.h"
#include "base/json_fields.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/source/file_layout.h"

namespace rowmill::data {

ROWMILL_JSON_FIELDS(CountedSet, number, columns)

namespace {

constexpr std::array<std::string_view, 11> kKindNames = {
    "ignored", "label", "categorical", "numeric", "numeric+categorical", "list", "values",
    "weight",  "time",  "time part",   "cross"};

template <class Predicate>
void AppendColumns(const Schema& schema, std::vector<size_t>& out, const Predicate& wanted) {
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    if (wanted(schema.columns[i])) out.push_back(i);
  }
}

bool IsScaled(const Column& column) {
  return column.has_number() || column.kind == ColumnKind::kList ||
         column.kind == ColumnKind::kWeight;
}

// The number as the user wrote it, 1.74, where the column has rounded it to 1.7400000095367432.
double AsWritten(double number, const CellRules& rules) {
  const auto narrow = static_cast<float>(number);
  if (!rules.single_precision || narrow != number || std::isinf(number)) return number;
  return ParseNumber(fmt::format("{}", narrow)).value();
}

Json ColumnToJson(const Column& column) {
  Json json = {{"name", column.name}, {"kind", NameOf(column.kind)}};
  if (IsScaled(column)) {
    json["logarithmic"] = column.scaling.logarithmic;
    json["center"] = column.scaling.center;
    json["scale"] = column.scaling.scale;
  }
  if (column.kind == ColumnKind::kNumeric) {
    json["edges"] = Json::array();
    for (const double edge : column.edges) json["edges"].push_back(AsWritten(edge, column.rules));
  }
  if (column.kind == ColumnKind::kList) json["pooling"] = NameOf(column.pooling);
  if (column.is_derived()) json["parts"] = column.parts;
  if (column.kind == ColumnKind::kTimePart)
    json["time_part"] = kTimePartNames[static_cast<size_t>(column.time_part)];
  if (!column.is_derived()) json["rules"] = column.rules.ToJson();
  if (column.is_optional) json["optional"] = true;
  if (column.separator != 0) json["separator"] = std::string(1, column.separator);
  if (column.missing != 0) json["missing"] = column.missing;
  if (column.values) json["values"] = *column.values;
  if (column.query) json["query"] = *column.query;
  if (column.shares) json["shares"] = *column.shares;
  return json;
}

Column ColumnFromJson(const Json& json) {
  Column column{json.at("name"),
                Named<ColumnKind>(kKindNames, json.at("kind").get<std::string>(), "column kind")};
  if (IsScaled(column))
    column.scaling = {.logarithmic = json.at("logarithmic"),
                      .center = json.at("center"),
                      .scale = json.at("scale")};
  if (column.kind == ColumnKind::kNumeric) json.at("edges").get_to(column.edges);
  if (column.is_derived()) json.at("parts").get_to(column.parts);
  if (!column.is_derived()) column.rules = CellRules::FromJson(json.at("rules"));
  for (double& edge : column.edges) edge = column.rules.Rounded(edge);
  column.time_part = Named<TimePart>(kTimePartNames, json.value("time_part", "hour"), "part");
  column.pooling = Named<Pooling>(kPoolingNames, json.value("pooling", "sum"), "pooling");
  column.is_optional = json.value("optional", false);
  column.separator = json.value("separator", "")[0];
  column.missing = json.value("missing", 0.0);
  if (json.contains("values")) column.values = json["values"].get<size_t>();
  if (json.contains("query")) column.query = json["query"].get<size_t>();
  if (json.contains("shares")) column.shares = json["shares"].get<size_t>();
  return column;
}

// Whether the columns that this one points to exist, and are of the right kinds.
bool Fits(const std::vector<Column>& columns, size_t index) {
  const Column& column = columns[index];
  const bool is_cross = column.kind == ColumnKind::kCross;
  const auto is_part = [&](size_t i) {
    if (i >= index) return false;
    return is_cross ? columns[i].has_number() || columns[i].has_ids()
                    : columns[i].kind == ColumnKind::kTime;
  };
  const auto is_owner = [&](size_t i) {
    return i < index && column.has_ids() && columns[i].has_ids() && !columns[i].shares;
  };
  const auto is_values = [&](size_t i) {
    return i < columns.size() && columns[i].kind == ColumnKind::kValues;
  };
  return std::ranges::all_of(column.parts, is_part) && is_cross == (column.parts.size() > 1) &&
         column.is_derived() != column.parts.empty() &&
         (column.is_derived() || index == 0 || !columns[index - 1].is_derived()) &&
         (!column.shares || is_owner(*column.shares)) &&
         (!column.values || is_values(*column.values)) &&
         (!column.query || (*column.query < columns.size() && column.kind == ColumnKind::kList &&
                            columns[*column.query].kind == ColumnKind::kCategorical));
}

// One label is the "target". Several are the "targets", and each names its column.
void ReadTargets(const Json& json, Schema& schema) {
  const bool is_one = json.contains("target");
  for (const Json& entry : is_one ? Json::array({json["target"]}) : json.at("targets")) {
    Target& target = schema.targets.emplace_back(Target::FromJson(entry));
    target.column = is_one ? schema.FindKind(ColumnKind::kLabel).value_or(SIZE_MAX)
                           : entry.at("column").get<size_t>();
  }
  const auto fits = [&](const Target& target) {
    return target.column < schema.columns.size() &&
           schema.columns[target.column].kind == ColumnKind::kLabel &&
           target.implies.value_or(0) < schema.targets.size() &&
           (is_one || target.task != Task::kMulticlass);
  };
  if (schema.targets.empty() || !std::ranges::all_of(schema.targets, fits))
    throw InputError("no column is the label");
}

void ReadCounted(const Json& json, Schema& schema) {
  const auto has_one_id = [&](size_t column) {
    return column < schema.columns.size() && schema.columns[column].is_feature() &&
           !schema.HasManyIds(column);
  };
  for (const Json& entry : json.value("counted", Json::array())) {
    const CountedSet& set = schema.counted.emplace_back(entry.get<CountedSet>());
    if (set.columns.empty() || !std::ranges::all_of(set.columns, has_one_id))
      throw InputError("counted set {} does not fit the columns", schema.counted.size());
  }
}

std::string Description(const Schema& schema, const Column& column) {
  std::vector<std::string> notes;
  for (const Target& target : schema.targets) {
    if (&schema.columns[target.column] == &column) notes.push_back(target.Describe());
  }
  if (column.query) notes.push_back("history for " + Printable(schema.columns[*column.query].name));
  if (column.pooling != Pooling::kSum) notes.emplace_back(NameOf(column.pooling));
  if (column.values) notes.push_back("values in " + Printable(schema.columns[*column.values].name));
  if (column.shares) notes.push_back("table of " + Printable(schema.columns[*column.shares].name));
  return Printable(column.name) + (notes.empty() ? "" : " (" + Join(notes, ", ") + ")");
}

}  // namespace

std::string_view NameOf(ColumnKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

size_t WindowRecords(size_t values, size_t long_bytes) {
  constexpr size_t kMostValues = 1 << 22;
  constexpr size_t kMostLongBytes = 64 << 20;
  const size_t most = std::min(kMostValues / values, kMostLongBytes / (long_bytes + 1));
  return std::clamp<size_t>(std::bit_floor(most), 1 << 8, 1 << 17);
}

std::string Column::ValueOf(table::Id id) const {
  if (kind == ColumnKind::kTimePart) return TextOfTimeKey(time_part, id.key);
  if (!has_number() || id.key == table::kMissingKey) return table::TextOf(id);
  const auto text = [&](double number) { return fmt::format("{}", AsWritten(number, rules)); };
  if (kind == ColumnKind::kBoth) return text(std::bit_cast<double>(id.key));
  const size_t range = std::min<size_t>(id.key, edges.size());
  return fmt::format("[{},{})", text(range == 0 ? -HUGE_VAL : edges[range - 1]),
                     text(range == edges.size() ? HUGE_VAL : edges[range]));
}

std::optional<size_t> Schema::FindKind(ColumnKind kind) const {
  const auto found = std::ranges::find(columns, kind, &Column::kind);
  return found != columns.end() ? std::optional<size_t>(found - columns.begin()) : std::nullopt;
}

std::vector<Schema::Field> Schema::Fields() const {
  std::vector<size_t> order;
  AppendColumns(*this, order, [](const Column& c) { return c.kind == ColumnKind::kNumeric; });
  AppendColumns(*this, order,
                [](const Column& c) { return c.is_feature() && c.kind != ColumnKind::kNumeric; });
  std::vector<Field> fields;
  std::vector<size_t> table_of(columns.size());
  size_t tables = 0;
  for (const size_t column : order) {
    const std::optional<size_t> owner = columns[column].shares;
    table_of[column] = owner ? table_of[*owner] : tables++;
    fields.push_back({column, table_of[column]});
  }
  return fields;
}

size_t Schema::FieldOf(size_t column) const {
  const std::vector<Field> fields = Fields();
  return static_cast<size_t>(std::ranges::find(fields, column, &Field::column) - fields.begin());
}

bool Schema::HasManyIds(size_t column) const {
  const auto is_list = [&](size_t i) { return columns[i].kind == ColumnKind::kList; };
  return is_list(column) || std::ranges::any_of(columns[column].parts, is_list);
}

std::vector<std::string> Schema::OutputNames() const {
  if (targets.size() == 1) return target().classes;
  std::vector<std::string> names;
  names.reserve(targets.size());
  for (const Target& each : targets) names.push_back(columns[each.column].name);
  return names;
}

std::vector<size_t> Schema::TableColumns() const {
  std::vector<size_t> owners;
  for (const Field& field : Fields()) {
    if (field.table == owners.size()) owners.push_back(field.column);
  }
  return owners;
}

size_t Schema::TableNamed(std::string_view name, std::string_view flag) const {
  ColumnNames all;
  for (const Column& column : columns) all.Add(column.name);
  const std::vector<Field> fields = Fields();
  const auto field = std::ranges::find(fields, all.Find(name), &Field::column);
  if (field != fields.end()) return field->table;
  throw InputError("--{}: the model has no table for '{}'", flag, Printable(name));
}

std::vector<size_t> Schema::NumberColumns() const {
  std::vector<size_t> numbers;
  AppendColumns(*this, numbers, [](const Column& c) { return c.has_number(); });
  return numbers;
}

ColumnNames Schema::Names() const {
  ColumnNames names{
      .from_header = from_header,
      .format = format,
      .is_label = [first =
                       target()](std::string_view cell) { return first.Parse(cell).has_value(); },
      .label_lookalikes = label_lookalikes,
      .decimal_mark = decimal_mark,
      .numbers_unnamed_features = numbers_unnamed_features};
  for (const Target& each : targets) names.labels.push_back(each.column);
  for (const Column& column : columns) {
    if (column.is_derived()) break;
    names.Add(column.name, {.is_list = column.is_list(),
                            .separator = column.separator,
                            .is_used = column.kind != ColumnKind::kIgnored,
                            .missing = column.missing,
                            .is_optional = column.is_optional});
  }
  return names;
}

Reading Schema::ReadingWith(const ReadOptions& options,
                            const std::vector<std::string>& also) const {
  Reading reading{.options = options, .expected = Names()};
  std::vector<std::string> names = also;
  if (!group.empty()) names.push_back(group);
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].kind != ColumnKind::kIgnored || i == time) names.push_back(columns[i].name);
  }
  // Columns that go by their positions could have any names in a file.
  const auto is_position = [](const std::string& name) {
    return std::ranges::all_of(name, IsDigit);
  };
  if (!from_header || std::ranges::any_of(names, is_position)) return reading;

  // A file's column may be behind several of the model's, such as user.age or pixels[3].
  std::set<std::string> used;
  for (const std::string& name : names) {
    used.insert(LooseName(name));
    for (size_t end = 0; (end = name.find_first_of(".[:", end + 1)) != name.npos;)
      used.insert(LooseName(name.substr(0, end)));
  }
  reading.wants = [used = std::move(used)](const std::string& name) {
    return used.contains(LooseName(name));
  };
  return reading;
}

Schema Schema::WithMissing(const std::vector<std::string>& words) const {
  Schema schema = *this;
  if (words.empty()) return schema;
  for (Column& column : schema.columns) column.rules.missing = MissingWords(words);
  return schema;
}

Schema Schema::WithoutCounts() const {
  Schema schema = *this;
  schema.counted.clear();
  return schema;
}

size_t Schema::WindowRecords() const {
  const auto derived = static_cast<size_t>(std::ranges::count_if(columns, &Column::is_derived));
  return data::WindowRecords(columns.size() - derived + list_items, long_bytes);
}

Json Schema::ToJson() const {
  Json list = Json::array();
  for (const Column& column : columns) list.push_back(ColumnToJson(column));
  Json json = {{"format", NameOf(format)},
               {"from_header", from_header},
               {"keep_names", keep_names},
               {"list_items", list_items},
               {"long_bytes", long_bytes},
               {"label_lookalikes", label_lookalikes},
               {"numbers_unnamed_features", numbers_unnamed_features},
               {"group", group}};
  if (targets.size() == 1) json["target"] = target().ToJson();
  for (size_t i = 0; i < targets.size() && targets.size() > 1; ++i) {
    json["targets"].push_back(targets[i].ToJson());
    json["targets"].back()["column"] = targets[i].column;
  }
  if (!counted.empty()) json["counted"] = counted;
  if (decimal_mark != 0) json["decimal_mark"] = std::string(1, decimal_mark);
  if (time) json["time"] = *time;
  if (!dropped_columns.empty()) json["dropped_columns"] = dropped_columns;
  json["columns"] = std::move(list);
  return json;
}

Schema Schema::FromJson(const Json& json) {
  Schema schema{.from_header = json.at("from_header"),
                .format = FormatNamed(json.at("format").get<std::string>()),
                .keep_names = json.at("keep_names"),
                .list_items = json.at("list_items").get<uint32_t>(),
                .long_bytes = json.at("long_bytes").get<uint32_t>(),
                .label_lookalikes = json.at("label_lookalikes"),
                .decimal_mark = json.value("decimal_mark", "")[0],
                .numbers_unnamed_features = json.at("numbers_unnamed_features"),
                .group = json.at("group")};
  for (const Json& entry : json.at("columns")) schema.columns.push_back(ColumnFromJson(entry));
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    if (!Fits(schema.columns, i)) throw InputError("column {} does not fit the others", i + 1);
  }
  ReadTargets(json, schema);
  ReadCounted(json, schema);
  schema.dropped_columns = json.value("dropped_columns", schema.dropped_columns);
  if (json.contains("time")) {
    const auto time = json["time"].get<size_t>();
    if (time >= schema.Names().names.size() || schema.columns[time].is_list())
      throw InputError("no column is the time");
    schema.time = time;
  }
  return schema;
}

std::vector<std::string> Describe(const Schema& schema) {
  using enum ColumnKind;
  constexpr size_t kShown = 40;
  std::vector<std::string> lines;
  if (schema.format != Format::kDelimited && schema.format != Format::kColumnar)
    lines.push_back(fmt::format("{:<20} {}", "format", NameOf(schema.format)));
  const auto add_line = [&](std::string_view title, std::vector<std::string> names) {
    if (names.empty()) return;
    if (names.size() > kShown) {
      names[kShown - 1] = fmt::format("and {} more", names.size() - kShown + 1);
      names.resize(kShown);
    }
    lines.push_back(fmt::format("{:<20} {}", title, Join(names, ", ")));
  };
  for (const ColumnKind kind :
       {kLabel, kWeight, kNumeric, kBoth, kCategorical, kList, kTime, kCross, kIgnored}) {
    std::vector<std::string> names;
    for (const Column& column : schema.columns) {
      if (column.kind == kind) names.push_back(Description(schema, column));
    }
    add_line(NameOf(kind), std::move(names));
  }
  std::vector<std::string> combinations;
  for (const CountedSet& set : schema.counted) {
    std::vector<std::string> parts;
    for (const size_t column : set.columns) parts.push_back(Printable(schema.columns[column].name));
    if (parts.size() > 1) combinations.push_back(Join(parts, "+"));
  }
  add_line("counted together", std::move(combinations));
  return lines;
}

}  // namespace rowmill::data
