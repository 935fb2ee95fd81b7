// The settings for reading a graph.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/options.h"
#include "data/source/data_options.h"
#include "graph/builder/graph_builder.h"
#include "graph/storage/graph_store.h"

namespace rowmill::graph {

// How other edges of the same graph were read, so that a file is read alike with or without its
// header.
struct EarlierEdges {
  std::vector<std::string> columns;   // As in GraphSchema.
  std::vector<std::string> id_types;  // If ids were TYPE:ID.
  bool has_plain_ids = false;         // Column names then give ids no types.
  bool relations_by_columns = false;  // As in GraphSchema.

  bool exist() const { return has_plain_ids || !id_types.empty(); }
};

// A graph's files, and what their columns mean. docs/graph-reference.md describes the formats.
struct GraphInput {
  std::vector<std::string> edges;
  std::vector<std::string> nodes;
  std::vector<std::string> label_file;
  std::vector<std::string> split;
  // Edges to score a model by. They are left out of the graph.
  std::vector<std::string> valid;
  std::vector<std::string> test;
  data::ReadOptions reading;

  // Edge columns. The first two are COL, COL:TYPE or :TYPE.
  std::string source;
  std::string target;
  std::string weight;
  std::string edge_type;
  std::string time;
  std::string before;
  bool directed = false;
  // Not a flag: three columns without a header are head, relation and tail, even if all are
  // numbers.
  bool triples = false;
  EarlierEdges earlier;         // Not a flag either.
  bool may_lack_times = false;  // Nor this. It is set where `time` is only a trained model's.

  // Node columns.
  std::string label;
  std::vector<std::string> numeric;
  std::vector<std::string> categorical;
  std::vector<std::string> ignore;

  OptionList Files(bool with_labels);
  OptionList Columns();
  // The name by which flags know the labels, wherever they are.
  std::string LabelName() const { return label.empty() ? "label" : label; }
  // As --numeric or --categorical says, or else by what they look like.
  BuildOptions::Amounts LabelAmounts() const;
  // Every list of FILES that the graph is made of.
  std::vector<std::vector<std::string>> Patterns() const {
    return {edges, nodes, label_file, split};
  }
};

// Reads all the files, twice, and keeps the buckets in `options`.
std::unique_ptr<GraphStore> LoadGraph(const GraphInput& input, BuildOptions options = {});

}  // namespace rowmill::graph
