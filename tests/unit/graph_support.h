#pragma once

#include <map>
#include <memory>
#include <vector>

#include "cluster/graphs/graph_protocol.h"
#include "cluster/graphs/remote_graph.h"
#include "cluster/task.h"
#include "graph/builder/graph_builder.h"
#include "support.h"

namespace rowmill {

// A graph in one store, or behind the wire format in several.
class TestGraph {
 public:
  TestGraph(uint32_t servers, bool directed, FunctionRef<void(graph::GraphBuilder&)> read,
            bool standardise = false) {
    const uint32_t stores = std::max(servers, 1U);
    for (uint32_t i = 0; i < stores; ++i)
      stores_.push_back(std::make_unique<graph::GraphStore>(
          graph::GraphBuilder::Build({.buckets = cluster::BucketsOf(i, stores),
                                      .directed = directed,
                                      .standardise = standardise},
                                     read)));
    if (servers == 0) return;
    remote_ = std::make_unique<cluster::RemoteGraph>(
        servers, [this](const std::vector<Message>& requests) {
          ++calls;
          std::vector<Reader> replies;
          for (size_t i = 0; i < requests.size(); ++i)
            replies.emplace_back(
                requests[i].pieces.empty()
                    ? Message()
                    : cluster::graph_wire::Answer(*stores_[i], Reader(requests[i])));
          return replies;
        });
  }

  const graph::Graph& operator*() const {
    return remote_ ? *remote_ : static_cast<const graph::Graph&>(*stores_[0]);
  }
  const graph::Graph* operator->() const { return &**this; }

  int calls = 0;

 private:
  std::vector<std::unique_ptr<graph::GraphStore>> stores_;
  std::unique_ptr<cluster::RemoteGraph> remote_;
};

// 40 nodes of two types, with typed, weighted edges, every kind of feature, and labels. Node 39 has
// no edge.
inline void AddRandomGraph(graph::GraphBuilder& graph, bool several_labels = false) {
  Random random = TestRandom(5);
  std::vector<std::string> names;
  const auto id = [&](uint64_t node) { return table::IdOf(names[node]); };
  for (int i = 0; i < 40; ++i)
    names.push_back(i % 3 == 0 ? fmt::format("n{}", i) : std::to_string(i));
  for (uint64_t i = 0; i < 40; ++i) {
    const graph::GraphBuilder::Row row =
        graph.AddNode({id(i), graph.NodeType(i % 2 == 0 ? "even" : "odd")});
    const std::vector numbers = {static_cast<float>(random.Normal()),
                                 static_cast<float>(random.Normal())};
    const std::vector<table::Key> words = {random.Below(6), 6 + random.Below(3)};
    graph.SetFeature(row, graph.NodeFeature({"x"}), {.values = numbers});
    graph.SetFeature(row, graph.NodeFeature({"y"}), {.values = std::span(numbers).last(1)});
    graph.SetFeature(row, graph.NodeFeature({"words", graph::FeatureSpec::kSparse}),
                     {std::span(words).first(i % 3), std::span(numbers).first(i % 3)});
    graph.SetFeature(row, graph.NodeFeature({"note", graph::FeatureSpec::kBinary}),
                     {.bytes = names[i]});
    graph.AddLabel(row, std::to_string(random.Below(3)));
    if (several_labels) graph.AddLabel(row, std::to_string(random.Below(3)));
  }
  for (int i = 0; i < 110; ++i) {
    const uint64_t source = random.Below(39);
    const uint64_t target = random.Below(1 + random.Below(39));
    graph.AddEdge({id(source)}, {id(target)}, graph.EdgeType(std::to_string(i % 3)),
                  0.5 + random.Uniform());
    graph.SetEdgeFeature(
        graph.EdgeFeature({"ends"}),
        {.values = std::vector{static_cast<float>(source), static_cast<float>(target)}});
  }
}

}  // namespace rowmill
