#include "data/interactions/feature_files.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/interactions/event_files.h"

namespace rowmill::data {
namespace {

// Quantiles of the sample, unless the column has words or few values.
std::vector<double> RangeEdges(const TableReader& table, size_t column) {
  constexpr size_t kRanges = 16;
  if (!table.HoldsNumbers(column) || table.declared(column) == DeclaredType::kId) return {};
  std::vector<double> values;
  for (const TableReader::Row& row : table.sample()) {
    const double value = table.ParseIn(column, row[column]).value_or(NAN);
    if (std::isfinite(value)) values.push_back(value);
  }
  std::ranges::sort(values);
  std::vector<double> edges;
  for (size_t i = 1; i < kRanges && !values.empty(); ++i)
    edges.push_back(values[values.size() * i / kRanges]);
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  const auto distinct = std::unique(values.begin(), values.end()) - values.begin();
  return static_cast<size_t>(distinct) > kRanges ? edges : std::vector<double>();
}

size_t FindIdColumn(const TableReader& table, Side side, const std::string& name_in_log) {
  if (!table.has_header()) return 0;
  const bool has_name = !name_in_log.empty() && !std::ranges::all_of(name_in_log, IsDigit);
  for (const std::optional<size_t> found :
       {has_name ? table.Find(name_in_log) : std::nullopt,
        side == Side::kUsers ? FindUserColumn(table) : FindItemColumn(table),
        table.FindAny({"id"})}) {
    if (found) return *found;
  }
  return IsUnnamedIndex(table, 0) && table.columns().size() > 1 ? 1 : 0;
}

}  // namespace

void FeatureColumn::AddKeys(Side side, std::string_view cell, std::optional<double> number,
                            const MissingWords& missing, std::vector<table::Key>& keys) const {
  if (missing.Has(cell)) return;
  const uint64_t salt = HashText(fmt::format("{}:{}", NameOf(side), LooseName(name)));
  if (!number || !std::isfinite(*number)) {
    for (const std::string_view item : SplitItems(cell, missing))
      keys.push_back(Mix(salt + table::IdOf(item).key));
    return;
  }
  if (!edges.empty()) {
    const auto range = std::ranges::upper_bound(edges, *number) - edges.begin();
    keys.push_back(Mix(~salt + static_cast<uint64_t>(range)));
  }
  // A whole number may be a code, such as a brand's, so it gets a row of its own too.
  if (edges.empty() || *number == std::floor(*number)) {
    const bool is_exact = std::abs(*number) < 1e15;
    keys.push_back(Mix(salt + table::IdOf(is_exact ? fmt::format("{}", *number) : cell).key));
  }
}

const FeatureColumn* FindColumn(const std::vector<FeatureColumn>& columns, std::string_view name) {
  const auto found = std::ranges::find(columns, LooseName(name),
                                       [](const FeatureColumn& c) { return LooseName(c.name); });
  return found == columns.end() ? nullptr : &*found;
}

std::vector<FeatureColumn> FeatureReader::Read(
    const InputFile& input, FunctionRef<void(table::Id, std::span<const table::Key>)> visit) const {
  RequireRereadable(input);
  SourceFile file(input, options.encoding);
  ReadOptions as_table = options;
  as_table.format.clear();  // That is the log's.
  TableReader table(file, as_table, {.names = {id_column}});
  if (table.columns().empty()) return {};
  table.SampleWholeFile();
  const size_t id = FindIdColumn(table, side, id_column);
  std::vector<FeatureColumn> own;
  std::vector<size_t> places;
  std::vector<std::string> names;
  for (size_t i = 0; i < table.columns().size(); ++i) {
    if (i == id || IsUnnamedIndex(table, i)) continue;
    const std::string& name = names.emplace_back(table.columns()[i]);
    if (FindColumn(columns, name) == nullptr)
      columns.push_back({.name = name, .edges = RangeEdges(table, i)});
    own.push_back(*FindColumn(columns, name));
    places.push_back(i);
  }
  std::ranges::copy(table.notes(), std::back_inserter(notes));
  notes.push_back(fmt::format("{}: {}s in column {}, with the features {}", table.name(),
                              NameOf(side), Printable(table.columns()[id]),
                              names.empty() ? "none" : Printable(Join(names, ", "), 300)));

  std::vector<table::Key> keys;
  const auto read = [&](TableReader::Cells cells) {
    keys.clear();
    for (size_t i = 0; i < own.size(); ++i) {
      const std::string_view cell = cells[places[i]];
      if (own[i].edges.empty() || !table.IsMissingNumber(cell))
        own[i].AddKeys(side, cell, table.ParseIn(places[i], cell), table.missing_ids(), keys);
    }
    visit(RequireId(table, cells[id], NameOf(side)), keys);
  };
  table.ForEachRow(read, [&] { ++skipped_lines; });
  return own;
}

}  // namespace rowmill::data
