// The syntax of CSV and TSV. A quote is special only at the start of a cell, where it runs to its
// partner, across separators and line ends. Within, a quote is doubled or follows a backslash.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "data/cells/byte_words.h"

namespace rowmill::data {

inline constexpr size_t kMaxRecordBytes = size_t{64} << 20;
inline constexpr size_t kMaxColumns = 100'000;

struct Dialect {
  enum Framing {
    kTable,
    kLines,       // Quotes mean nothing, and a line that starts with '#' is a comment.
    kPlainLines,  // Nothing but the line end means anything.
    kFrames,      // TFRecord. Records are counted in place of lines.
  };
  enum Quoting {
    kDoubleUnlessStray,  // A quote that would swallow whole rows is not taken for one.
    kDouble,
    kBackslash,
    kNone,
  };

  Framing framing = kTable;
  std::string separator = ",";  // A space stands for any run of spaces and tabs.
  char line_end = '\n';

  // The rest is for a table.
  Quoting quoting = kDoubleUnlessStray;
  size_t columns = 0;  // Of every row, or 0 if that is not known.
  std::string header;  // Files that were joined repeat it.
  // Whether a row of empty cells is a record. A spreadsheet also writes such rows below its table.
  bool keeps_empty_rows = false;
  // A line that starts with '#' or '%' is a comment if a space follows, or if it does not fit the
  // table. In an edge list it is one too unless a letter follows, as in a hashtag.
  bool comments_out_numbers = false;

  bool has_short_separator() const { return separator.size() == 1; }
};

// Cuts a buffer into records, passing over blank lines, comments and repeated headers.
class RecordSplitter {
 public:
  // `text` starts at a record, on line `line`, and is padded as a record is. Unless it is the end
  // of the file, a last record without a line end is left in rest(). `dialect` must outlive this.
  RecordSplitter(std::string_view text, const Dialect& dialect, uint64_t line, bool is_end);

  // Leaves the lines that start here or later in rest().
  void StopAt(size_t offset) { stop_ = std::min(offset, text_.size()); }

  // False when no whole record is left. Throws a DamagedStream where records cannot be told apart.
  bool Next(std::string_view& record, uint64_t& line);

  std::string_view rest() const { return text_.substr(next_); }
  uint64_t line() const { return line_; }
  // Whether rest() stops inside quotes.
  bool in_quotes() const { return in_quotes_; }

 private:
  bool NextFrame(std::string_view& record, uint64_t& line);
  size_t EndOfQuotedRecord();
  // Whether the line that ends at `end` and the next are rows, if the quote that joins them is
  // text. Nothing if more text is needed to tell.
  std::optional<bool> AreTwoRows(size_t end) const;
  bool IsComment(std::string_view line) const;
  bool IsRecord(std::string_view line) const;

  std::string_view text_;
  const Dialect& dialect_;
  uint64_t line_;
  bool is_end_;
  size_t next_ = 0;
  size_t stop_ = text_.size();
  size_t next_quote_;
  bool in_quotes_ = false;
};

// Hands out the cells of one record, without quotes and surrounding spaces. Eight bytes past the
// record must be readable.
class CellCursor {
 public:
  CellCursor(std::string_view record, const Dialect& dialect)
      : rest_(record),
        dialect_(dialect),
        separator_(dialect.separator[0]),
        is_usual_(dialect.has_short_separator() && separator_ != ' ' &&
                  dialect.quoting <= Dialect::kDouble && record.find('\r') == record.npos) {}

  // False after the last cell.
  bool Next(std::string_view& cell) {
    if (done_) return false;
    rewrote_ = false;
    if (!is_usual_) return NextOfAnyKind(cell);
    const char* end = rest_.data() + rest_.size();
    const char* first = rest_.data();
    while (first != end && *first == ' ') ++first;
    // The common cases are inline: no quotes, or quotes that end the cell and hold none.
    const bool quoted = first != end && *first == '"';
    first += quoted ? 1 : 0;
    const char* last = FindByte(first, end, quoted ? '"' : separator_);
    const char* stop = last + (quoted && last != end ? 1 : 0);
    if (quoted && (last == end || (stop != end && *stop != separator_))) return NextOfAnyKind(cell);
    cell = {first, last};
    if (!cell.empty() && (IsSpace(cell.front()) || IsSpace(cell.back()))) cell = Trim(cell);
    done_ = stop == end;
    if (!done_) rest_ = {stop + 1, end};
    return true;
  }

  // The cells that are still to come, as they are written.
  std::string_view rest() const { return done_ ? rest_.substr(rest_.size()) : rest_; }
  bool done() const { return done_; }
  // Whether the last cell is the cursor's own copy, which holds until the next call.
  bool rewrote() const { return rewrote_; }

 private:
  static bool IsSpace(char c) { return static_cast<unsigned char>(c) <= ' '; }

  bool NextOfAnyKind(std::string_view& cell);
  std::string_view Unquoted(std::string_view contents);

  std::string_view rest_;
  const Dialect& dialect_;
  char separator_;
  bool is_usual_;
  bool done_ = false;
  bool rewrote_ = false;
  std::string unquoted_;
};

// A faster CellCursor for the common record: printable ASCII, with quotes only around whole cells
// and no separator within them. `starts` are from kernels::FindCells, one more than `cells`.
// Returns false for any other record.
bool UnwrapCells(std::string_view record, char separator, const uint32_t* starts,
                 std::span<std::string_view> cells);

// At most kMaxColumns + 1 cells.
std::vector<std::string> SplitCells(std::string_view record, const Dialect& dialect);
size_t CountCells(std::string_view record, const Dialect& dialect);

// Whether a row is like the one that a spreadsheet or a report puts under its table: the word
// "Total", and otherwise only numbers and gaps.
bool LooksLikeTotals(std::string_view record, const Dialect& dialect);

// Empties the cells that are not `wanted`, in place. Returns the record's new size.
size_t DropCells(std::span<char> record, const Dialect& dialect, const std::vector<bool>& wanted);

}  // namespace rowmill::data
