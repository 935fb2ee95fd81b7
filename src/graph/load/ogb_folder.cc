// The Open Graph Benchmark's raw CSV files, in which a line's number is its node or edge.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>

#include "base/text.h"
#include "graph/load/node_cells.h"
#include "graph/load/readers.h"

namespace rowmill::graph {
namespace {

using Cells = std::vector<std::string_view>;
namespace fs = std::filesystem;

// Its lines are cells between commas, with nothing to detect. A line of NaN is a missing label.
class NumberedLines {
 public:
  explicit NumberedLines(const data::InputFile& file) : lines_(file, "") {
    lines_.Start(data::Dialect::kLines);
  }

  const std::string& name() const { return lines_.name(); }
  // Calls visit(line number from 0, cells) for the next line, if there is one.
  bool Next(FunctionRef<void(uint64_t, const Cells&)> visit) {
    data::Record line;
    if (!lines_.Next(line)) return false;
    try {
      data::RequireText(line);
      visit(line.line - 1, Split(line.text, ','));
    } catch (const data::BadValue& fault) {
      throw data::BadRecord(line, fault.what());
    }
    return true;
  }
  void ForEach(FunctionRef<void(uint64_t, const Cells&)> visit) {
    while (Next(visit)) continue;
  }

 private:
  data::TextReader lines_;
};

std::vector<float> Numbers(const Cells& cells) {
  std::vector<float> numbers;
  for (const std::string_view cell : cells) {
    const std::optional<double> number =
        data::IsMissing(cell) ? NAN : data::ParseNumber(Trim(cell));
    if (!number) throw data::BadValue("'{}' is not a number", Printable(cell));
    numbers.push_back(static_cast<float>(*number));
  }
  return numbers;
}

struct OgbFile {
  std::string name;  // Without its endings.
  fs::path folder;
  const data::InputFile* input;
};

std::vector<OgbFile> CsvFilesAmong(const std::vector<data::InputFile>& inputs) {
  std::vector<OgbFile> files;
  for (const data::InputFile& input : inputs) {
    const fs::path path = input.path;
    const std::string name = path.filename();
    if (name.ends_with(".csv") || name.ends_with(".csv.gz"))
      files.push_back(
          {.name = name.substr(0, name.find('.')), .folder = path.parent_path(), .input = &input});
  }
  return files;
}

class OgbReader {
 public:
  OgbReader(const std::vector<data::InputFile>& files, const GraphInput& input, GraphBuilder& graph)
      : input_(input), graph_(graph), files_(CsvFilesAmong(files)) {}

  void Read() {
    typed_ = std::ranges::any_of(files_, [](const OgbFile& file) {
      return file.folder.parent_path().filename() == "relations";
    });
    if (typed_) graph_.SetTypedIds();
    graph_.Note(fmt::format("{}: an OGB folder", files_.front().folder.parent_path().string()));
    std::optional<fs::path> split;
    for (const OgbFile& file : files_) {
      // In a typed graph, the folder that holds a file of nodes is named after their type.
      const std::string type = typed_ ? file.folder.filename().string() : "";
      if (file.name == "num-node-list") ReadNodeCount(file);
      if (file.name == "edge") ReadEdges(file);
      if (file.name == "node-feat") ReadFeatures(file, type);
      if (file.name == "node-label" && input_.label_file.empty()) ReadLabels(file, type);
      if ((file.name != "train" && file.name != "valid" && file.name != "test") ||
          !input_.split.empty())
        continue;
      const fs::path folder = typed_ ? file.folder.parent_path() : file.folder;
      if (folder != split.value_or(folder)) continue;  // The first of several splits.
      split = folder;
      const Part part = ParsePart(file.name);
      NumberedLines(*file.input).ForEach([&](uint64_t /*line*/, const Cells& cells) {
        graph_.SetPart(graph_.AddNode(NodeOf(type, NodeId(cells[0]), source_), false), part);
      });
    }
  }

 private:
  GraphBuilder::Node NodeOf(const std::string& type, table::Id id, std::string& scratch) {
    if (type.empty()) return {id};
    return {IdOfType(type, id, scratch), graph_.NodeType(type)};
  }

