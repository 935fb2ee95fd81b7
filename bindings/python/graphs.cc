// Graphs and their samplers. Results are flat arrays by name, which python/rowmill gives shape.

#include <nanobind/stl/function.h>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "bindings.h"
#include "cluster/graphs/graph_registry.h"
#include "cluster/graphs/remote_graph.h"
#include "connection.h"
#include "graph/sample/global_sampler.h"
#include "graph/sample/subgraph.h"
#include "graph/sample/walks.h"
#include "keywords.h"

namespace rowmill::python {
namespace {

using Arrays = nb::typed<nb::dict, nb::str, nb::any>;
using Types = std::vector<uint32_t>;

// As Python's dict(name=value, ...).
template <class... Keywords>
nb::dict Dict(Keywords&&... keywords) {
  return nb::cast<nb::dict>(nb::dict().type()(std::forward<Keywords>(keywords)...));
}

// One for each place, so that a node which repeats is sampled anew.
Buffer<uint64_t> Draws(size_t count, const Random& random) {
  Buffer<uint64_t> draws(count);
  for (size_t i = 0; i < count; ++i) draws[i] = random.At(i);
  return draws;
}

Arrays ToArrays(graph::Neighbours& found) {
  return Arrays(Dict("offsets"_a = Take(found.offsets), "keys"_a = Take(found.nodes),
                     "weights"_a = Take(found.weights), "relations"_a = Take(found.relations)));
}

Arrays ToArrays(graph::FeatureValues& values) {
  return Arrays(Dict("offsets"_a = Take(values.offsets), "ids"_a = Take(values.ids),
                     "values"_a = Take(values.values),
                     "bytes"_a = ToBytes({values.bytes.data(), values.bytes.size()})));
}

// A row of source, target and type for each.
Array<table::Key> ToRows(Buffer<graph::Edge> edges) {
  static_assert(sizeof(graph::Edge) == 3 * sizeof(table::Key));
  auto* data = reinterpret_cast<table::Key*>(edges.data());
  const size_t size = edges.size();
  return ToArray(data, {size, 3}, std::move(edges));
}

std::shared_ptr<graph::Graph> Load(const KeywordArguments& keywords, Connection* connection,
                                   const std::string& name) {
  graph::GraphInput input;
  const bool loads = !keywords.empty();
  SetFromKeywords(cluster::AllOptions(input), keywords);
  std::shared_ptr<graph::Graph> graph;
  if (connection == nullptr) {
    RunInterruptibly([&] { graph = graph::LoadGraph(input, {.keeps_edge_columns = true}); });
  } else {
    Unlocked([&] {
      graph = cluster::OpenOnServers((*connection)->client, name, loads ? &input : nullptr);
    });
  }
  for (const std::string& text : Describe(graph->schema(), graph->summary())) {
    if (loads) log::Info("{}", text);
  }
  return graph;
}

// These two are the ends of python/rowmill/_relay.py.

std::vector<nb::bytes> Forward(const graph::Graph& graph, const std::vector<nb::bytes>& requests) {
  const auto& remote = dynamic_cast<const cluster::RemoteGraph&>(graph);
  if (requests.size() != remote.servers()) throw BadMessage("each server needs a request");
  std::vector<Message> messages(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    if (requests[i].size() != 0) messages[i] = Unflatten({requests[i].c_str(), requests[i].size()});
  }
  std::vector<nb::bytes> replies;
  for (Reader& reader : Unlocked([&] { return remote.transport()(messages); })) {
    std::string reply(reader.left(), '\0');
    reader.Read(reply.data(), reply.size());
    replies.push_back(ToBytes(reply));
  }
  return replies;
}

using Relay = std::function<std::vector<nb::bytes>(std::vector<nb::bytes>)>;

std::shared_ptr<graph::Graph> Relayed(uint32_t servers, const Relay& relay) {
  return std::make_shared<cluster::RemoteGraph>(servers, [relay](const auto& messages) {
    const nb::gil_scoped_acquire acquired;
    std::vector<nb::bytes> requests;
    requests.reserve(messages.size());
    for (const Message& message : messages) requests.push_back(ToBytes(Flatten(message)));
    std::vector<Reader> replies;
    for (const nb::bytes& reply : relay(requests))
      replies.emplace_back(Unflatten({reply.c_str(), reply.size()}));
    return replies;
  });
}

Arrays FindNeighbours(const graph::Graph& graph, const graph::NeighbourQuery& query,
                      const table::IdList& nodes, uint64_t seed) {
  graph::Neighbours found;
  Unlocked([&] {
    graph.FindNeighbours(query, nodes.list().keys,
                         Draws(nodes.size(), Random(seed, Purpose::kNeighbours)), found);
  });
  return ToArrays(found);
}

Arrays Negatives(const graph::Graph& graph, const table::IdList& sources, uint32_t count,
                 const graph::Population& from, bool exclude_neighbours, uint64_t seed) {
  graph::Neighbours found;
  Unlocked([&] {
    graph::SampleNegatives(graph, {count, from.measure, from.type, exclude_neighbours},
                           sources.list().keys, Random(seed, Purpose::kNegatives), found);
  });
  return ToArrays(found);
}

Arrays SampleSubgraph(const graph::Graph& graph, const table::IdList& seeds,
                      const std::vector<std::tuple<graph::NeighbourQuery, uint32_t>>& queries,
                      uint64_t seed) {
  graph::Subgraph out;
  Unlocked([&] {
    std::vector<graph::Hop> hops;
    hops.reserve(queries.size());
    for (const auto& [query, layer_size] : queries) hops.push_back({query, layer_size});
    const graph::SubgraphSampler::Seeds group{seeds.list().keys,
                                              Random(seed, Purpose::kNeighbours)};
    thread_local graph::SubgraphSampler sampler;
    sampler.Sample(graph, hops, {&group, 1}, {&out, 1});
  });
  return Arrays(Dict("keys"_a = Take(out.nodes), "hop_ends"_a = Take(out.hop_ends),
                     "seeds"_a = Take(out.seeds), "offsets"_a = Take(out.offsets),
                     "positions"_a = Take(out.positions), "weights"_a = Take(out.weights),
                     "relations"_a = Take(out.relations), "importance"_a = Take(out.importance)));
}

Arrays TakeWalks(const graph::Graph& graph, const table::IdList& starts,
                 const graph::WalkQuery& query, uint64_t seed) {
  graph::Walks walks;
  Unlocked([&] {
    graph::Walk(graph, query, starts.list().keys,
                Draws(starts.size(), Random(seed, Purpose::kWalk)), walks);
  });
  return Arrays(Dict("keys"_a = Take(walks.nodes), "lengths"_a = Take(walks.lengths)));
}

Array<table::Key> Pairs(const Vector<table::Key>& nodes, const Vector<uint32_t>& lengths,
                        size_t window) {
  return ToRows(Unlocked([&] {
    return graph::SkipGramPairs({nodes.size() / std::max<size_t>(lengths.size(), 1),
                                 {nodes.data(), nodes.data() + nodes.size()},
                                 {lengths.data(), lengths.data() + lengths.size()}},
                                window);
  }));
}

nb::typed<nb::list, Arrays> ToList(std::vector<graph::FeatureValues>& features) {
  nb::list list;
  for (graph::FeatureValues& values : features) list.append(ToArrays(values));
  return nb::typed<nb::list, Arrays>(list);
}

Arrays LookUp(const graph::Graph& graph, const table::IdList& nodes, bool types, bool names,
              bool labels, std::optional<graph::Direction> degrees, Types features) {
  graph::NodeData data;
  Unlocked([&] {
    graph.LookUp({.types = types,
                  .names = names,
                  .labels = labels,
                  .degrees = degrees.has_value(),
                  .direction = degrees.value_or(graph::Direction::kOut),
                  .features = std::move(features)},
                 nodes.list().keys, data);
  });
  return Arrays(Dict("types"_a = Take(data.types), "degrees"_a = Take(data.degrees),
                     "names"_a = ToArrays(data.names), "labels"_a = ToArrays(data.labels),
                     "features"_a = ToList(data.features)));
}

Arrays FindEdges(const graph::Graph& graph, const table::IdList& sources,
                 const table::IdList& targets, const Vector<int64_t>& types,
                 const Types& features) {
  ROWMILL_CHECK(sources.size() == types.size() && targets.size() == types.size());
  graph::EdgeData data;
  Unlocked([&] {
    Buffer<graph::Edge> edges(types.size());
    for (size_t i = 0; i < edges.size(); ++i)
      edges[i] = {sources[i].key, targets[i].key, types.data()[i]};
    graph.FindEdges(features, edges, data);
  });
  return Arrays(Dict("types"_a = Take(data.types), "features"_a = ToList(data.features)));
}

Array<table::Key> SampleGlobally(const graph::Graph& graph, const graph::Population& from,
                                 size_t count, uint64_t seed) {
  const Random random(seed, Purpose::kGraphStep);
  return ToRows(Unlocked([&] { return graph::GlobalSampler(graph, from).Sample(count, random); }));
}

Array<table::Key> AllNodes(const graph::Graph& graph, const graph::Population& population) {
  Buffer<table::Key> nodes = Unlocked([&] {
    const graph::GlobalSampler sampler(graph, population);
    return sampler.Nodes(0, sampler.size());
  });
  return Take(nodes);
}

void BindQueries(nb::module_& module) {
  nb::enum_<graph::Direction>(module, "Direction")
      .value("OUT", graph::Direction::kOut)
      .value("IN", graph::Direction::kIn)
      .value("BOTH", graph::Direction::kBoth);
  nb::enum_<graph::NeighbourQuery::Choice>(module, "Choice")
      .value("ALL", graph::NeighbourQuery::kAll)
      .value("HEAVIEST", graph::NeighbourQuery::kHeaviest)
      .value("WITH_REPLACEMENT", graph::NeighbourQuery::kWithReplacement)
      .value("WITHOUT_REPLACEMENT", graph::NeighbourQuery::kWithoutReplacement);
  nb::enum_<graph::Population::Measure>(module, "Measure")
      .value("NODES", graph::Population::kNodes)
      .value("NODE_WEIGHTS", graph::Population::kNodeWeights)
      .value("NOISE", graph::Population::kNoise)
      .value("EDGES", graph::Population::kEdges)
      .value("EDGE_WEIGHTS", graph::Population::kEdgeWeights);
  nb::class_<graph::NeighbourQuery>(module, "NeighbourQuery")
      .def(nb::init<graph::NeighbourQuery::Choice, uint32_t, graph::Direction, bool, Types>());
  nb::class_<graph::Population>(module, "Population")
      .def(nb::init<graph::Population::Measure, int32_t, uint8_t>());
  nb::class_<graph::WalkQuery>(module, "WalkQuery")
      .def(nb::init<uint32_t, graph::Direction, bool, double, double, std::vector<Types>>());
  module.attr("max_graph_result") = graph::Graph::kMaxResult;
  module.def("split_bits", [] {
    return nb::typed<nb::dict, nb::str, int>(
        Dict("train"_a = graph::Population::Of({graph::Part::kTrain, graph::Part::kSpare}).parts,
             "val"_a = graph::Population::Of({graph::Part::kValid}).parts,
             "test"_a = graph::Population::Of({graph::Part::kTest}).parts));
  });
}

}  // namespace

void BindGraphs(nb::module_& module) {
  BindQueries(module);
  nb::class_<graph::Graph>(module, "Graph", nb::is_weak_referenceable())
      .def("describe",
           [](const graph::Graph& graph) {
             Json json = graph.schema().ToJson();
             json["summary"] = graph.summary().ToJson();
             return Dump(json);
           })
      .def("forward", Forward)
      .def("servers",
           [](const graph::Graph& graph) {
             return dynamic_cast<const cluster::RemoteGraph&>(graph).servers();
           })
      .def("find_neighbours", FindNeighbours)
      .def("negatives", Negatives)
      .def("sample_subgraph", SampleSubgraph)
      .def("walk", TakeWalks)
      .def("look_up", LookUp, "nodes"_a, nb::kw_only(), "types"_a = false, "names"_a = false,
           "labels"_a = false, "degrees"_a = nb::none(), "features"_a = Types())
      .def("find_edges", FindEdges)
      .def("sample", SampleGlobally)
      .def("all_nodes", AllNodes);
  module.def("load_graph", Load, "keywords"_a, "connection"_a.none(), "name"_a,
             nb::keep_alive<0, 2>());
  module.def("relayed_graph", Relayed);
  module.def("graph_keywords", [] {
    graph::GraphInput input;
    return KeywordsOf(cluster::AllOptions(input));
  });
  module.def("skip_gram_pairs", Pairs);
}

}  // namespace rowmill::python
