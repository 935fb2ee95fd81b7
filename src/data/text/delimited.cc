#include "data/text/delimited.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "data/formats/tfrecord.h"
#include "data/text/byte_stream.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The quote that closes a cell whose contents start at `from`.
size_t ClosingQuote(std::string_view text, size_t from, Dialect::Quoting quoting) {
  if (quoting == Dialect::kBackslash) {
    size_t mark = text.find_first_of("\"\\", from);
    while (mark != kNone && text[mark] == '\\') mark = text.find_first_of("\"\\", mark + 2);
    return mark;
  }
  size_t quote = text.find('"', from);
  while (quote != kNone && quote + 1 < text.size() && text[quote + 1] == '"')
    quote = text.find('"', quote + 2);
  return quote;
}

bool HasOnly(std::string_view line, std::string_view separator) {
  return std::ranges::all_of(line, [&](char c) {
    return c == ' ' || c == '\t' || c == '\r' || separator.find(c) != kNone;
  });
}

}  // namespace

RecordSplitter::RecordSplitter(std::string_view text, const Dialect& dialect, uint64_t line,
                               bool is_end)
    : text_(text),
      dialect_(dialect),
      line_(line),
      is_end_(is_end),
      next_quote_(dialect.framing == Dialect::kTable && dialect.quoting != Dialect::kNone
                      ? text.find('"')
                      : kNone) {}

bool RecordSplitter::Next(std::string_view& record, uint64_t& line) {
  if (dialect_.framing == Dialect::kFrames) return NextFrame(record, line);
  while (next_ < stop_) {
    size_t end = text_.find(dialect_.line_end, next_);
    const bool has_quote = next_quote_ < end;
    bool spans_lines = false;
    if (has_quote) {
      const std::string_view first_line = text_.substr(next_, end - next_);
      const bool is_whole = dialect_.quoting != Dialect::kBackslash &&
                            kernels::QuotesPairUp(first_line, dialect_.separator.back());
      const bool is_note = first_line.starts_with("# ");
      const size_t quoted_end = is_whole || is_note ? end : EndOfQuotedRecord();
      spans_lines = quoted_end != end;
      if (spans_lines && dialect_.quoting == Dialect::kDoubleUnlessStray) {
        const std::optional<bool> are_rows = AreTwoRows(end);
        if (!are_rows) return false;
        spans_lines = !*are_rows;
      }
      if (spans_lines) end = quoted_end;
      // On the last line, as on any other of a TSV file, a quote that is never closed is text.
      in_quotes_ = in_quotes_ && (spans_lines || (end == kNone && dialect_.separator != "\t"));
    }
    if (end == kNone && (!is_end_ || in_quotes_)) return false;
    record = text_.substr(next_, end - next_);
    next_ = std::min(next_ + record.size() + 1, text_.size());
    line = line_++;
    if (spans_lines) line_ += static_cast<uint64_t>(std::ranges::count(record, dialect_.line_end));
    if (has_quote) next_quote_ = text_.find('"', next_);
    if (record.ends_with('\r')) record.remove_suffix(1);
    if (dialect_.separator[0] == ' ') record = Trim(record);
    if (IsRecord(record)) return true;
  }
  return false;
}

inline bool RecordSplitter::IsRecord(std::string_view line) const {
  if (dialect_.framing != Dialect::kTable)
    return !HasOnly(line, "") && (dialect_.framing == Dialect::kPlainLines || line[0] != '#');
  if (HasOnly(line, dialect_.separator)) {
    return dialect_.keeps_empty_rows && dialect_.columns > 1 &&
           CountCells(line, dialect_) == dialect_.columns;
  }
  if (line[0] == '#' || line[0] == '%') return !IsComment(line) && line != dialect_.header;
  if (line.starts_with(kUtf8Mark)) line.remove_prefix(kUtf8Mark.size());
  return line.empty() || line != dialect_.header;
}

bool RecordSplitter::IsComment(std::string_view line) const {
  if (line.size() == 1 || line[1] == ' ') return true;
  const bool is_word = std::isalpha(static_cast<unsigned char>(line[1])) != 0;
  if (dialect_.comments_out_numbers && !is_word) return true;
  return dialect_.columns != 0 && CountCells(line, dialect_) != dialect_.columns;
}

// TSV is mostly written without quotes, so there two lines that fit the table count as two rows.
// In other tables a quoted cell may well hold such lines, so the user has to choose with --quote.
std::optional<bool> RecordSplitter::AreTwoRows(size_t end) const {
  const auto is_row = [&](size_t from, size_t to) {
    return CountCells(text_.substr(from, to - from), dialect_) == dialect_.columns;
  };
  if (dialect_.columns < 2 || !is_row(next_, end)) return false;
  const bool has_tabs = dialect_.separator == "\t";
  // In two or three columns, lines of prose have the right number of commas by chance.
  const size_t needed = has_tabs ? 1 : dialect_.columns > 3 ? 3 : 12;
  const size_t close = has_tabs ? kNone : text_.find('"', end);
  for (size_t rows = 0; rows < needed; ++rows) {
    const size_t next_end = text_.find(dialect_.line_end, end + 1);
    if (next_end == kNone && !is_end_) return std::nullopt;
    if (end >= close || end + 1 == text_.size()) return has_tabs;
    if (!is_row(end + 1, next_end)) return false;
    end = std::min(next_end, text_.size() - 1);
  }
  if (has_tabs) return true;
  throw DamagedStream(
      "a quote opens here, and the lines that it takes in look like rows. Give --quote none if "
      "they are, or --quote double if they are one cell");
}

