#include "data/source/adjacency_lines.h"

#include "data/cells/values.h"

namespace rowmill::data {

bool IsAdjacencyList(const SourceFile& file, const ReadOptions& options) {
  return options.format == "adjacency" || file.name().ends_with(".adjlist") ||
         file.name().ends_with(".adjlist.gz");
}

void ForEachNeighbour(TableReader::Cells cells, FunctionRef<void(std::string_view)> visit) {
  for (const std::string_view cell : cells.subspan(1)) {
    if (IsBracketed(cell) || (cells.size() == 2 && cell.find_first_of(", ") != cell.npos)) {
      for (const std::string_view item : SplitItems(cell, MissingWords())) visit(item);
    } else if (!cell.empty()) {
      visit(cell);
    }
  }
}

void SuggestingAdjacency(const TableReader& table, std::string_view what,
                         FunctionRef<void()> read) try {
  read();
} catch (const BadRecord& fault) {
  const std::string_view message = fault.what();
  if (table.has_header() || message.find(": found ") == message.npos) throw;
  throw InputError("{}. If each line is {}, give --format adjacency", message, what);
}

}  // namespace rowmill::data
