#include "data/text/header.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "base/text.h"
#include "data/cells/values.h"

namespace rowmill::data {
namespace {

constexpr std::array<std::string_view, 39> kGraphHeaderWords = {
    "",         "node",     "source",   "target", "src",       "dst",    "dest",    "destination",
    "from",     "to",       "fromnode", "tonode", "head",      "tail",   "subject", "predicate",
    "object",   "relation", "rel",      "type",   "edgetype",  "weight", "user",    "item",
    "product",  "movie",    "customer", "rating", "timestamp", "label",  "labels",  "class",
    "category", "split",    "set",      "name",   "entity",    "start",  "end"};

bool HasDigit(std::string_view cell) { return std::ranges::any_of(cell, IsDigit); }

// "user" for "User_ID" and "user2".
std::string StemOf(std::string_view cell) {
  std::string stem = Squeezed(cell);
  while (!stem.empty() && IsDigit(stem.back())) stem.pop_back();
  if (stem.ends_with("id")) stem.resize(stem.size() - 2);
  return stem;
}

// Above ids, a header has a word over numbers or numbered names, or it has familiar words.
bool NamesGraphColumns(const TextRow& first, std::span<const TextRow> body,
                       const TableHints& hints) {
  size_t known = 0;
  for (size_t column = 0; column < first.size(); ++column) {
    const std::string& cell = first[column];
    if (cell.empty() || IsAnyNumber(cell)) continue;
    const std::string stem = StemOf(cell);
    size_t filled = 0;
    size_t numbers = 0;
    size_t with_digits = 0;
    bool recurs = false;
    for (const TextRow& row : body) {
      if (column >= row.size() || IsMissing(row[column])) continue;
      ++filled;
      numbers += IsAnyNumber(row[column]) ? 1 : 0;
      with_digits += HasDigit(row[column]) ? 1 : 0;
      recurs = recurs || (HasDigit(cell) ? StemOf(row[column]) == stem : row[column] == cell);
    }
    if (filled != 0 && numbers == filled && !IsMissing(cell)) return true;
    if (filled >= 5 && with_digits == filled && !HasDigit(cell) && !IsMissing(cell)) return true;
    if (recurs) continue;
    if (std::ranges::any_of(hints.names, [&](const std::string& name) {
          return LooseName(name) == LooseName(cell);
        }))
      return true;
    const std::string word = Squeezed(cell);
    if (column == 0 && (word == "id" || word == "nodeid" || word == "node")) return true;
    known += std::ranges::count(kGraphHeaderWords, stem) != 0 &&
                     (!stem.empty() || word.starts_with("id"))
                 ? 1
                 : 0;
  }
  return known >= 2;
}

// A header has words above columns of numbers. Where there are no numbers, it has a word of its own
// above a column of a few repeated ones.
bool DiffersFromBody(const TextRow& first, std::span<const TextRow> body) {
  int numeric_votes = 0;
  bool stands_out = false;
  bool recurs = false;
  for (size_t column = 0; column < first.size(); ++column) {
    std::set<std::string_view> values;
    size_t filled = 0;
    size_t numbers = 0;
    for (const TextRow& row : body) {
      if (row.size() != first.size() || IsMissingNumber(row[column])) continue;
      values.insert(row[column]);
      ++filled;
      numbers += IsAnyNumber(row[column]) ? 1 : 0;
    }
    if (IsMissingNumber(first[column])) continue;
    if (numbers * 5 > filled * 4) numeric_votes += IsAnyNumber(first[column]) ? -1 : 1;
    recurs = recurs || values.contains(first[column]);
    stands_out = stands_out || (values.size() == 2 && filled >= 6);
  }
  return numeric_votes != 0 ? numeric_votes > 0 : stands_out && !recurs;
}

// pandas names unnamed columns 0, 1, 2 and so on.
bool CountsFromZero(const TextRow& row) {
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] != std::to_string(i)) return false;
  }
  return row.size() > 3;
}

bool NamesExampleColumns(const TextRow& first, std::span<const TextRow> body,
                         const ColumnNames* expected, std::string_view label_name) {
  if (expected != nullptr && expected->from_header) {
    std::set<std::string> names;
    for (const std::string& name : expected->names) names.insert(LooseName(name));
    size_t known = 0;
    for (const std::string& cell : first) known += names.erase(LooseName(cell));
    if (known * 2 > std::min(first.size(), expected->names.size())) return true;
  }
  // A row with the label's name is a header even if its other cells are numbers, unless that name
  // is also a value in the column.
  for (size_t column = 0; column < first.size(); ++column) {
    const std::string name = Lower(first[column]);
    const bool is_chosen = ("," + Lower(label_name) + ",").find("," + name + ",") != name.npos;
    if (name.empty() || IsAnyNumber(name) || (name != "label" && name != "click" && !is_chosen))
      continue;
    const auto is_number = [&](const TextRow& row) {
      return column < row.size() && IsAnyNumber(row[column]);
    };
    const auto is_same = [&](const TextRow& row) {
      return column < row.size() && row[column] == first[column];
    };
    if (name == "label" && std::ranges::none_of(body, is_same)) return true;
    if (std::ranges::all_of(body, is_number) || is_chosen) return true;
  }
  return CountsFromZero(first) || DiffersFromBody(first, body);
}

}  // namespace

bool IsHeader(const TextRow& first, std::span<const TextRow> body, const TableHints& hints) {
  if (DeclaresTypes(first)) return true;
  return hints.holds_nodes ? NamesGraphColumns(first, body, hints)
                           : NamesExampleColumns(first, body, hints.expected, hints.label_name);
}

bool DeclaresTypes(const TextRow& row) {
  return std::ranges::all_of(
      row, [](std::string_view name) { return TakeDeclaredType(name) != DeclaredType::kNone; });
}

bool IsAnyNumber(std::string_view cell) {
  return ParseNumber(cell) || PlainNumber(cell, ',') || PlainNumber(cell, '.');
}

std::string Squeezed(std::string_view name) {
  std::string text = Lower(name);
  std::erase_if(text, [](unsigned char c) { return c < 128 && std::isalnum(c) == 0; });
  return text;
}

}  // namespace rowmill::data
