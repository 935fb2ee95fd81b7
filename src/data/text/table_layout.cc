#include "data/text/table_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/text/byte_stream.h"
#include "data/text/header.h"

namespace rowmill::data {
namespace {

constexpr size_t kSniffedLines = 100;
constexpr size_t kMostTitles = 50;
// The number of rows from which the meaning of a graph's columns is detected.
constexpr size_t kLeadingNodes = 1000;

// The start of a file as one dialect reads it.
struct Attempt : LeadingRecords {
  Dialect dialect;
  std::vector<TextRow> rows;
  size_t columns = 0;  // The commonest number of cells.
  size_t votes = 0;    // How many rows have that number. In a ragged table, more than one.

  // In tenths, so that a stray line does not decide.
  size_t agreement() const { return (votes * 10 + 5) / (rows.size() + 1); }
};

Attempt ReadWith(const Dialect& dialect, const FileStart& start, const TableHints& hints,
                 size_t most = kSniffedLines) {
  Attempt attempt{start.FirstRecords(dialect, most), dialect};
  std::map<size_t, size_t> votes;
  for (const std::string_view record : attempt.texts) {
    const size_t cells = attempt.rows.emplace_back(SplitCells(record, dialect)).size();
    if (++votes[cells] > attempt.votes || (votes[cells] == attempt.votes && attempt.columns == 1)) {
      attempt.votes = votes[cells];
      attempt.columns = cells;
    }
  }
  if (hints.is_ragged && votes[1] != attempt.rows.size()) {
    attempt.votes = attempt.rows.size() - votes[1];
    attempt.columns = std::max<size_t>(attempt.columns, 2);
  }
  return attempt;
}

// Whether `a` is the likelier reading. Commas also stand inside numbers, and the other separators
// inside lists, so a file may split evenly in more ways than one.
bool IsLikelier(const Attempt& a, const Attempt& b) {
  if (a.columns <= 1 || b.columns <= 1) return a.columns > 1;
  if (a.agreement() != b.agreement()) return a.agreement() > b.agreement();
  const auto fits_first_line = [](const Attempt& x) { return x.rows[0].size() == x.columns; };
  if (fits_first_line(a) != fits_first_line(b)) return fits_first_line(a);
  const auto is_never_text = [](const Attempt& x) { return x.dialect.separator[0] < ' '; };
  if (is_never_text(a) != is_never_text(b)) return is_never_text(a);
  // A spreadsheet separates by semicolons where its numbers have commas.
  const auto cells = [](const Attempt& x) {
    return x.columns + (x.dialect.separator == ";" ? 2 : 0);
  };
  return cells(a) > cells(b);
}

// As in "1 2 0,5", which commas would split too.
bool StartsWithTwoNumbers(const TextRow& row) {
  const std::vector<std::string_view> words = Split(row[0], ' ');
  return words.size() > 1 && ParseNumber(words[0]) && ParseNumber(words[1]);
}

// Takes \t and \x01, which are hard to type.
std::string SeparatorNamed(std::string_view text) {
  std::string separator;
  while (!text.empty()) {
    unsigned char byte = text[0];
    size_t length = 1;
    if (text.starts_with("\\t")) {
      byte = '\t';
      length = 2;
    } else if (text.starts_with("\\x") && text.size() >= 4 &&
               std::from_chars(&text[2], text.data() + 4, byte, 16).ptr == text.data() + 4) {
      length = 4;
    }
    separator += static_cast<char>(byte);
    text.remove_prefix(length);
  }
  if (separator.find_first_of(std::string_view("\"\n\r\0", 4)) != separator.npos)
    throw InputError("--separator cannot hold a quote, a line end or a zero byte");
  return separator;
}

Attempt WithBestSeparator(Dialect dialect, const FileStart& start, const TableHints& hints) {
  const auto with = [&](const char* separator) {
    dialect.separator = separator;
    return ReadWith(dialect, start, hints);
  };
  Attempt best = with(",");
  for (const char* separator : {"\t", ";", "|", "\x01"}) {
    if (start.text.find(separator) == std::string_view::npos) continue;
    if (Attempt other = with(separator); IsLikelier(other, best)) best = std::move(other);
  }
  // Colons and spaces also stand inside addresses and names, so they are tried last.
  if (Attempt colons = with("::");
      colons.columns > 1 && colons.agreement() > best.agreement() * (best.columns > 1))
    return colons;
  const bool splits_numbers =
      hints.holds_nodes &&
      std::ranges::count_if(best.rows, StartsWithTwoNumbers) * 2 > std::ssize(best.rows);
  const bool is_split = best.columns > 1 && best.votes * 5 >= best.rows.size();
  if (is_split && !splits_numbers) return best;
  Attempt spaced = with(" ");
  const size_t least_tenths = hints.holds_nodes ? 2 : 9;
  return spaced.columns > 1 && spaced.votes * 10 >= spaced.rows.size() * least_tenths ? spaced
                                                                                      : best;
}

// How many rows show that their quotes were misread: by their number of cells, or by a cell that
// has kept its opening quote.
size_t CountMisquoted(const Attempt& attempt) {
  size_t count = 0;
  for (size_t i = 0; i < attempt.rows.size(); ++i) {
    const auto is_uncut = [&](const std::string& cell) {
      return cell.starts_with('"') && cell.find("\\\"") != cell.npos &&
             attempt.texts[i].find(cell) != std::string_view::npos;
    };
    count +=
        attempt.rows[i].size() != attempt.columns || std::ranges::any_of(attempt.rows[i], is_uncut);
  }
  return count;
}

Attempt BestAttempt(const FileStart& start, const ReadOptions& options, const TableHints& hints) {
  Dialect dialect{.line_end = start.line_end(), .comments_out_numbers = hints.holds_nodes};
  if (options.quote == "none") dialect.quoting = Dialect::kNone;
  if (options.quote == "double") dialect.quoting = Dialect::kDouble;
  if (options.quote == "backslash") dialect.quoting = Dialect::kBackslash;
  if (!options.separator.empty()) dialect.separator = SeparatorNamed(options.separator);
  Attempt best = options.separator.empty() ? WithBestSeparator(dialect, start, hints)
                                           : ReadWith(dialect, start, hints);
  dialect = best.dialect;
  if (options.quote.empty() && start.text.find("\\\"") != std::string_view::npos) {
    dialect.quoting = Dialect::kBackslash;
    const Attempt escaped = ReadWith(dialect, start, hints, SIZE_MAX);
    const Attempt doubled = ReadWith(best.dialect, start, hints, SIZE_MAX);
    if (escaped.rows.size() < doubled.rows.size() ||
        CountMisquoted(escaped) >= CountMisquoted(doubled)) {
      dialect.quoting = best.dialect.quoting;
    }
  }
  if (hints.is_ragged || best.rows.empty()) return best;

  // Knowing the number of columns tells stray quotes, and comments that look like rows.
  dialect.columns = best.columns;
  Attempt again = ReadWith(dialect, start, hints);
  return again.columns == best.columns ? again : best;
}

size_t FilledCells(const TextRow& row) {
  return row.size() - static_cast<size_t>(std::ranges::count(row, ""));
}

struct Top {
  size_t row = 0;
  bool is_header = false;
};

// Where the table starts, below any title or notes, and whether it has a header.
Top FindTop(const Attempt& attempt, const TableHints& hints, FunctionRef<bool(size_t)> is_header) {
  const std::vector<TextRow>& rows = attempt.rows;
  if (attempt.columns == 1) return {0, is_header(0)};

  // A title or a row of group names is not a whole row, or it stands apart from what follows.
  size_t most_filled = 0;
  for (size_t row = 1; row < std::min(rows.size(), kMostTitles); ++row) {
    const TextRow& above = rows[row - 1];
    const bool stands_apart = attempt.lines[row] > attempt.lines[row - 1] + 1 &&
                              attempt.texts[row - 1].find('"') == std::string_view::npos &&
                              std::ranges::none_of(above, IsAnyNumber);
    if (above.size() == attempt.columns && !stands_apart)
      most_filled = std::max(most_filled, FilledCells(above));
    if (most_filled == attempt.columns) break;
    const size_t filled = FilledCells(rows[row]);
    if (filled > most_filled && filled >= std::max<size_t>(attempt.columns - 1, 2) &&
        rows[row].size() <= attempt.columns && std::ranges::none_of(rows[row], IsAnyNumber) &&
        is_header(row)) {
      return {row, true};
    }
  }

  // Without such a header, a title fills one cell and has too few to be a row.
  const auto is_title = [&](const TextRow& row) {
    if (hints.is_ragged) return row.size() == 1 && row[0].find(' ') != std::string::npos;
    const bool is_prose = hints.holds_nodes && !IsAnyNumber(row[0]) &&
                          row.size() != attempt.columns && row.size() + 1 != attempt.columns;
    return FilledCells(row) == 1 || is_prose;
  };
  size_t first = 0;
  while (first + 1 < rows.size() && is_title(rows[first])) ++first;
  if (is_header(first)) return {first, true};
  size_t whole = 0;
  while (whole < first && (hints.holds_nodes || rows[whole].size() != attempt.columns)) ++whole;
  return {whole, false};
}

// The last comment above the table, as in "# source target".
std::optional<TextRow> CommentedHeader(const FileStart& start, const Attempt& attempt, size_t top,
                                       const TableHints& hints) {
  std::string_view above =
      Trim(start.text.substr(0, attempt.texts[top].data() - start.text.data()));
  above.remove_prefix(above.rfind(attempt.dialect.line_end) + 1);
  if (!above.starts_with('#') && !above.starts_with('%')) return std::nullopt;
  const TextRow names = SplitCells(Trim(above.substr(1)), attempt.dialect);
  // In a graph's file any comment would pass for words above numbers. So the rows are withheld, and
  // only familiar names make it a header.
  const auto body = std::span(attempt.rows).subspan(hints.holds_nodes ? attempt.rows.size() : top);
  if (names.size() != attempt.columns || !IsHeader(names, body, hints)) return std::nullopt;
  return names;
}

// Positions, or Criteo's own names for its layout.
ColumnNames NamesWithoutHeader(const Attempt& attempt, const TableHints& hints) {
  const bool criteo =
      attempt.columns == 40 && attempt.dialect.separator == "\t" && !hints.holds_nodes;
  ColumnNames columns;
  for (size_t i = 0; i < attempt.columns; ++i) {
    columns.Add(!criteo  ? std::to_string(i + 1)
                : i == 0 ? "label"
                : i < 14 ? fmt::format("I{}", i)
                         : fmt::format("C{}", i - 13));
  }
  return columns;
}

bool EndsEmpty(const TextRow& row) { return row.back().empty(); }

// Whether the last of each row's cells is only the gap after a final separator. In a file without a
// header it may instead be a column that is seldom filled.
bool EndsWithSeparator(const Attempt& attempt, const std::optional<TextRow>& header,
                       std::span<const TextRow> body, bool is_whole, const TableHints& hints) {
  constexpr size_t kEnoughRows = 20;
  if (attempt.columns < 3 || !std::ranges::all_of(body, EndsEmpty)) return false;
  if (header) return EndsEmpty(*header) || header->size() + 1 == attempt.columns;
  if (hints.holds_nodes) return true;
  if (hints.expected != nullptr) return attempt.columns == hints.expected->names.size() + 1;
  return attempt.dialect.separator == "\t" && attempt.columns >= 40 && attempt.columns <= 41
             ? attempt.columns == 41
             : is_whole && body.size() >= kEnoughRows;
}

// "Total" may also be the name of a brand.
bool MayEndInTotals(const Attempt& attempt, bool is_whole) {
  const auto rows = std::span(attempt.rows).first(attempt.rows.size() - (is_whole ? 1 : 0));
  return attempt.columns > 1 &&
         std::ranges::none_of(rows.subspan(!rows.empty()), [](const TextRow& row) {
           return std::ranges::any_of(
               row, [](const std::string& cell) { return EqualsIgnoringCase(cell, "total"); });
         });
}

}  // namespace

ColumnNames NamesFromHeader(const TextRow& header) {
  ColumnNames columns{.from_header = true};
  const bool declares_types = DeclaresTypes(header);
  std::set<std::string> taken;
  for (size_t i = 0; i < header.size(); ++i) {
    std::string_view given = header[i];
    const DeclaredType type = declares_types ? TakeDeclaredType(given) : DeclaredType::kNone;
    std::string name = given.empty() ? std::to_string(i + 1) : std::string(given);
    while (!taken.insert(name).second) name += fmt::format(".{}", i + 1);
    columns.Add(std::move(name), {.declared = type});
  }
  return columns;
}

SniffedTable SniffTable(const FileStart& start, const ReadOptions& options,
                        const TableHints& hints) {
  Attempt attempt = BestAttempt(start, options, hints);
  if (attempt.rows.empty() && start.text.find('"') == std::string_view::npos) return {};
  if (attempt.columns > kMaxColumns) {
    throw InputError("{}: more than {} columns, which is the limit", start.name,
                     FormatCount(kMaxColumns));
  }
  SniffedTable table{.layout = std::make_shared<FileLayout>()};
  FileLayout& file = *table.layout;
  file.name = start.name;
  file.dialect = attempt.dialect;
  file.first_byte = start.offset;
  if (attempt.rows.empty()) return table;  // Its reader will say that a quote is never closed.

  const auto is_header = [&](size_t row) {
    const std::span<const TextRow> rows = attempt.rows;
    if (options.header.empty()) return IsHeader(rows[row], rows.subspan(row + 1), hints);
    return options.header == "yes" && (row == 0 || FilledCells(rows[0]) == 1);
  };
  // Matrix Market's sizes stand where a title would.
  const bool has_sizes = start.text.starts_with("%%MatrixMarket");
  const Top top = has_sizes ? Top{1, false} : FindTop(attempt, hints, is_header);
  for (size_t title = 0; title < top.row; ++title) {
    table.titles.push_back(attempt.rows[title]);
    table.notes.push_back(
        fmt::format("{}:{}: passing over a title line", start.name, attempt.lines[title]));
  }

  const size_t first = top.row + (top.is_header ? 1 : 0);
  if (first != 0) {
    const std::string_view last = attempt.texts[first - 1];
    const auto after = static_cast<size_t>(last.data() + last.size() - start.text.data());
    const size_t end =
        std::min(start.text.find(file.dialect.line_end, after), start.text.size() - 1);
    file.first_byte += end + 1;
    file.first_line += std::ranges::count(start.text.substr(0, end + 1), file.dialect.line_end);
  }
  std::optional<TextRow> header;
  if (top.row < attempt.rows.size()) {
    table.top_line = attempt.lines[top.row];
    if (top.is_header) {
      header = attempt.rows[top.row];
      file.dialect.header = attempt.texts[top.row];
    } else if (options.header.empty()) {
      header = CommentedHeader(start, attempt, top.row, hints);
    }
  }
  if (header && !std::ranges::all_of(*header, IsUtf8))
    throw InputError("{}:{}: {}", start.name, table.top_line, kNotUtf8);

  // Number styles, a graph's columns and a trailing separator need more rows than were sniffed.
  const char known_mark = hints.expected != nullptr ? hints.expected->decimal_mark : 0;
  const bool has_marks = !hints.is_ragged && (!options.decimal.empty() || known_mark != 0 ||
                                              MayHaveNumberMarks(start.text, file.dialect));
  if (has_marks || hints.holds_nodes ||
      std::ranges::all_of(std::span(attempt.rows).subspan(first), EndsEmpty)) {
    const size_t most = hints.holds_nodes ? first + kLeadingNodes : SIZE_MAX;
    attempt.rows = ReadWith(attempt.dialect, start, hints, most).rows;
  }
  const auto body = std::span(attempt.rows).subspan(std::min(first, attempt.rows.size()));
  file.may_end_in_totals = MayEndInTotals(attempt, start.is_end);
  if (body.empty() && header) attempt.columns = header->size();
  file.ends_with_separator =
      !hints.is_ragged && EndsWithSeparator(attempt, header, body, start.is_end, hints);
  if (!hints.is_ragged) file.dialect.columns = attempt.columns;
  if (file.ends_with_separator) --attempt.columns;
  if (file.ends_with_separator && header) header->resize(attempt.columns);
  file.columns = header ? NamesFromHeader(*header) : NamesWithoutHeader(attempt, hints);

  if (has_marks) {
    file.numbers = SniffNumberStyle(body, file, options.decimal, known_mark);
    if (file.numbers.mark == ',' && options.decimal.empty() && known_mark != ',')
      table.notes.push_back(start.name +
                            ": numbers have a decimal comma. If not, give --decimal point");
  }
  table.rows.assign(std::make_move_iterator(body.begin()), std::make_move_iterator(body.end()));
  return table;
}

}  // namespace rowmill::data
