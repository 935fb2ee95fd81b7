// The interface through which models query a graph.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "graph/graph_schema.h"
#include "table/keys/key.h"

namespace rowmill::graph {

inline constexpr int32_t kAnyType = -1;
// The type of a node or an edge that does not exist.
inline constexpr int32_t kNoType = -1;

// In an undirected graph all three are the same.
enum class Direction : uint8_t { kOut, kIn, kBoth };

struct NeighbourQuery {
  enum Choice : uint8_t { kAll, kHeaviest, kWithReplacement, kWithoutReplacement };

  Choice choice = kAll;
  uint32_t count = 0;
  Direction direction = Direction::kOut;
  // Draws go by edge weight, and never take an edge whose weight is 0.
  bool by_weight = true;
  std::vector<uint32_t> types;  // Of edges. Empty for all.
};

// An edge's type, doubled, plus 1 if it was followed backwards.
using Relation = uint32_t;

// Node i's are [offsets[i], offsets[i + 1]). Too few neighbours give a short list, never a filler.
// kAll lists them by direction, type and key; kHeaviest breaks ties in that order.
struct Neighbours {
  Buffer<uint32_t> offsets;
  Buffer<table::Key> nodes;
  Buffer<float> weights;       // Empty in an unweighted graph.
  Buffer<Relation> relations;  // Empty if they could only be 0.
  Buffer<uint32_t> degrees;    // For each node, how many edges there were to choose from.
};

// One feature of some nodes or edges. A dense one is a matrix in `values`, with zeros where it is
// absent. The others are ragged: `ids`, perhaps with `values`, or else `bytes`.
struct FeatureValues {
  Buffer<uint32_t> offsets;
  Buffer<table::Key> ids;
  Buffer<float> values;
  Buffer<char> bytes;

  std::span<const table::Key> IdsOf(size_t i) const {
    return {ids.data() + offsets[i], ids.data() + offsets[i + 1]};
  }
  std::string_view BytesOf(size_t i) const {
    return {bytes.data() + offsets[i], bytes.data() + offsets[i + 1]};
  }
};

struct NodeQuery {
  bool types = false;
  bool names = false;
  bool labels = false;
  bool degrees = false;
  bool times = false;
  Direction direction = Direction::kOut;  // For the degrees.
  std::vector<uint32_t> features;         // Places in the schema.
};

// What was not asked for is empty.
struct NodeData {
  Buffer<int32_t> types;
  Buffer<float> degrees;  // Sums of edge weights.
  Buffer<double> times;   // Infinite for a node that has none.
  FeatureValues names;    // As Id has them.
  FeatureValues labels;   // Places in the schema's classes.
  std::vector<FeatureValues> features;
};

struct Edge {
  table::Key source = 0;
  table::Key target = 0;
  int64_t type = kAnyType;

  auto operator<=>(const Edge&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The distinct edges in --valid or in --test, sorted. A type that the graph lacks is kNoType.
struct HeldOutEdges {
  std::vector<Edge> edges;
  // Those that were linked before they were held out, as when a user buys an item again.
  std::vector<Edge> repeats;
};

struct EdgeData {
  Buffer<int32_t> types;  // The lowest that matches, or kNoType.
  std::vector<FeatureValues> features;
};

// Nodes or edges laid end to end along a line, each as long as its measure. An undirected edge is
// there in both directions. Their order depends on the graph alone, so a point names the same one
// however the graph is divided among servers.
struct Population {
  enum Measure : uint8_t { kNodes, kNodeWeights, kNoise, kEdges, kEdgeWeights };

  // kNoise is degree^0.75, the customary distribution for negatives.
  Measure measure = kNodes;
  int32_t type = kAnyType;
  // For nodes: a bit for each Part that counts, or 0 for all nodes.
  uint8_t parts = 0;

  static Population Of(std::initializer_list<Part> parts) {
    Population population;
    for (const Part part : parts) population.parts |= 1U << static_cast<unsigned>(part);
    return population;
  }
  bool of_edges() const { return measure >= kEdges; }
  auto operator<=>(const Population&) const = default;  // NOLINT(modernize-use-nullptr)
};

// A point in one bucket's stretch of a population.
struct Spot {
  uint64_t bucket = 0;
  double offset = 0;
};

// A graph in this process or on servers. Every call is batched, is a pure function of its
// arguments, and costs one request to each server. Unknown nodes have no edges and no features.
// An impossible request throws an InputError. Thread-safe.
//
// These are the primitives. global_sampler.h, subgraph.h and walks.h build the samplers on them.
class Graph {
 public:
  // Of the neighbours or the feature entries that one call returns.
  static constexpr size_t kMaxResult = size_t{1} << 30;

  virtual ~Graph() = default;

  // Whether calls wait for the network, so that a caller gains by a thread of their own.
  virtual bool is_remote() const { return false; }
  // Runs `wait`, in which the caller waits for such a thread. The time that the thread meanwhile
  // spends on the network is counted as the caller's waiting.
  virtual void AwaitThread(FunctionRef<void()> wait) const { wait(); }
  virtual const GraphSchema& schema() const = 0;
  virtual const GraphSummary& summary() const = 0;
  // What training may see: this graph, or in the inductive setting, the part of it that is left
  // without the val and test nodes. With times, it is the graph before those or the latest edges.
  virtual const Graph& ForTraining() const = 0;
  // For Part::kValid or Part::kTest. None of these edges is in the graph.
  virtual HeldOutEdges HeldOut(Part part) const = 0;

  // A random choice for nodes[i] depends on draws[i] alone. Other choices need no draws.
  void FindNeighbours(const NeighbourQuery& query, std::span<const table::Key> nodes,
                      std::span<const uint64_t> draws, Neighbours& out) const {
    FindNeighboursUntil(query, nodes, draws, {}, out);
  }
  // The same, but nodes[i] has only its edges up to the time until[i], unless `until` is empty.
  // Edges keep their times only in a graph whose nodes have times.
  virtual void FindNeighboursUntil(const NeighbourQuery& query, std::span<const table::Key> nodes,
                                   std::span<const uint64_t> draws, std::span<const double> until,
                                   Neighbours& out) const = 0;
  virtual void LookUp(const NodeQuery& query, std::span<const table::Key> nodes,
                      NodeData& out) const = 0;
  virtual void FindEdges(const std::vector<uint32_t>& features, std::span<const Edge> edges,
                         EdgeData& out) const = 0;

  // The length of each bucket's stretch.
  virtual std::vector<double> Measure(const Population& population) const = 0;
  // What lies at each spot. A node is given as an edge's source, with its own type.
  virtual void Pick(const Population& population, std::span<const Spot> spots,
                    Buffer<Edge>& out) const = 0;
};

}  // namespace rowmill::graph
