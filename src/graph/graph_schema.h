// The types and the features of a graph.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace rowmill::graph {

// What a labelled node is for. Without a split, a tenth of the nodes are kSpare: they are trained
// on unless they are needed to judge the epochs.
enum class Part : uint8_t { kNone, kTrain, kSpare, kValid, kTest };
inline constexpr size_t kParts = 5;

struct FeatureSpec {
  enum Kind : uint8_t { kDense, kSparse, kBinary };

  std::string name;
  Kind kind = kDense;
  size_t width = 0;         // Of a dense one.
  bool has_values = false;  // A sparse one's ids come with numbers.
  // The node table's columns behind it, if it comes from one.
  std::vector<std::string> columns;
  // For each of them, the length of its vectors, or 0 if it holds single numbers. May be empty.
  std::vector<size_t> column_widths;
  // For each entry of a dense one, over all nodes.
  std::vector<float> means;
  std::vector<float> deviations;

  std::string_view KindName() const;
};

// What a graph's numbers stand for. Names are sorted, numbers by value, so that the order of the
// input does not matter.
struct GraphSchema {
  static constexpr size_t kMaxTypes = 65'535;
  static constexpr size_t kMaxClasses = 10'000;

  bool directed = false;
  bool weighted = false;
  bool from_triples = false;
  // Whether ids are written TYPE:ID, because each type counts its own.
  bool typed_ids = false;
  // Whether edge lists with different columns are different relations, named after those.
  bool relations_by_columns = false;
  // Whether some id is more than a number.
  bool has_names = false;
  // Empty if nodes or edges have no types. They are then all of type 0.
  std::vector<std::string> node_types;
  std::vector<std::string> edge_types;
  std::vector<FeatureSpec> node_features;
  std::vector<FeatureSpec> edge_features;
  std::vector<std::string> classes;
  // If the labels are amounts: their mean and their deviation. The one "class" is then their name.
  std::vector<double> label_scale;
  // The header of the edge lists, if they all had the same one.
  std::vector<std::string> edge_columns;

  bool has_amounts() const { return !label_scale.empty(); }
  // A node's label is then the bits of a float, which is the amount scaled.
  uint32_t StoredAmount(double amount) const {
    return std::bit_cast<uint32_t>(static_cast<float>((amount - label_scale[0]) / label_scale[1]));
  }
  static float ScaledAmount(uint64_t stored) {
    return std::bit_cast<float>(static_cast<uint32_t>(stored));
  }

  // Whether there are any that a network reads.
  bool HasNodeFeatures() const;
  // These throw an InputError that lists the choices.
  uint32_t NodeTypeNamed(std::string_view name) const;
  uint32_t EdgeTypeNamed(std::string_view name) const;

  Json ToJson() const;
  // Throws an InputError or a JSON exception.
  static GraphSchema FromJson(Json json);
};

// What is in a graph, or in some buckets of one.
struct GraphSummary {
  std::vector<uint64_t> nodes_by_type;
  // An undirected edge counts once.
  std::vector<uint64_t> edges_by_type;
  // Entry i counts the nodes whose degree has i binary digits. In-edges count too.
  std::vector<uint64_t> degrees;
  std::vector<uint64_t> parts = std::vector<uint64_t>(kParts);
  uint64_t max_degree = 0;
  uint64_t most_labels = 0;
  uint64_t labelled_with_edges = 0;
  uint64_t stored_edges = 0;  // Each edge is stored at both its ends.
  uint64_t duplicates = 0;
  uint64_t self_loops = 0;
  // Nodes that only an edge mentions, though other nodes are listed.
  uint64_t unlisted = 0;
  // Edges that are in the graph, but not in Graph::ForTraining.
  uint64_t hidden_edges = 0;
  uint64_t edge_bytes = 0;
  uint64_t node_bytes = 0;
  uint64_t feature_bytes = 0;
  uint64_t name_bytes = 0;

  // These are of the whole input, whichever buckets were kept.
  uint64_t skipped_lines = 0;
  uint64_t held_out_edges = 0;    // Those of --valid and --test that it lists. They were left out.
  uint64_t weightless_edges = 0;  // Lines with the weight 0, if those were left out.
  bool has_node_weights = false;
  bool has_node_times = false;
  uint64_t content_hash = 0;
  std::vector<std::string> notes;  // How the files were read.

  uint64_t nodes() const;
  uint64_t edges() const;
  uint64_t NodesIn(Part part) const { return parts[static_cast<size_t>(part)]; }
  // Adds the counts of other buckets.
  void Add(const GraphSummary& other);

  Json ToJson() const;
  static GraphSummary FromJson(const Json& json);
};

// Lines for a person: the counts, the notes, and what was done with odd edges and nodes.
std::vector<std::string> Describe(const GraphSchema& schema, const GraphSummary& summary);

}  // namespace rowmill::graph