bool RecordSplitter::NextFrame(std::string_view& record, uint64_t& line) {
  std::string_view bytes = rest();
  record = TakeFrame(bytes);
  if (record.empty()) return false;
  next_ = text_.size() - bytes.size();
  line = line_++;
  return true;
}

size_t RecordSplitter::EndOfQuotedRecord() {
  bool at_cell_start = true;
  for (size_t at = next_; at < text_.size(); ++at) {
    const char c = text_[at];
    if (c == dialect_.line_end) return at;
    if (c == '"' && at_cell_start) {
      at = ClosingQuote(text_, at + 1, dialect_.quoting);
      in_quotes_ = at == kNone;
      if (in_quotes_) break;
    }
    at_cell_start = c == dialect_.separator.back() || (at_cell_start && c == ' ');
  }
  return kNone;
}

bool CellCursor::NextOfAnyKind(std::string_view& cell) {
  const bool is_spaced = dialect_.separator == " ";
  while (rest_.starts_with(' ') || (is_spaced && rest_.starts_with('\t'))) rest_.remove_prefix(1);
  const bool is_quoted = rest_.starts_with('"') && dialect_.quoting != Dialect::kNone;
  const size_t close = is_quoted ? ClosingQuote(rest_, 1, dialect_.quoting) : kNone;
  size_t end = close == kNone ? 0 : close;
  if (is_spaced) {
    while (end < rest_.size() && rest_[end] != ' ' && rest_[end] != '\t') ++end;
  } else {
    end = std::min(rest_.find(dialect_.separator, end), rest_.size());
  }
  cell = Trim(rest_.substr(0, end));
  // Text after the closing quote shows that the quotes are part of the value.
  if (close != kNone && cell.size() == close + 1) cell = Unquoted(Trim(cell.substr(1, close - 1)));
  done_ = end == rest_.size();
  if (!done_) rest_.remove_prefix(end + dialect_.separator.size());
  return true;
}

std::string_view CellCursor::Unquoted(std::string_view contents) {
  const char escape = dialect_.quoting == Dialect::kBackslash ? '\\' : '"';
  if (contents.find(escape) == kNone && contents.find('\r') == kNone) return contents;
  unquoted_.clear();
  for (size_t i = 0; i < contents.size(); ++i) {
    const char next = i + 1 < contents.size() ? contents[i + 1] : '\0';
    const bool escapes = contents[i] == escape && (next == '"' || next == escape);
    if (escapes || (contents[i] == '\r' && next == '\n')) ++i;
    unquoted_ += contents[i];
  }
  rewrote_ = true;
  return unquoted_;
}

bool UnwrapCells(std::string_view record, char separator, const uint32_t* starts,
                 std::span<std::string_view> cells) {
  const kernels::QuoteCount count = kernels::CountQuotes(record, separator);
  if (!count.printable || separator == ' ') return false;
  // Which cells are empty or quoted cannot be predicted, so there is no branch on either.
  size_t quotes = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    const char* first = record.data() + starts[i];
    const char* end = record.data() + starts[i + 1] - 1;
    first += static_cast<size_t>((*first == ' ') & (first != end));
    if (count.quotes != 0) {
      const size_t quoted = (end - first > 1) & (*first == '"') & (end[-(first != end)] == '"');
      first += quoted;
      end -= quoted;
      quotes += 2 * quoted;
    }
    cells[i] = {first, end};
    if ((*first == ' ') | (end[-(first != end)] == ' ')) [[unlikely]]
      cells[i] = Trim({first, end});
  }
  return quotes == count.quotes;
}

std::vector<std::string> SplitCells(std::string_view record, const Dialect& dialect) {
  std::vector<std::string> cells;
  CellCursor cursor(record, dialect);
  for (std::string_view cell; cells.size() <= kMaxColumns && cursor.Next(cell);)
    cells.emplace_back(cell);
  return cells;
}

size_t CountCells(std::string_view record, const Dialect& dialect) {
  size_t count = 0;
  CellCursor cursor(record, dialect);
  for (std::string_view cell; cursor.Next(cell);) ++count;
  return count;
}

bool LooksLikeTotals(std::string_view record, const Dialect& dialect) {
  size_t totals = 0;
  CellCursor cursor(record, dialect);
  for (std::string_view cell; cursor.Next(cell);) {
    if (cell.ends_with(':')) cell.remove_suffix(1);
    const auto is = [&](std::string_view word) { return EqualsIgnoringCase(cell, word); };
    if (is("total") || is("totals") || is("grand total")) {
      ++totals;
    } else if (cell.find_first_not_of("0123456789+-.,eE% ") != kNone) {
      return false;
    }
  }
  return totals == 1;
}

size_t DropCells(std::span<char> record, const Dialect& dialect, const std::vector<bool>& wanted) {
  size_t size = 0;
  CellCursor cursor({record.data(), record.size()}, dialect);
  for (size_t column = 0; !cursor.done(); ++column) {
    std::string_view kept = cursor.rest();
    std::string_view cell;
    cursor.Next(cell);
    kept.remove_suffix(cursor.rest().size());
    if (column < wanted.size() && !wanted[column])
      kept.remove_prefix(kept.size() - (cursor.done() ? 0 : dialect.separator.size()));
    std::memmove(record.data() + size, kept.data(), kept.size());
    size += kept.size();
  }
  return size;
}

}  // namespace rowmill::data
