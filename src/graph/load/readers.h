// One pass over one file, in each format. Faults are InputErrors that name the file and the place.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/source/input_files.h"
#include "data/source/source_file.h"
#include "graph/builder/graph_builder.h"
#include "graph/load/graph_input.h"

namespace rowmill::graph {

// An edge as a file has it. What is absent is empty.
struct EdgeText {
  table::Id source;
  table::Id target;
  std::string_view type;
  double weight = 1;
  std::optional<double> time;
  bool is_lone_node = false;  // The source has no edge on this line, and there is no target.
};

struct EdgeFileFacts {
  bool triples = false;
  std::string source_type;
  std::string target_type;
  std::vector<std::string> notes;  // For the user.
  bool has_columns = false;        // Which flags may name.
  std::vector<std::string> header;
  // Whether the file itself writes its ids as TYPE:ID, with the types of the earlier edges.
  bool spells_out_types = false;
  bool is_oblong_matrix = false;
  std::string relation;  // Of all its edges, if its columns name one.

  bool has_typed_ids() const { return spells_out_types || !source_type.empty(); }
};

// For a file whose ids have no types, where the graph's have.
[[noreturn]] void ThrowUntypedIds(const std::string& file, const std::vector<std::string>& types);

// Receives the contents of a file of edges.
struct EdgeSink {
  FunctionRef<void(const EdgeFileFacts&)> begin;  // Called once, before any edge.
  FunctionRef<void(const EdgeText&)> add;         // May throw a BadValue.
  // Set if `add` gives each edge to the builder. This then stands in for it wherever it returns
  // true, as GraphBuilder::PrepareEdge does for AddEdge.
  std::optional<FunctionRef<bool(const EdgeText&, EdgeBatch&)>> prepare;
};

// Edge lists, adjacency lists, triples, N-Triples and LINQS citations. `graph` gets only the notes,
// the count of skipped lines, and the batches that the sink prepares.
void ReadEdgeFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph,
                  EdgeSink sink);

// For formats of lines that are no table. A BadValue that `visit` throws gets the file and line, or
// if bad lines are skipped, is counted.
void ForEachGraphLine(data::SourceFile& file, const data::ReadOptions& options, GraphBuilder& graph,
                      FunctionRef<void(const data::Record&)> visit);

// The files of --nodes, --label-file and --split.
void ReadNodeFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph);
void ReadLabelFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph);
void ReadSplitFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph);

bool IsJson(const data::SourceFile& file);
// Euler's two formats, and node-link JSON.
void ReadJsonGraph(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph);
// An object that maps each node to its features, or to its labels.
void ReadFeatureMap(data::SourceFile& file, GraphBuilder& graph);
void ReadLabelMap(data::SourceFile& file, GraphBuilder& graph);

// `files` are the contents of a folder.
bool IsGraphSageFolder(const std::vector<data::InputFile>& files);
void ReadGraphSageFolder(const std::vector<data::InputFile>& files, const GraphInput& input,
                         GraphBuilder& graph);
bool IsOgbFolder(const std::vector<data::InputFile>& files);
void ReadOgbFolder(const std::vector<data::InputFile>& files, const GraphInput& input,
                   GraphBuilder& graph);

}  // namespace rowmill::graph
