#include "data/schema/column_choices.h"

#include <algorithm>

#include <iterator>
#include "base/error.h"
#include "base/text.h"
#include "data/formats/keyed_record.h"

namespace rowmill::data {
namespace {

size_t ColumnNamed(const ColumnNames& columns, std::string_view flag, std::string_view name) {
  if (const auto found = columns.Find(name)) return *found;
  throw InputError("--{}: there is no column '{}'. The {} columns are: {}", flag, Printable(name),
                   columns.names.size(), Printable(Join(columns.names, ", "), 400));
}

// Names, positions, ranges such as 2-14 or I1-I13, and the name of a whole vector.
std::vector<size_t> ColumnsNamed(const ColumnNames& columns, std::string_view flag,
                                 const std::vector<std::string>& names) {
  std::vector<size_t> found;
  for (const std::string& name : names) {
    const std::vector<std::string_view> ends = Split(name, '-');
    const auto first = columns.Find(ends.front());
    const auto last = columns.Find(ends.back());
    const size_t before = found.size();
    if (!columns.Find(name) && ends.size() == 2 && first && last) {
      for (size_t i = *first; i <= *last; ++i) found.push_back(i);
    }
    // To leave out a list is also to leave out the numbers that were taken from it.
    const bool with_numbers = flag == "ignore" && IsSparseText(columns.format);
    for (size_t i = 0; i < columns.names.size(); ++i) {
      const std::string& own = columns.names[i];
      if ((own.starts_with(name + '[') && columns.format != Format::kDelimited) ||
          (with_numbers && (own == name || own.starts_with(name + ':')))) {
        found.push_back(i);
      }
    }
    if (found.size() == before) found.push_back(ColumnNamed(columns, flag, name));
  }
  return found;
}

// The columns in "a+b", in the order given.
std::vector<size_t> ColumnsJoined(const ColumnNames& columns, std::string_view flag,
                                  std::string_view joined) {
  std::vector<size_t> found;
  for (const std::string_view name : Split(joined, '+')) {
    const size_t column = ColumnNamed(columns, flag, Trim(name));
    if (std::ranges::count(found, column) == 0) found.push_back(column);
  }
  if (found.size() > 1) return found;
  throw InputError("--{} is '{}', but must join two or more columns, as in user+item", flag,
                   Printable(joined));
}

size_t FindLabel(const ColumnNames& columns, const std::string& label, const std::string& file) {
  if (!label.empty()) return ColumnNamed(columns, "label", label);
  for (const char* name : {"label", "click"}) {
    if (const auto found = columns.Find(name)) return *found;
  }
  if (!columns.from_header) return 0;
  throw InputError(
      "{}: no column is named 'label' or 'click', so name the one to predict with --label. The "
      "columns are: {}",
      file, Printable(Join(columns.names, ", "), 400));
}

// The parts of a line that its format gives a meaning.
void ChooseByFormat(const ColumnNames& columns, std::vector<std::optional<ColumnKind>>& kinds) {
  const auto suggest = [&](std::string_view name, ColumnKind kind) {
    const auto found = std::ranges::find(columns.names, name);
    if (found == columns.names.end()) return;
    std::optional<ColumnKind>& chosen = kinds[static_cast<size_t>(found - columns.names.begin())];
    chosen = chosen.value_or(kind);
  };
  if (columns.format == Format::kVw || columns.format == Format::kLibsvm) {
    const bool has_weight = std::ranges::count(kinds, ColumnKind::kWeight) != 0;
    suggest(kImportanceName, has_weight ? ColumnKind::kIgnored : ColumnKind::kWeight);
  }
  if (columns.format == Format::kVw) suggest(kTagName, ColumnKind::kIgnored);
  if (columns.format == Format::kLibsvm || columns.format == Format::kLibffm)
    suggest(kQueryName, ColumnKind::kIgnored);
  for (size_t i = 0; i < kinds.size(); ++i) {
    const DeclaredType type = columns.shapes[i].declared;
    if (kinds[i] || type == DeclaredType::kNone || type == DeclaredType::kNumber) continue;
    kinds[i] = type == DeclaredType::kId ? ColumnKind::kCategorical : ColumnKind::kList;
  }
}

void ChoosePooling(const ColumnNames& names, std::string_view choice, Schema& schema) {
  const size_t equals = choice.rfind('=');
  const auto pooling = Named<Pooling>(kPoolingNames, choice.substr(equals + 1), "--pool");
  bool applied = false;
  for (size_t i = 0; i < names.names.size(); ++i) {
    if (schema.columns[i].kind != ColumnKind::kList ||
        (equals != choice.npos && i != ColumnNamed(names, "pool", choice.substr(0, equals)))) {
      continue;
    }
    schema.columns[i].pooling = pooling;
    applied = true;
  }
  if (!applied) throw InputError("--pool {} applies to no list. See --list", Printable(choice));
}

void Share(std::vector<size_t> group, Schema& schema) {
  std::ranges::sort(group);
  for (const size_t index : group) {
    Column& column = schema.columns[index];
    const bool is_owner = std::ranges::count(schema.columns, index, &Column::shares) != 0;
    if (!column.has_ids() || column.shares || is_owner) {
      throw InputError("--share: column '{}' is {}", Printable(column.name),
                       column.has_ids() ? "named twice. Join all of a table's columns, as in a+b+c"
                                        : fmt::format("{}, and only ids can share a table",
                                                      NameOf(column.kind)));
    }
    if (index != group.front()) column.shares = group.front();
  }
}

void AddCross(const std::vector<size_t>& parts, Schema& schema) {
  std::vector<std::string> names;
  for (const size_t part : parts) {
    const Column& column = schema.columns[part];
    if (!column.is_feature()) {
      throw InputError("--cross: column '{}' is {}, and only features can be crossed",
                       Printable(column.name), NameOf(column.kind));
    }
    names.push_back(column.name);
  }
  const std::string name = Join(names, "+");
  if (std::ranges::count(schema.columns, name, &Column::name) != 0)
    throw InputError("--cross: there is already a column '{}'", Printable(name));
  schema.columns.push_back({.name = name, .kind = ColumnKind::kCross, .parts = parts});
}

}  // namespace

std::vector<std::optional<ColumnKind>> ChosenKinds(const ColumnNames& columns,
                                                   const ColumnOptions& options,
                                                   const std::string& file) {
  using enum ColumnKind;
  std::vector<std::optional<ColumnKind>> kinds(columns.names.size());
  kinds[FindLabel(columns, options.label, file)] = kLabel;
  const auto choose = [&](std::string_view flag, const std::vector<size_t>& named,
                          ColumnKind kind) {
    for (const size_t column : named) {
      std::optional<ColumnKind>& chosen = kinds[column];
      if (chosen == kNumeric && kind == kCategorical) {
        chosen = kBoth;
      } else if (!chosen || chosen == kind) {
        chosen = kind;
      } else {
        throw InputError("--{} names column '{}', which is already {}{}", flag,
                         Printable(columns.names[column]),
                         chosen == kLabel || chosen == kWeight ? "the " : "", NameOf(*chosen));
      }
    }
  };
  if (!options.weight.empty())
    choose("weight", {ColumnNamed(columns, "weight", options.weight)}, kWeight);
  choose("numeric", ColumnsNamed(columns, "numeric", options.numeric), kNumeric);
  choose("categorical", ColumnsNamed(columns, "categorical", options.categorical), kCategorical);
  choose("list", ColumnsNamed(columns, "list", options.list), kList);
  choose("ignore", ColumnsNamed(columns, "ignore", options.ignore), kIgnored);
  if (!options.time.empty()) {
    std::optional<ColumnKind>& time = kinds[ColumnNamed(columns, "time", options.time)];
    time = time.value_or(kTime);
  }
  for (const std::string& group : options.share) {
    for (const size_t column : ColumnsJoined(columns, "share", group))
      kinds[column] = kinds[column].value_or(kCategorical);
  }
  ChooseByFormat(columns, kinds);
  return kinds;
}

std::vector<size_t> CrossedColumns(const ColumnNames& columns, const ColumnOptions& options) {
  std::vector<size_t> crossed;
  for (const std::string& cross : options.cross)
    std::ranges::copy(ColumnsJoined(columns, "cross", cross), std::back_inserter(crossed));
  return crossed;
}

void ChooseTime(const std::string& name, Schema& schema) {
  schema.time.reset();
  if (name.empty()) return;
  const size_t index = ColumnNamed(schema.Names(), "time", name);
  if (schema.columns[index].is_list())
    throw InputError("--time: column '{}' is a list", Printable(name));
  schema.time = index;
}

void ApplyChoices(const ColumnOptions& options, Schema& schema) {
  const ColumnNames names = schema.Names();
  ChooseTime(options.time, schema);
  for (const std::string& choice : options.pool) ChoosePooling(names, choice, schema);
  for (const std::string& group : options.share)
    Share(ColumnsJoined(names, "share", group), schema);
  for (const std::string& cross : options.cross)
    AddCross(ColumnsJoined(names, "cross", cross), schema);
  if (options.group.empty()) return;
  if (schema.target.task != Task::kBinary)
    throw InputError("--group is for AUC, but the task is {}", NameOf(schema.target.task));
  schema.group = names.names[ColumnNamed(names, "group", options.group)];
}

}  // namespace rowmill::data
