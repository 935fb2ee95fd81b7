#include "cluster/graphs/graph_protocol.h"

#include <nlohmann/json.hpp>

#include <tuple>

namespace rowmill::cluster::graph_wire {
namespace {

// Decodes the arguments of a method that fills in a Result, calls it, and encodes that.
template <class Result, class... Arguments>
Message CallMethod(const graph::Graph& graph, auto method, Reader& request) {
  // These are kept between requests, which spares their page faults.
  thread_local std::tuple<Arguments...> arguments;
  thread_local Result result;
  std::apply(
      [&](Arguments&... each) {
        DecodeRest(request, each...);
        (graph.*method)(each..., result);
      },
      arguments);
  return ToMessage(result);
}

}  // namespace

Message Answer(const graph::Graph& graph, Reader request) {
  switch (request.Get<Op>()) {
    case Op::kDescribe:
      return ToMessage(Dump({{"schema", graph.schema().ToJson()},
                             {"summary", graph.summary().ToJson()},
                             {"hides_nodes", &graph.ForTraining() != &graph}}));
    case Op::kNeighbours:
      return CallMethod<graph::Neighbours, graph::NeighbourQuery, Buffer<table::Key>,
                        Buffer<uint64_t>, Buffer<double>>(graph, &graph::Graph::FindNeighboursUntil,
                                                          request);
    case Op::kLookUp:
      return CallMethod<graph::NodeData, graph::NodeQuery, Buffer<table::Key>>(
          graph, &graph::Graph::LookUp, request);
    case Op::kFindEdges:
      return CallMethod<graph::EdgeData, std::vector<uint32_t>, Buffer<graph::Edge>>(
          graph, &graph::Graph::FindEdges, request);
    case Op::kPick:
      return CallMethod<Buffer<graph::Edge>, graph::Population, Buffer<graph::Spot>>(
          graph, &graph::Graph::Pick, request);
    case Op::kMeasure:
      return ToMessage(graph.Measure(Decode<graph::Population>(request)));
    case Op::kHeldOut:
      return ToMessage(graph.HeldOut(request.Get<graph::Part>()));
    case Op::kForTraining:
      if (&graph.ForTraining() != &graph) return Answer(graph.ForTraining(), std::move(request));
      break;
  }
  throw BadMessage("no such operation on a graph");
}

}  // namespace rowmill::cluster::graph_wire
