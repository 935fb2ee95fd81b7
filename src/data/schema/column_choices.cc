#include "data/schema/column_choices.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"
#include "base/text.h"
#include "data/cells/values.h"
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

size_t UsualLabelColumn(const ColumnNames& columns, const std::string& file) {
  for (const char* name : {"label", "click"}) {
    if (const auto found = columns.Find(name)) return *found;
  }
  if (!columns.from_header) return 0;
  throw InputError(
      "{}: no column is named 'label' or 'click', so name the one to predict with --label. The "
      "columns are: {}",
      file, Printable(Join(columns.names, ", "), 400));
}

// The two columns in "a:b". Their names may have colons too.
std::pair<size_t, size_t> ColumnPair(const ColumnNames& columns, std::string_view flag,
                                     std::string_view text, std::string_view example) {
  size_t colon = text.find(':');
  if (colon == text.npos)
    throw InputError("--{} is '{}', but must be like {}", flag, Printable(text), example);
  for (size_t at = colon; at != text.npos; at = text.find(':', at + 1)) {
    if (columns.Find(text.substr(0, at)) && columns.Find(text.substr(at + 1))) colon = at;
  }
  return {ColumnNamed(columns, flag, text.substr(0, colon)),
          ColumnNamed(columns, flag, text.substr(colon + 1))};
}

