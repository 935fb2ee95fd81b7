// Filters held-out edges out of a graph.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/source/input_files.h"
#include "graph/load/graph_input.h"

namespace rowmill::graph {

// Keeps the edges of --valid and --test out of a graph while it is built. A model of triples
// predicts an edge of one type, so only that edge is left out. Other models predict any link
// between two nodes, so all edges between those are left out. With times, so is every edge from
// the earliest held-out one on.
class HeldOutFilter {
 public:
  // `input` must outlive this. The files are those of its --valid and --test, and are not pipes.
  HeldOutFilter(const GraphInput& input, const std::vector<data::InputFile>& valid,
                const std::vector<data::InputFile>& test)
      : input_(input), files_{valid, test} {}

  // For BuildOptions::leaves_out_edge. The held-out files are read at the graph's first edge, when
  // it is known how edges are to be read.
  bool LeavesOut(GraphBuilder& graph, table::Key source, table::Key target, std::string_view type,
                 std::optional<double> time);
  // Once the graph is built, gives it the held-out edges and their count.
  void Finish(GraphRows& graph) const;

 private:
  enum List : uint8_t { kValid, kTest, kGraph };
  // An edge as a held-out file has it.
  struct Listed {
    table::Key source = 0;
    table::Key target = 0;
    table::Key type = 0;  // The key of its name.

    auto operator<=>(const Listed&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  struct ListedHash {
    size_t operator()(const Listed& edge) const {
      return Mix(Mix(edge.source + edge.type) + edge.target);
    }
  };
  // How often each list has a link, from each of its ends.
  struct Listings {
    std::array<std::array<uint64_t, 2>, 3> counts{};

    void Add(List list, const Listed& edge) { ++counts[list][edge.source > edge.target ? 1 : 0]; }
    uint64_t In(List list) const { return std::max(counts[list][0], counts[list][1]); }
  };

  void Read(List list, const std::vector<std::string>& patterns, GraphBuilder& graph);
  // The same for all edges that stand for one link.
  Listed LinkOf(Listed edge) const;
  // How many times `whole` holds all of `part`, or nearly all. The graph's files hold a test set
  // once if it was cut from them, and not at all if it is of a later time.
  uint64_t CopiesOf(List part, List whole) const;
  void RequireSameIdTypes(const GraphSchema& schema) const;

  const GraphInput& input_;
  std::array<std::vector<data::InputFile>, 2> files_;
  bool has_read_ = false;
  bool directed_ = false;
  bool by_type_ = false;
  std::optional<double> earliest_;
  uint64_t later_edges_ = 0;  // Those that only their time leaves out.
  std::array<std::vector<Listed>, 2> edges_;
  std::unordered_map<Listed, Listings, ListedHash> links_;
  // The last held-out file whose ids have types, and the last whose ids have none.
  std::string typed_file_;
  std::string untyped_file_;
};

}  // namespace rowmill::graph
