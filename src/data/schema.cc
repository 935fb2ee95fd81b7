#include "data/schema.h"

#include <nlohmann/json.hpp>

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "data/values.h"

namespace rowmill {
namespace {

constexpr std::array<std::string_view, 5> kKindNames = {"ignored", "label", "categorical",
                                                        "numeric", "numeric+categorical"};

ColumnKind KindNamed(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) throw InputError("unknown column kind '{}'", Printable(name));
  return static_cast<ColumnKind>(found - kKindNames.begin());
}

template <class Predicate>
void AppendColumns(const Schema& schema, const Predicate& wanted, std::vector<size_t>& out) {
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    if (wanted(schema.columns[i])) out.push_back(i);
  }
}

}  // namespace

std::string_view NameOf(ColumnKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

std::string Column::ValueOf(Id id) const {
  if (!has_number() || id.key == kMissingKey) return TextOf(id);
  if (kind == ColumnKind::kBoth) return fmt::format("{}", std::bit_cast<double>(id.key));
  const size_t range = std::min<size_t>(id.key, edges.size());
  return fmt::format("[{},{})", range == 0 ? -HUGE_VAL : edges[range - 1],
                     range == edges.size() ? HUGE_VAL : edges[range]);
}

std::optional<float> LabelWords::Parse(std::string_view cell) const {
  const std::string word = CanonicalLabel(cell);
  if (!positive.empty()) {
    if (word == positive) return 1.0F;
    if (negative.empty() ? !IsMissing(cell) : word == negative) return 0.0F;
    return std::nullopt;
  }
  if (word == "1" || word == "yes" || word == "true") return 1.0F;
  if (word == "0" || word == "-1" || word == "no" || word == "false") return 0.0F;
  return std::nullopt;
}

std::string LabelWords::Complaint(std::string_view cell) const {
  if (IsMissing(cell)) return "the label is missing";
  return fmt::format(
      "the label is '{}', but must be binary: {}. If another column is the label, name it with "
      "--label",
      Printable(cell),
      positive.empty() ? "1, yes or true, or 0, -1, no or false"
                       : fmt::format("'{}' or '{}'", Printable(positive), Printable(negative)));
}

size_t Schema::LabelColumn() const {
  return static_cast<size_t>(std::ranges::find(columns, ColumnKind::kLabel, &Column::kind) -
                             columns.begin());
}

std::vector<size_t> Schema::FieldColumns() const {
  std::vector<size_t> fields;
  AppendColumns(
      *this, [](const Column& c) { return c.kind == ColumnKind::kNumeric; }, fields);
  AppendColumns(
      *this, [](const Column& c) { return c.is_feature() && c.kind != ColumnKind::kNumeric; },
      fields);
  return fields;
}

std::vector<size_t> Schema::NumberColumns() const {
  std::vector<size_t> numbers;
  AppendColumns(
      *this, [](const Column& c) { return c.has_number(); }, numbers);
  return numbers;
}

ColumnNames Schema::Names() const {
  ColumnNames names{.from_header = from_header, .label = LabelColumn()};
  for (const Column& column : columns) names.names.push_back(column.name);
  return names;
}

Json Schema::ToJson() const {
  Json list = Json::array();
  for (const Column& column : columns) {
    Json entry = {{"name", column.name}, {"kind", NameOf(column.kind)}};
    if (column.has_number()) {
      entry["logarithmic"] = column.scaling.logarithmic;
      entry["center"] = column.scaling.center;
      entry["scale"] = column.scaling.scale;
    }
    if (column.kind == ColumnKind::kNumeric) entry["edges"] = column.edges;
    list.push_back(std::move(entry));
  }
  return {{"from_header", from_header},
          {"positive", label_words.positive},
          {"negative", label_words.negative},
          {"keep_names", keep_names},
          {"columns", std::move(list)}};
}

Schema Schema::FromJson(const Json& json) {
  Schema schema{.from_header = json.at("from_header"),
                .label_words = {json.at("positive"), json.at("negative")},
                .keep_names = json.at("keep_names")};
  for (const Json& entry : json.at("columns")) {
    Column column{entry.at("name"), KindNamed(entry.at("kind").get<std::string>())};
    if (column.has_number())
      column.scaling = {entry.at("logarithmic"), entry.at("center"), entry.at("scale")};
    if (column.kind == ColumnKind::kNumeric) entry.at("edges").get_to(column.edges);
    schema.columns.push_back(std::move(column));
  }
  if (schema.LabelColumn() == schema.columns.size()) throw InputError("no column is the label");
  return schema;
}

std::vector<std::string> Describe(const Schema& schema) {
  constexpr size_t kShown = 40;
  std::vector<std::string> lines;
  for (const ColumnKind kind : {ColumnKind::kLabel, ColumnKind::kNumeric, ColumnKind::kBoth,
                                ColumnKind::kCategorical, ColumnKind::kIgnored}) {
    std::vector<std::string> names;
    for (const Column& column : schema.columns) {
      if (column.kind == kind) names.push_back(Printable(column.name));
    }
    if (names.empty()) continue;
    if (names.size() > kShown) {
      names[kShown - 1] = fmt::format("and {} more", names.size() - kShown + 1);
      names.resize(kShown);
    }
    if (kind == ColumnKind::kLabel && !schema.label_words.positive.empty()) {
      names[0] += fmt::format(" ('{}' is positive)", Printable(schema.label_words.positive));
    }
    lines.push_back(fmt::format("{:<20} {}", NameOf(kind), Join(names, ", ")));
  }
  return lines;
}

}  // namespace rowmill