std::pair<size_t, size_t> HistoryAndQuery(const ColumnNames& columns, std::string_view choice) {
  return ColumnPair(columns, "history", choice, "seen:item");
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

// A sum of many rows would drown the single ids beside it, above all those of the same table.
Pooling UsualPooling(const Schema& schema, size_t list) {
  constexpr size_t kLong = 8;
  const std::vector<Column>& columns = schema.columns;
  if (columns[list].shares || std::ranges::count(columns, list, &Column::shares) != 0)
    return Pooling::kMean;
  const auto lists =
      static_cast<size_t>(std::ranges::count(columns, ColumnKind::kList, &Column::kind));
  const bool drowns = schema.list_items >= kLong * lists && !IsSparseText(schema.format) &&
                      !columns[list].values &&
                      std::ranges::count(columns, ColumnKind::kCategorical, &Column::kind) != 0;
  return drowns ? Pooling::kSqrtN : Pooling::kSum;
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

// The list takes its ids' rows from the query's table, with all that share either.
void ChooseHistory(const ColumnNames& names, std::string_view choice, Schema& schema) {
  const auto [list, query] = HistoryAndQuery(names, choice);
  std::vector<Column>& columns = schema.columns;
  if (columns[query].kind != ColumnKind::kCategorical) {
    throw InputError("--history: the query '{}' must be one id, but is {}",
                     Printable(columns[query].name), NameOf(columns[query].kind));
  }
  if (columns[list].kind != ColumnKind::kList || columns[list].query) {
    throw InputError("--history: column '{}' is {}", Printable(columns[list].name),
                     columns[list].query ? "named twice" : "not a list of ids");
  }
  columns[list].query = query;
  const size_t one = columns[list].shares.value_or(list);
  const size_t other = columns[query].shares.value_or(query);
  const size_t owner = std::min(one, other);
  for (size_t i = owner + 1; i < columns.size(); ++i) {
    if (columns[i].shares.value_or(i) == std::max(one, other)) columns[i].shares = owner;
  }
}

void ChooseShares(const std::vector<std::string>& weights, std::vector<Target>& targets) {
  if (weights.empty()) return;
  if (weights.size() != targets.size()) {
    throw InputError("--label-weights has {} numbers, but --label names {} column{}",
                     weights.size(), targets.size(), targets.size() == 1 ? "" : "s");
  }
  double sum = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    sum += targets[i].share = ParseNumber(weights[i]).value_or(0);
    if (!(targets[i].share >= 1e-9 && targets[i].share <= 1e9)) {
      throw InputError("--label-weights has '{}', but each must be a number from 1e-9 to 1e9",
                       Printable(weights[i]));
    }
  }
  for (Target& target : targets) target.share *= static_cast<double>(targets.size()) / sum;
}

void ChooseImplied(const ColumnNames& names, std::string_view choice,
                   std::vector<Target>& targets) {
  const auto place_of = [&](size_t column) {
    const auto found = std::ranges::find(targets, column, &Target::column);
    if (found == targets.end() || found->task != Task::kBinary) {
      throw InputError("--implies: column '{}' is not {}", Printable(names.names[column]),
                       found == targets.end() ? "in --label" : "binary");
    }
    return static_cast<size_t>(found - targets.begin());
  };
  const auto [rarer, commoner] = ColumnPair(names, "implies", choice, "buy:click");
  Target& target = targets[place_of(rarer)];
  if (target.implies) {
    throw InputError("--implies: '{}' can imply one label. For more, chain them: a:b,b:c",
                     Printable(names.names[rarer]));
  }
  for (std::optional next = place_of(commoner); next; next = targets[*next].implies) {
    if (&targets[*next] == &target)
      throw InputError("--implies: '{}' would imply itself", Printable(names.names[rarer]));
  }
  target.implies = place_of(commoner);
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

std::vector<size_t> LabelColumns(const ColumnNames& columns, const std::string& label,
                                 const std::string& file) {
  constexpr size_t kMostLabels = 64;
  if (label.empty()) return {UsualLabelColumn(columns, file)};
  if (const std::optional<size_t> whole = columns.Find(label)) return {*whole};
  std::vector<size_t> found;
  for (const std::string_view name : Split(label, ',')) {
    found.push_back(ColumnNamed(columns, "label", Trim(name)));
    if (std::ranges::count(found, found.back()) > 1)
      throw InputError("--label names column '{}' twice", Printable(name));
  }
  if (found.size() > kMostLabels)
    throw InputError("--label names {} columns, and the limit is {}", found.size(), kMostLabels);
  return found;
}

std::vector<std::optional<ColumnKind>> ChosenKinds(const ColumnNames& columns,
                                                   const ColumnOptions& options,
                                                   const std::string& file) {
  using enum ColumnKind;
  std::vector<std::optional<ColumnKind>> kinds(columns.names.size());
  for (const size_t label : LabelColumns(columns, options.label, file)) kinds[label] = kLabel;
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
  for (const std::string& choice : options.history)
    choose("history", {HistoryAndQuery(columns, choice).first}, kList);
  ChooseByFormat(columns, kinds);
  return kinds;
}

std::vector<size_t> SharingColumns(const ColumnNames& columns, const ColumnOptions& options) {
  std::vector<size_t> sharing;
  for (const std::string& group : options.share)
    std::ranges::copy(ColumnsJoined(columns, "share", group), std::back_inserter(sharing));
  for (const std::string& choice : options.history)
    sharing.push_back(HistoryAndQuery(columns, choice).second);
  return sharing;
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
  ChooseShares(options.label_weights, schema.targets);
  for (const std::string& choice : options.implies) ChooseImplied(names, choice, schema.targets);
  for (const std::string& group : options.share)
    Share(ColumnsJoined(names, "share", group), schema);
  for (const std::string& choice : options.history) ChooseHistory(names, choice, schema);
  for (size_t i = 0; i < names.names.size(); ++i) {
    if (schema.columns[i].kind == ColumnKind::kList)
      schema.columns[i].pooling = UsualPooling(schema, i);
  }
  for (const std::string& choice : options.pool) ChoosePooling(names, choice, schema);
  for (const std::string& cross : options.cross)
    AddCross(ColumnsJoined(names, "cross", cross), schema);
  if (options.group.empty()) return;
  if (schema.target().task != Task::kBinary)
    throw InputError("--group is for AUC, but the task is {}", NameOf(schema.target().task));
  schema.group = names.names[ColumnNamed(names, "group", options.group)];
}

}  // namespace rowmill::data
