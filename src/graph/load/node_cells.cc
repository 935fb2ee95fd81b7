#include "graph/load/node_cells.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace rowmill::graph {

NodeColumn::NodeColumn(const data::TableReader& table, GraphBuilder& graph)
    : graph_(graph), types_(graph.NodeTypeNames()) {
  if (table.sample().empty()) throw InputError("{}: there are no nodes", table.name());
  // The first column, unless another is called the id and the first cannot be: it repeats, holds
  // fractions, or is the index that pandas leaves unnamed.
  std::set<std::string_view> seen;
  const auto could_be_id = [&](const data::TableReader::Row& row) {
    return seen.insert(row[0]).second &&
           (!table.ParseIn(0, row[0]) || row[0].find_first_of(".,") == std::string::npos ||
            table::IdOf(row[0]).name.empty());
  };
  if (IsUnnamedIndex(table, 0) || !std::ranges::all_of(table.sample(), could_be_id))
    index_ = table.FindAny({"id", "node", "nodeid"}).value_or(0);
  skips_first_ = IsUnnamedIndex(table, 0);
  if (!graph.schema().typed_ids) return;
  const std::string name = data::Squeezed(table.columns()[index_]);
  for (const std::string& type : types_) {
    if (name == data::Squeezed(type) || name == data::Squeezed(type) + "id") type_ = type;
  }
}

GraphBuilder::Node NodeColumn::Read(data::TableReader::Cells cells) {
  const std::string_view cell = index_ < cells.size() ? cells[index_] : std::string_view();
  if (!graph_.schema().typed_ids) return {NodeId(cell)};
  if (!type_.empty() && !cell.starts_with(type_ + ':'))
    return {IdOfType(type_, NodeId(cell), scratch_), graph_.NodeType(type_)};

  const std::string_view type = cell.substr(0, cell.find(':'));
  if (type.size() == cell.size() || std::ranges::count(types_, type) == 0) {
    throw data::BadValue(
        "the node '{}' needs a type. Write TYPE:ID, or name the column after its type: {}",
        Printable(cell), Printable(Join(types_, ", ")));
  }
  return {table::IdOf(cell), graph_.NodeType(type)};
}

std::optional<Part> PartNamed(std::string_view word) {
  const std::string name = Lower(word);
  if (name == "train" || name == "training") return Part::kTrain;
  if (name == "val" || name == "valid" || name == "validation" || name == "dev")
    return Part::kValid;
  if (name == "test" || name == "testing") return Part::kTest;
  return name == "none" || data::IsMissing(name) ? std::optional(Part::kNone) : std::nullopt;
}

std::optional<size_t> FindSplitColumn(const data::TableReader& table) {
  const std::optional<size_t> column = table.FindAny({"split", "set", "part", "partition"});
  const auto names_part = [&](const data::TableReader::Row& row) {
    return *column < row.size() && PartNamed(row[*column]).value_or(Part::kNone) != Part::kNone;
  };
  const bool is_split = column && (data::Squeezed(table.columns()[*column]) == "split" ||
                                   std::ranges::any_of(table.sample(), names_part));
  return is_split ? column : std::nullopt;
}

Part ParsePart(std::string_view cell) {
  if (const std::optional<Part> part = PartNamed(cell)) return *part;
  throw data::BadValue("the split is '{}', but must be train, val, test or none", Printable(cell));
}

}  // namespace rowmill::graph
