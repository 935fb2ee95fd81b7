// The cells that node tables, label files and split files have in common.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/source/table_reader.h"
#include "data/text/header.h"
#include "graph/builder/graph_builder.h"

namespace rowmill::graph {

// Unlike in a click table, NA and the like are ordinary ids. The cell is padded text.
inline table::Id NodeId(std::string_view cell) {
  if (cell.empty()) throw data::BadValue("a node's id is empty");
  return data::IdOfCell(cell);
}

// TYPE:ID, whose text is kept in `scratch`. Without a type, the id itself.
inline table::Id IdOfType(const std::string& type, table::Id id, std::string& scratch) {
  return type.empty() ? id : table::IdOf(scratch = type + ':' + table::TextOf(id));
}

// The column that names each line's node. Where ids are typed, a cell is TYPE:ID, or a bare id in a
// column that is named after its type.
class NodeColumn {
 public:
  NodeColumn(const data::TableReader& table, GraphBuilder& graph);

  size_t index() const { return index_; }
  // Neither this column, nor an unnamed index before it.
  bool IsOther(size_t column) const { return column != index_ && (column != 0 || !skips_first_); }
  // Holds until the next call.
  GraphBuilder::Node Read(data::TableReader::Cells cells);

 private:
  GraphBuilder& graph_;
  std::vector<std::string> types_;
  size_t index_ = 0;
  bool skips_first_ = false;
  std::string type_;
  std::string scratch_;
};

// Nothing unless the word is train, val, test, one of their usual spellings, or says "none".
std::optional<Part> PartNamed(std::string_view word);
// The column that the header calls split, or the like, if its cells name parts.
std::optional<size_t> FindSplitColumn(const data::TableReader& table);
// Throws a BadValue for any other word.
Part ParsePart(std::string_view cell);

}  // namespace rowmill::graph
