// The one sniffer of CSV and TSV: of their separator, quotes, titles, header and numbers.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/source/file_layout.h"

namespace rowmill::data {

using TextRow = std::vector<std::string>;

// What the caller knows of a table before it has been seen.
struct TableHints {
  // The columns of a model, or of an earlier file.
  const ColumnNames* expected = nullptr;
  // Names from the user's flags, which mark a header.
  std::string label_name;
  std::vector<std::string> names;
  // Whether it is a graph's table. Its cells are then often all ids, so other rules find its
  // header.
  bool holds_nodes = false;
  // Whether its lines may have any number of cells.
  bool is_ragged = false;
};

struct SniffedTable {
  // Null if there is no row. It has no places yet.
  std::shared_ptr<FileLayout> layout;
  uint64_t top_line = 1;  // Of the header, or else of the first row.
  // The first rows below the header.
  std::vector<TextRow> rows;
  // The lines above the table that are not comments.
  std::vector<TextRow> titles;
  // What the user should be told.
  std::vector<std::string> notes;
};

SniffedTable SniffTable(const FileStart& start, const ReadOptions& options,
                        const TableHints& hints);

// The columns of a header. Empty and repeated names become unique.
ColumnNames NamesFromHeader(const TextRow& header);

}  // namespace rowmill::data
