#include "cluster/graphs/graph_protocol.h"

#include <nlohmann/json.hpp>

#include <tuple>

namespace rowmill::graph_wire {
namespace {

// Decodes the arguments of a method that fills in a Result, calls it, and encodes that.
template <class Result, class... Arguments>
Message CallMethod(const Graph& graph, auto method, Reader& request) {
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

Message Answer(const Graph& graph, Reader request) {
  switch (request.Get<Op>()) {
    case Op::kDescribe:
      return ToMessage(Dump({{"schema", graph.schema().ToJson()},
                             {"summary", graph.summary().ToJson()},
                             {"hides_nodes", &graph.ForTraining() != &graph}}));
    case Op::kNeighbours:
      return CallMethod<Neighbours, NeighbourQuery, Buffer<Key>, Buffer<uint64_t>>(
          graph, &Graph::FindNeighbours, request);
    case Op::kLookUp:
      return CallMethod<NodeData, NodeQuery, Buffer<Key>>(graph, &Graph::LookUp, request);
    case Op::kFindEdges:
      return CallMethod<EdgeData, std::vector<uint32_t>, Buffer<Edge>>(graph, &Graph::FindEdges,
                                                                       request);
    case Op::kPick:
      return CallMethod<Buffer<Edge>, Population, Buffer<Spot>>(graph, &Graph::Pick, request);
    case Op::kMeasure:
      return ToMessage(graph.Measure(Decode<Population>(request)));
    case Op::kHeldOut:
      return ToMessage(graph.HeldOut(request.Get<Part>()));
    case Op::kForTraining:
      if (&graph.ForTraining() != &graph) return Answer(graph.ForTraining(), std::move(request));
      break;
  }
  throw BadMessage("no such operation on a graph");
}

}  // namespace rowmill::graph_wire
