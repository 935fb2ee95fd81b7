// A table a row at a time, for readers that give its columns a meaning of their own: edges, nodes,
// labels and vectors. It is sniffed and cut as a table of examples is.

#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "data/cells/cell_rules.h"
#include "data/formats/keyed_record.h"
#include "data/source/source_file.h"
#include "data/text/table_layout.h"

namespace rowmill::data {

class TableReader {
 public:
  using Row = TextRow;
  using Cells = std::span<const std::string_view>;
  // The memory in which rows are cut up.
  struct CutRow {
    std::vector<std::string_view> cells;
    TextArena arena;
    KeyedRecord keyed;
  };

  // `header` is that of a file that has none of its own, and as many columns.
  TableReader(SourceFile& file, ReadOptions options, TableHints hints = {},
              const std::vector<std::string>& header = {});

  const std::string& name() const { return file_.name(); }
  bool has_header() const { return columns_.from_header; }
  // Whether that is the one that was given.
  bool borrows_header() const { return borrows_header_; }
  // From the header, or else "1", "2" and so on. None if the file is empty.
  const std::vector<std::string>& columns() const { return columns_.names; }
  DeclaredType declared(size_t column) const { return columns_.shapes[column].declared; }
  const std::vector<Row>& titles() const { return titles_; }
  // What was passed over.
  const std::vector<std::string>& notes() const { return notes_; }

  // The first thousand rows, as text. Unless the table is ragged, only those of the right length.
  const std::vector<Row>& sample() const { return sample_; }
  // Adds as many again from all over the file, and some with a value for each column that had none.
  void SampleWholeFile();

  // By name in any case, or by position from 1.
  std::optional<size_t> Find(std::string_view column) const { return columns_.Find(column); }
  // The same, but throws an InputError that names `flag`.
  size_t Require(std::string_view column, std::string_view flag) const;
  // The first column that the header calls one of `names`, which are lower-case letters and digits.
  std::optional<size_t> FindAny(std::initializer_list<std::string_view> names) const;

  // The words that introduce a column in a note, such as ", times in ", and that column if any.
  using Role = std::pair<std::string_view, std::optional<size_t>>;
  // The note of what the columns are for, which ends with how many are ignored.
  std::string DescribeRoles(std::initializer_list<Role> roles) const;

  const MissingWords& missing_ids() const { return missing_ids_; }
  bool IsMissingNumber(std::string_view cell) const { return missing_numbers_.Has(cell); }
  bool HasPlainNumbers(size_t column) const;
  std::optional<double> ParseIn(size_t column, std::string_view cell) const;
  // As SecondsOf gives it. Throws a BadValue if it is no time.
  double TimeIn(size_t column, std::string_view cell) const;
  // Whether the column's sampled cells are numbers or missing, and not all missing.
  bool HoldsNumbers(size_t column) const;

  // Lets a column's numbers come as typed cells, where the file has them so. All else comes as
  // text, and a list as [a, b]. So do the numbers under --missing, whose words are texts.
  void KeepTyped(size_t column) { keeps_typed_[column] = options_.missing.empty(); }

  // Calls `visit` for each row. Cells are padded. A BadValue that it throws gets the file and line,
  // or if bad lines are skipped, leads to a call of `skipped`.
  void ForEachRow(FunctionRef<void(Cells)> visit, FunctionRef<void()> skipped);

  // These three are the parts of that, for readers on several threads.

  // Null if the file is empty.
  std::unique_ptr<FileReader> Open() const;
  // Throws a BadRecord. The cells' text holds as long as the record's and the arena's.
  Cells Split(const Record& record, CutRow& row) const;
  // Calls `action`, and returns false if the record is bad and is to be skipped.
  template <class Action>
  bool Attempt(const Record& record, const Action& action) const try {
    action();
    return true;
  } catch (const Contradiction& fault) {
    throw BadRecord(record, fault.what());
  } catch (const BadValue& fault) {
    if (!options_.skip_bad_lines) throw BadRecord(record, fault.what());
    return false;
  } catch (const BadRecord&) {
    if (!options_.skip_bad_lines) throw;
    return false;
  }

 private:
  // Reads the file anew, until `goes_on` returns false.
  void ForEachRecord(FunctionRef<bool(const Record&)> goes_on) const;
  void SplitPacked(const Record& record, CutRow& row) const;
  void AddToSample(const Record& record);

  SourceFile& file_;
  ReadOptions options_;
  bool is_ragged_;
  MissingWords missing_ids_;
  MissingWords missing_numbers_;
  std::shared_ptr<const FileLayout> layout_;
  ColumnNames columns_;
  bool borrows_header_ = false;
  std::vector<Row> titles_;
  std::vector<std::string> notes_;
  std::vector<Row> sample_;
  std::vector<bool> keeps_typed_;
  CutRow row_;
};

// pandas leaves its index without a name.
bool IsUnnamedIndex(const TableReader& table, size_t column);

// The items of "[a, b]", "a|b", "a;b", "a,b" or "1 2". Any other cell is one item, unless it is
// missing.
std::vector<std::string_view> SplitItems(std::string_view cell, const MissingWords& missing);
// The items of a cell such as [0.5, 2] or [0.5 2].
std::vector<std::string_view> ItemsOfVector(std::string_view cell);

}  // namespace rowmill::data
