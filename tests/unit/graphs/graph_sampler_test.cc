#include <cmath>
#include <numeric>
#include <set>

#include "graph/sample/global_sampler.h"
#include "graph/sample/subgraph.h"
#include "graph/sample/walks.h"
#include "graph/storage/even_choice.h"
#include "graph_support.h"

namespace rowmill {
namespace {

using testing::ElementsAre;
using Drawn = std::vector<table::Key>;
using Chances = std::map<Drawn, double>;
using Counts = std::map<Drawn, int>;

constexpr size_t kDraws = 30'000;
constexpr table::Key kHuge = UINT64_MAX;

// Pearson's test at about one false alarm in 100,000. The chances need not add up to 1.
void ExpectDistribution(const Counts& counts, const Chances& chances) {
  double draws = 0;
  double total = 0;
  for (const auto& [outcome, count] : counts) {
    ASSERT_TRUE(chances.contains(outcome)) << "impossible: " << testing::PrintToString(outcome);
    draws += count;
  }
  for (const auto& [outcome, chance] : chances) total += chance;
  double statistic = 0;
  for (const auto& [outcome, chance] : chances) {
    const double expected = draws * chance / total;
    const double seen = counts.contains(outcome) ? counts.at(outcome) : 0;
    statistic += (seen - expected) * (seen - expected) / expected;
  }
  // Wilson and Hilferty's approximation of the quantile.
  const auto freedom = static_cast<double>(chances.size() - 1);
  ASSERT_GT(freedom, 0);
  EXPECT_LT(statistic,
            freedom * std::pow(1 - 2 / (9 * freedom) + 4.27 * std::sqrt(2 / (9 * freedom)), 3));
}

Buffer<uint64_t> Draws(size_t count) {
  Buffer<uint64_t> draws(count);
  std::iota(draws.begin(), draws.end(), 0);
  return draws;
}

struct Listed {
  table::Key source;
  table::Key target;
  const char* type;
  double weight;
};

// Node 0 is an ordinary node, 7 is a sink, and 9 has no edges. The parameter is the number of
// servers.
class SamplerTest : public testing::TestWithParam<uint32_t> {
 protected:
  static constexpr std::array<Listed, 14> kEdges = {{{0, 1, "a", 1},
                                                     {0, 2, "a", 2},
                                                     {0, 3, "b", 3},
                                                     {0, kHuge, "b", 40},
                                                     {0, 5, "c", 0},
                                                     {0, 7, "c", 4},
                                                     {1, 0, "a", 5},
                                                     {1, 2, "b", 1},
                                                     {1, 5, "a", 2},
                                                     {1, 7, "a", 3},
                                                     {2, 0, "b", 1},
                                                     {2, 1, "a", 2},
                                                     {3, 0, "c", 6},
                                                     {5, 0, "a", 1}}};

  static void Read(graph::GraphBuilder& graph, bool weighted) {
    for (const table::Key node : {table::Key{0}, table::Key{1}, table::Key{2}, table::Key{3},
                                  table::Key{5}, table::Key{7}, table::Key{9}, kHuge})
      graph.SetWeight(graph.AddNode({{node}, graph.NodeType(node < 3 ? "low" : "high")}),
                      static_cast<double>(node % 4));
    graph.EdgeType("unused");
    for (const Listed& edge : kEdges)
      graph.AddEdge({{edge.source}}, {{edge.target}}, graph.EdgeType(edge.type),
                    weighted ? edge.weight : 1);
  }

  static Counts CountNeighbours(const graph::Graph& graph, const graph::NeighbourQuery& query,
                                bool sorted = false) {
    graph::Neighbours found;
    graph.FindNeighbours(query, std::vector<table::Key>(kDraws, 0), Draws(kDraws), found);
    Counts counts;
    for (size_t i = 0; i < kDraws; ++i) {
      Drawn outcome(found.nodes.data() + found.offsets[i],
                    found.nodes.data() + found.offsets[i + 1]);
      if (sorted) std::ranges::sort(outcome);
      ++counts[outcome];
    }
    return counts;
  }

