#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The syntax of CSV and TSV. A quote is special only at the start of a cell, where it runs to its
// partner, across separators and line ends; two in a row there stand for one.
namespace rowmill {

inline constexpr size_t kMaxRecordBytes = size_t{64} << 20;
inline constexpr size_t kMaxColumns = 100'000;

struct Dialect {
  char separator = ',';
  char line_end = '\n';
};

// Cuts a buffer into records, passing over blank lines.
class RecordSplitter {
 public:
  // `text` starts at a record, on line `line`. Unless it is the end of the file, a last record
  // without a line end is left in rest().
  RecordSplitter(std::string_view text, Dialect dialect, uint64_t line, bool is_end);

  // False when no whole record is left.
  bool Next(std::string_view& record, uint64_t& line);

  std::string_view rest() const { return text_.substr(next_); }
  uint64_t line() const { return line_; }
  // Whether rest() stops inside quotes.
  bool in_quotes() const { return in_quotes_; }

 private:
  size_t EndOfQuotedRecord();

  std::string_view text_;
  Dialect dialect_;
  uint64_t line_;
  bool is_end_;
  size_t next_ = 0;
  size_t next_quote_;
  bool in_quotes_ = false;
};

// Hands out the cells of one record, without quotes and surrounding spaces.
class CellCursor {
 public:
  CellCursor(std::string_view record, char separator) : rest_(record), separator_(separator) {}

  // False after the last cell. `cell` holds until the next call.
  bool Next(std::string_view& cell);

 private:
  std::string_view rest_;
  char separator_;
  bool done_ = false;
  std::string unquoted_;
};

// At most kMaxColumns + 1 cells, as UTF-8.
std::vector<std::string> SplitCells(std::string_view record, char separator);

}  // namespace rowmill
