#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/data_options.h"
#include "data/number_style.h"
#include "data/text_arena.h"
#include "data/values.h"
#include "graph/graph_builder.h"
#include "graph/line_reader.h"

namespace rowmill {

// A file of edges, nodes or labels. Beyond what click tables allow, it may have comments, runs of
// white space between cells, and lines of different lengths. Its cells are often all ids, which
// gives other evidence for a header.
class TextTable {
 public:
  using Row = std::vector<std::string>;
  using Cells = std::span<const std::string_view>;

  struct Hints {
    // Column names that the user gave, which mark a header.
    std::vector<std::string> names;
    bool ragged = false;  // Lines may have any number of cells.
    // The header of a file that has none of its own, and this many columns.
    std::vector<std::string> header;
  };

  TextTable(LineReader& lines, const ReadOptions& options, const Hints& hints);

  const std::string& name() const { return lines_.name(); }
  bool has_header() const { return has_header_; }
  // Whether that is the one in the hints.
  bool borrows_header() const { return borrows_header_; }
  // From the header, or else "1", "2" and so on.
  const std::vector<std::string>& columns() const { return columns_; }
  // The first thousand rows. Unless the table is ragged, only those of the right length.
  const std::vector<Row>& leading() const { return leading_; }
  // What was passed over.
  const std::vector<std::string>& notes() const { return notes_; }

  // By name in any case, or by position from 1.
  std::optional<size_t> Find(std::string_view column) const;
  // The same, but throws an InputError that names `flag`.
  size_t Require(std::string_view column, std::string_view flag) const;
  // The first column that the header calls one of `names`, which are lower-case letters and digits.
  std::optional<size_t> FindAny(std::initializer_list<std::string_view> names) const;

  bool HasPlainNumbers(size_t column) const {
    return column >= numbers_.columns.size() || !numbers_.columns[column];
  }
  std::optional<double> ParseIn(size_t column, std::string_view cell) const;
  // Whether the column's leading cells are numbers or missing, and not all missing.
  bool HoldsNumbers(size_t column) const;

  // Calls `visit` for each row. Cells are padded. A BadValue that it throws gets the file and line,
  // or if bad lines are skipped, leads to a call of `skipped`.
  void ForEachRow(FunctionRef<void(Cells)> visit, FunctionRef<void()> skipped);

 private:
  void Split(std::string_view record);

  LineReader& lines_;
  bool skip_bad_lines_;
  bool ragged_;
  char separator_ = ',';
  bool has_header_ = false;
  bool borrows_header_ = false;
  bool hashes_are_ids_ = false;
  uint64_t first_line_ = 1;
  std::vector<std::string> columns_;
  std::vector<Row> leading_;
  std::vector<std::string> notes_;
  NumberStyle numbers_;
  std::vector<std::string_view> cells_;
  TextArena arena_;
};

// Lower-case letters and digits only.
std::string Squeezed(std::string_view name);

// Unlike in a click table, NA and the like are ordinary ids. The cell is padded.
inline Id NodeId(std::string_view cell) {
  if (cell.empty()) throw GraphBuilder::BadValue("a node's id is empty");
  const Id id = IdOfCell(cell);
  return id.key != kMissingKey ? id : IdOf(cell);
}

}  // namespace rowmill
