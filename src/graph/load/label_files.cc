// Files that give nodes their labels, or their part in the split.

#include <filesystem>

#include "base/text.h"
#include "graph/load/node_cells.h"
#include "graph/load/readers.h"

namespace rowmill::graph {
namespace {

// From a name such as train.ids or testSet.tsv.
std::optional<Part> PartOfFile(const std::string& path) {
  const std::string name = Lower(std::filesystem::path(path).filename().string());
  std::optional<Part> found;
  for (const char* word : {"train", "val", "test"}) {
    if (name.find(word) == name.npos) continue;
    if (found) return std::nullopt;
    found = PartNamed(word);
  }
  return found;
}

}  // namespace

void ReadLabelFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph) {
  if (IsJson(file)) return ReadLabelMap(file, graph);
  data::TableReader table(file, input.reading, {.names = {input.label}, .is_ragged = true});

  NodeColumn node(table, graph);
  const std::optional<size_t> split = FindSplitColumn(table);
  // Without a name, the labels are the cells after the node. A header that has more to say than
  // that must call one column something like "label".
  std::optional<size_t> only = input.label.empty() ? std::nullopt : table.Find(input.label);
  if (only) graph.SetLabelFound();
  size_t others = 0;
  for (size_t i = 0; i < table.columns().size(); ++i)
    others += node.IsOther(i) && i != split ? 1 : 0;
  if (!only && table.has_header() && others > 1) {
    std::vector<size_t> labels;
    for (size_t i = 0; i < table.columns().size(); ++i) {
      const std::string name = node.IsOther(i) ? data::Squeezed(table.columns()[i]) : "";
      if (name.starts_with("label") || name == "class" || name == "target") labels.push_back(i);
    }
    if (labels.size() == 1) only = labels[0];
    if (!only && labels.size() != others) {
      throw InputError("{}: say which column has the labels with --label: {}", table.name(),
                       Printable(Join(table.columns(), ", "), 300));
    }
  }
  for (const std::string& note : table.notes()) graph.Note(note);
  const auto read = [&](data::TableReader::Cells cells) {
    const std::optional<Part> part =
        split && *split < cells.size() ? std::optional(ParsePart(cells[*split])) : std::nullopt;
    const GraphBuilder::Row row = graph.AddNode(node.Read(cells), false);
    if (part) graph.SetPart(row, *part);
    for (size_t i = 0; i < cells.size(); ++i) {
      if (!node.IsOther(i) || i == split || i != only.value_or(i)) continue;
      for (const std::string_view label : data::SplitItems(cells[i], table.missing_ids()))
        graph.AddLabel(row, label);
    }
  };
  table.ForEachRow(read, [&] { graph.CountSkippedLine(); });
}

void ReadSplitFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph) {
  data::TableReader table(file, input.reading);

  NodeColumn node(table, graph);
  std::optional<size_t> column = FindSplitColumn(table);
  const auto names_part = [](const data::TableReader::Row& row) {
    return PartNamed(row.back()).value_or(Part::kNone) != Part::kNone;
  };
  if (!column && table.columns().size() > 1 && std::ranges::any_of(table.sample(), names_part))
    column = table.columns().size() - 1;
  const std::optional<Part> whole_file = PartOfFile(file.name());
  if (!column && !whole_file) {
    throw InputError(
        "{}: a split file has a node and train, val or test on each line, or else one of those "
        "words in its name",
        table.name());
  }
  const auto read = [&](data::TableReader::Cells cells) {
    const Part part = column ? ParsePart(cells[*column]) : whole_file.value();
    graph.SetPart(graph.AddNode(node.Read(cells), false), part);
  };
  table.ForEachRow(read, [&] { graph.CountSkippedLine(); });
}

}  // namespace rowmill::graph
