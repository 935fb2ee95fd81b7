// How one file is written, and how that is told from its start.

#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/format.h"
#include "data/schema/column_names.h"
#include "data/source/data_options.h"
#include "data/text/delimited.h"
#include "data/text/number_style.h"

namespace rowmill::data {

struct FileLayout : std::enable_shared_from_this<FileLayout> {
  static constexpr size_t kAbsent = SIZE_MAX;

  std::string name;
  Format format = Format::kDelimited;
  Dialect dialect;
  // Where the records start, below any byte-order mark, title and header.
  uint64_t first_byte = 0;
  uint64_t first_line = 1;
  // This file's own columns. In a keyed format, the names in its first records.
  ColumnNames columns;
  // For each of those, whether anything will read it. Empty if all are read.
  std::vector<bool> wanted;
  // For each expected column, its place in this file or kAbsent. In a keyed format only kAbsent
  // means anything, and this is empty if no columns were expected yet.
  std::vector<size_t> places;

  // For a delimited file.
  bool ends_with_separator = false;
  bool may_end_in_totals = false;
  NumberStyle numbers;
  // Its cells are the expected ones, in order, and need no rewriting.
  bool is_plain = false;

  // For a columnar one: whether some column holds lists or structs. Its rows are then read as keyed
  // records are.
  bool is_nested = false;

  // For a keyed one.
  bool has_weighted_labels = false;
  bool numbers_unnamed_features = true;
  // Set once a key that is not expected has been met.
  mutable std::atomic_flag has_unknown_key;
  // The rest is for requests to a server, whose clients do not get to write to the log.
  bool mentions_unknown_keys = true;
  bool refuses_unknown_keys = false;
  std::span<const std::string> tolerated_keys;
  // The pairs are those of one cross in a batch.
  size_t most_pairs = UINT32_MAX;

  // Whether every record has the same columns, with one cell each.
  bool is_table() const {
    return format == Format::kDelimited || (format == Format::kColumnar && !is_nested);
  }
};

struct LeadingRecords {
  std::vector<std::string_view> texts;
  std::vector<uint64_t> lines;
};

// The start of a file's text.
struct FileStart {
  std::string name;
  std::string_view text;  // Padded as a record is.
  size_t offset = 0;      // Of the text, after any byte-order mark.
  bool is_end = false;    // It is all of the file.

  char line_end() const {
    return text.find('\n') == text.npos && text.find('\r') != text.npos ? '\r' : '\n';
  }
  // At most `most` whole records. They end early where the text cannot be cut.
  LeadingRecords FirstRecords(const Dialect& dialect, size_t most) const;
};

// What a command wants from its files.
struct Reading {
  ReadOptions options;
  // Each file is matched to these. Without them, the files' own columns are taken.
  std::optional<ColumnNames> expected;
  // Helps to recognise a header.
  std::string label_name;
  // Whether a column of this name will be read. If this is empty, all will.
  std::function<bool(const std::string& name)> wants;
  // Whether each row must get a result, even one of empty cells.
  bool keeps_empty_rows = false;
};

// Works out the layout of a text file of examples. Null if its start holds no record.
std::shared_ptr<FileLayout> SniffLayout(const FileStart& start, const Reading& reading);

// Throws an InputError that says what the file is, if it is not text.
void RequireTextFile(const FileStart& start);

// The place of each `wanted` name among the `own` ones, or kAbsent. An exact match comes first, and
// then one by LooseName.
std::vector<size_t> PlacesByName(std::span<const std::string> own,
                                 std::span<const std::string> wanted);
// Sets a table's places for these columns. `line` is for the message if they do not fit.
void MatchColumns(const ColumnNames& expected, uint64_t line, FileLayout& file);

// Sets the places of a keyed file that has these `names` and no others, in so many `records`.
void FindAbsent(const ColumnNames& expected, size_t records, FileLayout& file);

// Names the slots of a MultiSlot file. They are told by position, so a file with one fewer lacks
// the label.
void NameSlots(size_t slots, const ColumnNames* expected, FileLayout& file);

}  // namespace rowmill::data
