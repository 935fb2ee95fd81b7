// One pass over one file, in each format. Faults are InputErrors that name the file and the place.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/source/input_files.h"
#include "data/source/source_file.h"
#include "graph/load/graph_builder.h"
#include "graph/load/graph_input.h"

namespace rowmill {

// An edge as a file has it. What is absent is empty.
struct EdgeText {
  Id source;
  Id target;
  std::string_view type;
  double weight = 1;
  bool is_lone_node = false;  // The source has no edge on this line, and there is no target.
};

struct EdgeFileFacts {
  bool triples = false;
  std::string source_type;
  std::string target_type;
  std::vector<std::string> notes;
  bool has_columns = false;  // Which flags may name.
  std::vector<std::string> header;
  // Whether the file itself writes its ids as TYPE:ID, with the types of the earlier edges.
  bool spells_out_types = false;
  bool is_oblong_matrix = false;
  std::string relation;  // Of all its edges, if its columns name one.

  bool has_typed_ids() const { return spells_out_types || !source_type.empty(); }
};

// For a file whose ids have no types, where the graph's have.
[[noreturn]] void ThrowUntypedIds(const std::string& file, const std::vector<std::string>& types);

// Edge lists, adjacency lists, triples, N-Triples and LINQS citations. Calls `begin` once, before
// any `visit`, which may throw a BadValue.
void ReadEdgeFile(SourceFile& file, const GraphInput& input,
                  FunctionRef<void(const EdgeFileFacts&)> begin,
                  FunctionRef<void(const EdgeText&)> visit, FunctionRef<void()> skipped);

// For formats of lines that are no table. A BadValue that `visit` throws gets the file and line, or
// if bad lines are skipped, leads to a call of `skipped`.
void ForEachGraphLine(SourceFile& file, const ReadOptions& options,
                      FunctionRef<void(const Record&)> visit, FunctionRef<void()> skipped);

// These two return whether the file has the column that --label names.
bool ReadNodeTable(SourceFile& file, const GraphInput& input, GraphBuilder& graph);
bool ReadLabelFile(SourceFile& file, const GraphInput& input, GraphBuilder& graph);
void ReadSplitFile(SourceFile& file, const GraphInput& input, GraphBuilder& graph);

// Euler's two formats, and node-link JSON. Returns whether it has the feature that --label names.
bool ReadJsonGraph(SourceFile& file, const GraphInput& input, GraphBuilder& graph);
// An object that maps each node to its features, or to its labels.
void ReadFeatureMap(SourceFile& file, GraphBuilder& graph);
void ReadLabelMap(SourceFile& file, GraphBuilder& graph);

// These return false, having read nothing, unless `files` are the contents of such a folder.
bool ReadGraphSageFolder(const std::vector<InputFile>& files, const GraphInput& input,
                         GraphBuilder& graph);
bool ReadOgbFolder(const std::vector<InputFile>& files, const GraphInput& input,
                   GraphBuilder& graph);

}  // namespace rowmill