  Counts CountWalks(const graph::WalkQuery& query) const {
    graph::Walks walks;
    graph::Walk(*graph_, query, std::vector<table::Key>(kDraws, 2), Draws(kDraws), walks);
    Counts counts;
    for (size_t i = 0; i < kDraws; ++i) ++counts[{walks[i].begin(), walks[i].end()}];
    return counts;
  }

  // Every walk that goes on from `walk`, by the formula.
  static void AddWalks(const graph::WalkQuery& query, const Drawn& walk, double chance,
                       Chances& chances) {
    const auto linked = [](table::Key a, table::Key b) {
      return std::ranges::any_of(kEdges,
                                 [&](const Listed& e) { return e.source == a && e.target == b; });
    };
    std::map<table::Key, double> next;
    double total = 0;
    for (const Listed& edge : kEdges) {
      const bool allowed =
          query.metapath.empty() ||
          std::cmp_equal(edge.type[0] - 'a',
                         query.metapath[(walk.size() - 1) % query.metapath.size()][0]);
      if (edge.source != walk.back() || edge.weight == 0 || !allowed) continue;
      const table::Key previous = walk.size() < 2 ? 0 : walk[walk.size() - 2];
      const double bias = walk.size() < 2                 ? 1
                          : edge.target == previous       ? 1 / query.p
                          : linked(previous, edge.target) ? 1
                                                          : 1 / query.q;
      total += next[edge.target] = edge.weight * bias;
    }
    if (next.empty() || walk.size() == query.length) return void(chances[walk] = chance);
    for (const auto& [node, weight] : next) {
      Drawn longer = walk;
      longer.push_back(node);
      AddWalks(query, longer, chance * weight / total, chances);
    }
  }

