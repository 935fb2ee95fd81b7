#include <numeric>

#include "cluster/rpc/protocol.h"
#include "graph/load/graph_input.h"
#include "graph_support.h"

namespace rowmill {
namespace {

using testing::ElementsAre;

TEST(GraphTest, AnEdgeListedFromBothEndsIsOneEdge) {
  const TestGraph graph(0, false, [](graph::GraphBuilder& builder) {
    builder.AddEdge({{1}}, {{2}}, 0, 3);
    builder.AddEdge({{2}}, {{1}}, 0, 3);
    builder.AddEdge({{1}}, {{3}}, 0, 1);
    builder.AddEdge({{1}}, {{3}}, 0, 4);
    builder.AddEdge({{1}}, {{1}}, 0, 7);
  });
  graph::Neighbours found;
  graph->FindNeighbours({}, std::vector<table::Key>{1, 3}, {}, found);
  EXPECT_THAT(found.nodes, ElementsAre(1, 2, 3, 1));
  EXPECT_THAT(found.weights, ElementsAre(7, 3, 5, 5));
  EXPECT_EQ(graph->summary().duplicates, 2);
  EXPECT_EQ(graph->summary().self_loops, 1);
  EXPECT_EQ(graph->summary().edges(), 3);
}

TEST(GraphTest, InputThatChangesBetweenThePassesIsRefused) {
  for (const table::Key second : {table::Key{1}, table::Key{9}}) {
    table::Key target = 2;
    const auto read = [&](graph::GraphBuilder& graph) {
      graph.AddEdge({{1}}, {{std::exchange(target, second)}});
      graph.AddEdge({{2}}, {{3}});
    };
    EXPECT_THAT([&] { graph::GraphBuilder::Build({}, read); }, ThrowsWith("changed while"));
  }
}

TEST(GraphTest, TriplesAfterUndirectedEdgesAreNotSkippedAsBadLines) {
  const TempFolder folder;
  graph::GraphInput input;
  input.edges = {folder.Write("a.tsv", "1\t2\n2\t3\n"),
                 folder.Write("b.tsv", "head\trelation\ttail\nx\tr\ty\ny\tr\tz\n")};
  input.reading.skip_bad_lines = true;
  EXPECT_THAT([&] { graph::LoadGraph(input); }, ThrowsWith("b.tsv: these edges are directed"));
}

TEST(GraphTest, NodeColumnsMayDifferOnlyInCase) {
  const TempFolder folder;
  graph::GraphInput input;
  input.edges = {folder.Write("edges.tsv", "1\t2\n2\t3\n")};
  input.nodes = {folder.Write("nodes.csv", "id,T,t\n1,0.5,1.5\n2,0.25,3.5\n3,1.5,2.5\n")};
  graph::NodeData data;
  graph::LoadGraph(input)->LookUp({.features = {0}}, std::vector<table::Key>{2}, data);
  EXPECT_THAT(data.features[0].values, ElementsAre(0.25F, 3.5F));
}

// The files have many chunks, and most edges are listed several times.
TEST(GraphTest, AnyNumberOfThreadsLoadWhatTheFilesList) {
  constexpr table::Key kNodes = 600;
  Random random = TestRandom(7);
  std::map<std::pair<table::Key, table::Key>, float> weights;
  std::string edges = "source\ttarget\tweight\n";
  uint64_t bad_lines = 0;
  for (int line = 0; line < 250'000; ++line) {
    const table::Key source = random.Below(1 + random.Below(kNodes));
    const table::Key target = random.Below(kNodes);
    const auto weight = static_cast<float>(1 + random.Below(3));
    const bool is_bad = line > 2000 && random.Below(10'000) == 0;
    // The first kind of fault shows as a row is parsed, and the second as it is used.
    const std::string cell = !is_bad ? fmt::to_string(weight) : ++bad_lines % 2 == 0 ? "x" : "-1";
    edges += fmt::format("{}\t{}\t{}\n", source, target, cell);
    if (!is_bad) weights[{source, target}] += weight;
  }
  std::string nodes = "id,size\n";
  for (table::Key line = 0; line < 100 * kNodes; ++line)
    nodes += fmt::format("{},{}.5\n", line % kNodes, line);
  const TempFolder folder;
  graph::GraphInput input{.edges = {folder.Write("edges.tsv", edges)},
                          .nodes = {folder.Write("nodes.csv", nodes)},
                          .directed = true};
  std::vector<table::Key> all(kNodes);
  std::iota(all.begin(), all.end(), 0);
  const std::string_view before_fault = std::string_view(edges).substr(0, edges.find("\t-1"));

  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    input.reading.skip_bad_lines = false;
    EXPECT_THAT(
        [&] { graph::LoadGraph(input, {.pool = &pool}); },
        ThrowsWith(fmt::format("edges.tsv:{}:", 1 + std::ranges::count(before_fault, '\n'))));
    input.reading.skip_bad_lines = true;
    const auto graph = graph::LoadGraph(input, {.pool = &pool});
    EXPECT_EQ(graph->summary().skipped_lines, bad_lines);
    EXPECT_EQ(graph->summary().duplicates, 250'000 - bad_lines - weights.size());
    graph::Neighbours found;
    graph->FindNeighbours({}, all, {}, found);
    decltype(weights) loaded;
    graph::NodeData data;
    graph->LookUp({.features = {0}}, all, data);
    for (const table::Key node : all) {
      for (size_t i = found.offsets[node]; i < found.offsets[node + 1]; ++i)
        loaded[{node, found.nodes[i]}] = found.weights[i];
      // Of a node's lines, the last counts.
      ASSERT_EQ(data.features[0].values[node], static_cast<float>(99 * kNodes + node) + 0.5F);
    }
    EXPECT_TRUE(loaded == weights) << threads;
  }
}

// The edges of each node, with their types and weights, and the hash by which a run knows them.
auto ContentsOf(const graph::Graph& graph, std::span<const table::Key> nodes) {
  graph::Neighbours found;
  graph.FindNeighbours({}, nodes, {}, found);
  return std::tuple(graph.summary().content_hash, graph.schema().edge_types, found.offsets,
                    found.nodes, found.relations, found.weights);
}

// Threads cut and prepare the first file's lines. One thread cuts the second's, because of their
// quotes, and adds its edges one by one, because a filter must be asked about each.
TEST(GraphTest, EdgesInBatchesGiveTheGraphThatSingleEdgesDo) {
  Random random = TestRandom(8);
  std::string plain = "source,target,type,weight\r\n";
  std::string quoted = plain;
  for (int line = 0; line < 60'000; ++line) {
    const std::string source = fmt::format("user{}", random.Below(500));
    const std::string rest =
        fmt::format(",{},t{},{}\r\n{}", random.Below(500), random.Below(1 + line / 5000),
                    random.Below(20'000) == 0 ? 0 : 1 + random.Below(3),
                    random.Below(100) == 0 ? "\r\n# a note\r\n" : "");
    plain += source + rest;
    quoted += fmt::format("\"{}\"{}", source, rest);
  }
  std::vector<table::Key> nodes(500);
  std::iota(nodes.begin(), nodes.end(), 0);
  const TempFolder folder;
  ThreadPool pool(3);
  const auto in_batches = graph::LoadGraph({.edges = {folder.Write("plain.csv", plain)}},
                                           {.drops_weightless_edges = true, .pool = &pool});
  const auto one_by_one = graph::LoadGraph(
      {.edges = {folder.Write("quoted.csv", quoted)}},
      {.drops_weightless_edges = true, .leaves_out_edge = [](auto&&...) { return false; }});
  EXPECT_EQ(in_batches->schema().edge_types.size(), 12);
  EXPECT_GT(in_batches->summary().weightless_edges, 0);
  EXPECT_TRUE(ContentsOf(*in_batches, nodes) == ContentsOf(*one_by_one, nodes));
}

TEST(GraphTest, DamagedRequestsGetErrors) {
  const TestGraph graph(0, true, [](graph::GraphBuilder& builder) { AddRandomGraph(builder); });
  using cluster::graph_wire::Op;
  const Buffer<table::Key> nodes = {1, 2};
  Random random = TestRandom(6);
  int refused = 0;
  for (const Message& request :
       {ToMessage(
            Op::kNeighbours,
            graph::NeighbourQuery{graph::NeighbourQuery::kWithoutReplacement, 2, {}, true, {1}},
            nodes, nodes, Buffer<double>{3, 4}),
        ToMessage(Op::kLookUp, graph::NodeQuery{.features = {1}}, nodes),
        ToMessage(Op::kPick, graph::Population(), Buffer<graph::Spot>{{table::BucketOf(1), 0}})}) {
    for (int round = 0; round < 500; ++round) {
      std::string bytes = Flatten(request);
      bytes[random.Below(bytes.size())] = static_cast<char>(random.Next());
      try {
        cluster::graph_wire::Answer(*graph, Reader(Unflatten(bytes)));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace rowmill