  void ReadNodeCount(const OgbFile& file) {
    NumberedLines(*file.input).ForEach([&](uint64_t line, const Cells& cells) {
      const table::Id count = NodeId(cells[0]);
      if (line != 0)
        throw data::BadValue("this data set is many small graphs, and rowmill trains on one");
      if (!count.name.empty() || count.key > UINT32_MAX)
        throw data::BadValue("'{}' is not a number of nodes", Printable(cells[0]));
      for (table::Key node = 0; node < count.key; ++node) graph_.AddNode({{node}});
    });
  }

  // A typed graph's edges are in a folder named SOURCE___RELATION___TARGET.
  void ReadEdges(const OgbFile& file) {
    const std::string folder = file.folder.filename();
    const size_t first = folder.find("___");
    const size_t last = folder.rfind("___");
    if (typed_ && first == last)
      throw InputError("{}: the folder's name must be SOURCE___RELATION___TARGET",
                       file.folder.string());
    const std::string source = typed_ ? folder.substr(0, first) : "";
    const std::string target = typed_ ? folder.substr(last + 3) : "";
    const uint32_t type = typed_ ? graph_.EdgeType(folder.substr(first + 3, last - first - 3)) : 0;
    // Each of these has a line for each edge.
    std::optional<NumberedLines> features;
    std::optional<NumberedLines> relations;
    std::optional<NumberedLines> weights;
    for (const OgbFile& other : files_) {
      if (other.folder != file.folder) continue;
      if (other.name == "edge-feat") features.emplace(*other.input);
      if (other.name == "edge_reltype" && !typed_) relations.emplace(*other.input);
      if (other.name == "edge_weight") weights.emplace(*other.input);
    }
    const auto take = [](std::optional<NumberedLines>& lines, const auto& use) {
      if (lines && !lines->Next([&](uint64_t /*line*/, const Cells& values) { use(values); }))
        throw data::BadValue("{} has no line for this edge", lines->name());
    };
    NumberedLines(*file.input).ForEach([&](uint64_t /*line*/, const Cells& cells) {
      if (cells.size() != 2) throw data::BadValue("found {} columns, expected 2", cells.size());
      uint32_t own_type = type;
      double weight = 1;
      take(relations, [&](const Cells& values) { own_type = graph_.EdgeType(values[0]); });
      take(weights, [&](const Cells& values) { weight = Numbers(values)[0]; });
      graph_.AddEdge(NodeOf(source, NodeId(cells[0]), source_),
                     NodeOf(target, NodeId(cells[1]), target_), own_type, weight);
      take(features, [&](const Cells& values) {
        graph_.SetEdgeFeature(graph_.EdgeFeature({"features"}), {.values = Numbers(values)});
      });
    });
  }

  void ReadFeatures(const OgbFile& file, const std::string& type) {
    const uint32_t feature = graph_.NodeFeature({type.empty() ? "features" : type + " features"});
    NumberedLines(*file.input).ForEach([&](uint64_t node, const Cells& cells) {
      graph_.SetFeature(graph_.AddNode(NodeOf(type, {node}, source_)), feature,
                        {.values = Numbers(cells)});
    });
  }

  // One class, or a 0 or 1 for each.
  void ReadLabels(const OgbFile& file, const std::string& type) {
    NumberedLines(*file.input).ForEach([&](uint64_t node, const Cells& cells) {
      const std::vector<float> labels = Numbers(cells);
      const GraphBuilder::Row row = graph_.AddNode(NodeOf(type, {node}, source_), false);
      if (labels.size() == 1 && labels[0] >= 0) graph_.AddLabel(row, cells[0]);
      for (size_t i = 0; i < labels.size() && labels.size() > 1; ++i) {
        if (labels[i] > 0) graph_.AddLabel(row, std::to_string(i));
      }
    });
  }

  const GraphInput& input_;
  GraphBuilder& graph_;
  std::vector<OgbFile> files_;
  bool typed_ = false;
  std::string source_;
  std::string target_;
};

}  // namespace

bool IsOgbFolder(const std::vector<data::InputFile>& files) {
  const std::vector<OgbFile> csv_files = CsvFilesAmong(files);
  const auto has = [&](std::string_view name) {
    return std::ranges::count(csv_files, name, &OgbFile::name) != 0;
  };
  return has("edge") && (has("num-node-list") || has("num-node-dict") || has("num-edge-list"));
}

void ReadOgbFolder(const std::vector<data::InputFile>& files, const GraphInput& input,
                   GraphBuilder& graph) {
  OgbReader(files, input, graph).Read();
}

}  // namespace rowmill::graph