  TestGraph graph_{GetParam(), true, [](graph::GraphBuilder& graph) { Read(graph, true); }};
  TestGraph plain_{GetParam(), true, [](graph::GraphBuilder& graph) { Read(graph, false); }};
};

INSTANTIATE_TEST_SUITE_P(Servers, SamplerTest, testing::Values(0, 1, 3));

TEST_P(SamplerTest, NodesGoByWeightOrDegreeWithinTheirType) {
  const auto count = [&](const graph::Population& population) {
    Counts counts;
    for (const graph::Edge& node :
         graph::GlobalSampler(*graph_, population).Sample(kDraws, TestRandom(1)))
      ++counts[{node.source}];
    return counts;
  };
  const auto low = static_cast<int32_t>(graph_->schema().NodeTypeNamed("low"));
  ExpectDistribution(count({graph::Population::kNodeWeights}),
                     {{{1}, 1}, {{2}, 2}, {{3}, 3}, {{5}, 1}, {{7}, 3}, {{9}, 1}, {{kHuge}, 3}});
  ExpectDistribution(count({graph::Population::kNodes, low}), {{{0}, 1}, {{1}, 1}, {{2}, 1}});
  ExpectDistribution(
      count({graph::Population::kNoise, low}),
      {{{0}, std::pow(63, 0.75)}, {{1}, std::pow(14, 0.75)}, {{2}, std::pow(6, 0.75)}});
}

TEST_P(SamplerTest, EdgesGoByWeightWithinTheirType) {
  for (const graph::Population population : {graph::Population{graph::Population::kEdgeWeights},
                                             {graph::Population::kEdgeWeights, 2},
                                             {graph::Population::kEdges, 0}}) {
    Counts counts;
    for (const graph::Edge& edge :
         graph::GlobalSampler(*graph_, population).Sample(kDraws, TestRandom(2)))
      ++counts[{edge.source, edge.target, static_cast<table::Key>(edge.type)}];
    Chances chances;
    for (const Listed& edge : kEdges) {
      const int type = edge.type[0] - 'a';
      if (edge.weight != 0 && (population.type == graph::kAnyType || population.type == type))
        chances[{edge.source, edge.target, static_cast<table::Key>(type)}] =
            population.measure == graph::Population::kEdges ? 1 : edge.weight;
    }
    ExpectDistribution(counts, chances);
  }
}

TEST_P(SamplerTest, DrawsWithReplacementAreIndependent) {
  const std::map<table::Key, double> weights = {{1, 1 + 5}, {2, 2}, {5, 1}, {7, 4}, {3, 6}};
  Chances chances;
  for (const auto& [a, first] : weights) {
    for (const auto& [b, second] : weights) chances[{a, b}] = first * second;
  }
  ExpectDistribution(
      CountNeighbours(
          *graph_,
          {graph::NeighbourQuery::kWithReplacement, 2, graph::Direction::kBoth, true, {2, 0, 2}}),
      chances);
  ExpectDistribution(CountNeighbours(*graph_, {graph::NeighbourQuery::kWithReplacement, 1,
                                               graph::Direction::kIn, false}),
                     {{{1}, 1}, {{2}, 1}, {{3}, 1}, {{5}, 1}});
}

TEST_P(SamplerTest, EverySubsetIsEquallyLikely) {
  const Drawn all = {1, 2, 3, 5, 7, kHuge};
  Chances chances;
  for (unsigned bits = 0; bits < 64; ++bits) {
    Drawn subset;
    for (size_t i = 0; i < all.size(); ++i) {
      if ((bits >> i & 1) != 0) subset.push_back(all[i]);
    }
    if (subset.size() == 3) chances[subset] = 1;
  }
  ExpectDistribution(
      CountNeighbours(*plain_, {graph::NeighbourQuery::kWithoutReplacement, 3}, true), chances);
}

// The heavy edge makes repeats common, so both ways of drawing are used.
TEST_P(SamplerTest, WeightedSubsetsAreSuccessiveDraws) {
  const std::map<table::Key, double> weights = {{1, 1}, {2, 2}, {3, 3}, {7, 4}, {kHuge, 40}};
  Chances chances;
  for (const auto& [a, first] : weights) {
    for (const auto& [b, second] : weights) {
      if (a != b) chances[{a, b}] = first / 50 * second / (50 - first);
    }
  }
  ExpectDistribution(CountNeighbours(*graph_, {graph::NeighbourQuery::kWithoutReplacement, 2}),
                     chances);
  EXPECT_THAT(CountNeighbours(*graph_, {graph::NeighbourQuery::kWithoutReplacement, 9}, true),
              ElementsAre(std::pair(Drawn{1, 2, 3, 7, kHuge}, kDraws)));
}

TEST_P(SamplerTest, WalksFollowTheFormulaAndStopAtDeadEnds) {
  for (const graph::WalkQuery& query : {graph::WalkQuery{3},
                                        {.length = 4, .p = 0.25, .q = 3},
                                        {.length = 4, .p = 4, .q = 0.5},
                                        {.length = 4, .metapath = {{0}, {0}, {1}}}}) {
    Chances chances;
    AddWalks(query, {2}, 1, chances);
    ExpectDistribution(CountWalks(query), chances);
  }
}

TEST_P(SamplerTest, SkipGramPairsStayWithinTheWalk) {
  const graph::Walks walks{4, {1, 2, 3, 0, 9, 0, 0, 0}, {3, 1}};
  EXPECT_THAT(graph::SkipGramPairs(walks, 1), ElementsAre(graph::Edge{1, 2}, graph::Edge{2, 1},
                                                          graph::Edge{2, 3}, graph::Edge{3, 2}));
}

TEST_P(SamplerTest, NegativesHaveTheSourcesTypeAndMayLeaveOutItsNeighbours) {
  graph::Neighbours found;
  graph::SampleNegatives(*graph_, {kDraws, graph::Population::kNodeWeights, 0, true},
                         std::vector<table::Key>{1}, TestRandom(3), found);
  Counts counts;
  for (const table::Key node : found.nodes) ++counts[{node}];
  ExpectDistribution(counts, {{{3}, 3}, {{9}, 1}, {{kHuge}, 3}});
  // Node 0 is linked to every other of its type, and 77 is unknown.
  graph::SampleNegatives(*graph_, {2, graph::Population::kNodes, graph::kAnyType, true},
                         std::vector<table::Key>{0, 77, 9}, TestRandom(4), found);
  EXPECT_THAT(found.offsets, ElementsAre(0, 0, 0, 2));
  EXPECT_THAT(found.nodes, testing::Each(testing::AnyOf(3, 5, 7, kHuge)));
}

TEST_P(SamplerTest, LayersDrawByWeightAndTheirSumsAreUnbiased) {
  graph::SubgraphSampler sampler;
  const Drawn seeds = {0, 1};
  const graph::Hop one{{}, 1};
  const graph::Hop two{{}, 2};
  Counts counts;
  double sum = 0;
  constexpr int kRounds = 8000;
  for (int round = 0; round < kRounds; ++round) {
    graph::Subgraph sample;
    const graph::SubgraphSampler::Seeds group{seeds, TestRandom(round)};
    sampler.Sample(*graph_, {&one, 1}, {&group, 1}, {&sample, 1});
    ++counts[{sample.nodes.at(2)}];
    sampler.Sample(*graph_, {&two, 1}, {&group, 1}, {&sample, 1});
    for (size_t edge = sample.offsets[1]; edge < sample.offsets[2]; ++edge)
      sum += sample.weights[edge] * sample.importance[edge];
  }
  ExpectDistribution(counts, {{{2}, 3}, {{3}, 3}, {{kHuge}, 40}, {{5}, 2}, {{7}, 7}});
  EXPECT_NEAR(sum / kRounds, 5 + 1 + 2 + 3, 0.4);
}

TEST_P(SamplerTest, FullAndHeaviestListsAreShortRatherThanPadded) {
  graph::Neighbours found;
  graph_->FindNeighbours({graph::NeighbourQuery::kHeaviest, 3}, Drawn{0, 7, 77, 3}, {}, found);
  EXPECT_THAT(found.offsets, ElementsAre(0, 3, 3, 3, 4));
  EXPECT_THAT(found.nodes, ElementsAre(kHuge, 7, 3, 0));
  EXPECT_THAT(found.weights, ElementsAre(40, 4, 3, 6));
  EXPECT_THAT(found.degrees, ElementsAre(6, 0, 0, 1));
  graph_->FindNeighbours({.direction = graph::Direction::kBoth}, Drawn{2}, {}, found);
  EXPECT_THAT(found.nodes, ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(found.relations, ElementsAre(0, 2, 1, 3));
}

TEST_P(SamplerTest, ImpossibleRequestsFailAtOnce) {
  graph::Neighbours found;
  graph::Walks walks;
  graph::NodeData data;
  EXPECT_THAT(
      [&] {
        graph::GlobalSampler(*graph_, {graph::Population::kEdges, 3}).Sample(1, TestRandom(0));
      },
      ThrowsWith("no edges of type 'unused'"));
  EXPECT_THAT(
      [&] {
        graph::GlobalSampler(*graph_, {graph::Population::kNodes, 2});
      },
      ThrowsWith("no node type 2"));
  EXPECT_THAT([&] { graph_->FindNeighbours({.types = {4}}, {}, {}, found); },
              ThrowsWith("no edge type 4"));
  EXPECT_THAT(
      [&] {
        graph_->FindNeighbours({graph::NeighbourQuery::kWithReplacement, UINT32_MAX}, Drawn{0},
                               Draws(1), found);
      },
      ThrowsWith("at most"));
  EXPECT_THAT([&] { graph_->LookUp({.features = {0}}, Drawn{0}, data); },
              ThrowsWith("no feature 0"));
  EXPECT_THAT([&] { graph::Walk(*graph_, {.p = 0}, {}, {}, walks); }, ThrowsWith("p and q"));
}

// All that a graph can say about some nodes.
std::vector<std::string> Transcript(const graph::Graph& graph) {
  std::vector<std::string> lines;
  const auto note = [&](const auto&... values) {
    (lines.push_back(testing::PrintToString(values)), ...);
  };
  const auto note_feature = [&](const graph::FeatureValues& f) {
    note(f.offsets, f.ids, f.values, f.bytes);
  };
  const graph::GlobalSampler all(graph, {});
  Buffer<table::Key> nodes = all.Nodes(0, all.size());
  nodes.push_back(12345);
  graph::NodeData data;
  graph.LookUp({.types = true,
                .names = true,
                .labels = true,
                .degrees = true,
                .direction = graph::Direction::kBoth,
                .features = {3, 0, 2}},
               nodes, data);
  note(nodes, data.types, data.degrees, graph.summary().edges_by_type, graph.summary().degrees,
       graph.summary().duplicates);
  for (const graph::FeatureValues& feature :
       {data.names, data.labels, data.features[0], data.features[1], data.features[2]})
    note_feature(feature);

  const Buffer<graph::Edge> edges =
      graph::GlobalSampler(graph, {graph::Population::kEdgeWeights}).Sample(50, TestRandom(1));
  graph::EdgeData found;
  graph.FindEdges({0}, edges, found);
  note(edges, found.types);
  note_feature(found.features[0]);

  graph::Subgraph sample;
  const std::array hops = {
      graph::Hop{{graph::NeighbourQuery::kWithoutReplacement, 2, graph::Direction::kBoth}},
      graph::Hop{{}, 5}};
  const graph::SubgraphSampler::Seeds seeds{std::span(nodes).last(6), TestRandom(2)};
  graph::SubgraphSampler().Sample(graph, hops, {&seeds, 1}, {&sample, 1});
  graph::Walks walks;
  graph::Walk(graph, {6, graph::Direction::kBoth, true, 2, 0.5}, nodes, Draws(nodes.size()), walks);
  note(sample.nodes, sample.offsets, sample.positions, sample.weights, sample.relations,
       sample.importance, walks.nodes, walks.lengths);
  return lines;
}

TEST(SamplingTest, EverySampleIsTheSameOnAnyNumberOfServers) {
  const auto read = [](graph::GraphBuilder& graph) { AddRandomGraph(graph); };
  for (const bool directed : {false, true}) {
    const std::vector<std::string> expected = Transcript(*TestGraph(0, directed, read));
    for (const uint32_t servers : {1, 3, 64})
      EXPECT_EQ(Transcript(*TestGraph(servers, directed, read)), expected);
  }
}

TEST(SamplingTest, FanOutMergesRepeatsUsesRealEdgesAndMakesOneCallAHop) {
  TestGraph graph(3, false, [](graph::GraphBuilder& builder) { AddRandomGraph(builder); });
  const Drawn seeds = {1, 2, 1, 4};
  const std::array groups = {graph::SubgraphSampler::Seeds{seeds, TestRandom(0)},
                             graph::SubgraphSampler::Seeds{seeds, TestRandom(1)}};
  const std::array hops = {graph::Hop{{graph::NeighbourQuery::kWithoutReplacement, 3}},
                           graph::Hop{{graph::NeighbourQuery::kWithoutReplacement, 2}}};
  std::array<graph::Subgraph, 2> samples;
  graph.calls = 0;
  graph::SubgraphSampler().Sample(*graph, hops, groups, samples);
  EXPECT_EQ(graph.calls, 2);
  const graph::Subgraph& sample = samples[1];
  EXPECT_THAT(sample.seeds, ElementsAre(0, 1, 0, 2));
  EXPECT_EQ(std::set(sample.nodes.begin(), sample.nodes.end()).size(), sample.hop_ends[2]);
  ASSERT_EQ(sample.degrees.size(), sample.hop_ends[1]);
  std::vector<graph::Edge> edges;
  for (size_t node = 0; node < sample.degrees.size(); ++node) {
    EXPECT_EQ(sample.offsets[node + 1] - sample.offsets[node],
              std::min(sample.degrees[node], node < 3 ? 3U : 2U));
    for (size_t i = sample.offsets[node]; i < sample.offsets[node + 1]; ++i)
      edges.push_back(
          {sample.nodes[node], sample.nodes[sample.positions[i]], sample.relations[i] / 2});
  }
  graph::EdgeData found;
  graph->FindEdges({}, edges, found);
  EXPECT_THAT(found.types, testing::Each(testing::Ne(graph::kNoType)));
}

ROWMILL_ON_EVERY_ISA(EvenChoiceTest);

// Naming the only edge type rules the faster way out. The chi-square tests check the slower one.
TEST_P(EvenChoiceTest, IsTheSameAsTheGeneralChoice) {
  constexpr table::Key kNodes = 70;
  const TestGraph graph(0, true, [](graph::GraphBuilder& builder) {
    for (table::Key node = 0; node < kNodes; ++node) {
      for (table::Key other = 0; other < node; ++other) builder.AddEdge({{node}}, {{other}}, 0, 1);
    }
  });
  Drawn nodes(1001);
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i] = i * 37 % (kNodes + 3);  // Some are unknown.
  for (const uint32_t count : {1U, 2U, 10U, graph::kMostEvenChoices}) {
    for (const size_t size : {size_t{0}, size_t{5}, nodes.size()}) {
      graph::NeighbourQuery query{graph::NeighbourQuery::kWithoutReplacement, count};
      graph::Neighbours fast;
      graph->FindNeighbours(query, std::span(nodes).first(size), Draws(size), fast);
      query.types = {0};
      graph::Neighbours general;
      graph->FindNeighbours(query, std::span(nodes).first(size), Draws(size), general);
      EXPECT_EQ(fast.offsets, general.offsets);
      EXPECT_EQ(fast.nodes, general.nodes);
      EXPECT_EQ(fast.degrees, general.degrees);
    }
  }
}

TEST(SamplingTest, NoHopByWeightTakesAnEdgeOfWeightZero) {
  const TestGraph graph(0, true, [](graph::GraphBuilder& builder) {
    for (const table::Key target : {2, 3, 4})
      builder.AddEdge({{1}}, {{target}}, 0, target == 4 ? 1 : 0);
    // Node 4 is drawn through the other seed, and node 1 is known.
    builder.AddEdge({{5}}, {{4}}, 0, 0);
    builder.AddEdge({{5}}, {{1}}, 0, 0);
  });
  const Buffer<table::Key> seeds = {1, 5};
  const graph::SubgraphSampler::Seeds group{seeds, TestRandom(1)};
  for (const graph::Hop& hop :
       {graph::Hop{}, graph::Hop{{}, 1}, graph::Hop{{}, 3}, graph::Hop{{.by_weight = false}, 3},
        graph::Hop{{graph::NeighbourQuery::kWithoutReplacement, 3}}}) {
    graph::Subgraph sample;
    graph::SubgraphSampler().Sample(*graph, {&hop, 1}, {&group, 1}, {&sample, 1});
    EXPECT_THAT(sample.nodes, testing::ElementsAre(1, 5, 4));
    EXPECT_THAT(sample.offsets, testing::ElementsAre(0, 1, 1));
    EXPECT_THAT(sample.weights, testing::ElementsAre(1));
  }
}

TEST(SamplingTest, APermutationVisitsEachRankOnceAndStartsAnywhere) {
  for (const uint64_t size : {1, 2, 5, 16, 17, 1000}) {
    std::set<uint64_t> seen;
    const graph::Permutation order(size, TestRandom(size));
    for (uint64_t i = 0; i < size; ++i) seen.insert(order(i));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
  Counts counts;
  for (int seed = 0; seed < 5000; ++seed) ++counts[{graph::Permutation(5, TestRandom(seed))(0)}];
  ExpectDistribution(counts, {{{0}, 1}, {{1}, 1}, {{2}, 1}, {{3}, 1}, {{4}, 1}});
}

}  // namespace
}  // namespace rowmill
