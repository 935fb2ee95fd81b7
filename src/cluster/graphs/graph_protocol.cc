#include "cluster/graphs/graph_protocol.h"

#include <nlohmann/json.hpp>

namespace rowmill::graph_wire {

Message Answer(const Graph& graph, Reader request) {
  // Kept between requests, which spares their page faults.
  thread_local Buffer<Key> nodes;
  switch (request.Get<Op>()) {
    case Op::kDescribe:
      return Writer()
          .PutString(Dump({{"schema", graph.schema().ToJson()},
                           {"summary", graph.summary().ToJson()},
                           {"hides_nodes", &graph.ForTraining() != &graph}}))
          .Finish();
    case Op::kNeighbours: {
      thread_local Neighbours found;
      NeighbourQuery query;
      Buffer<uint64_t> draws;
      Decode(request, query, nodes, draws);
      graph.FindNeighbours(query, nodes, draws, found);
      return Encoded(found);
    }
    case Op::kLookUp: {
      thread_local NodeData data;
      NodeQuery query;
      Decode(request, query, nodes);
      graph.LookUp(query, nodes, data);
      return Encoded(data);
    }
    case Op::kFindEdges: {
      std::vector<uint32_t> features;
      Buffer<Edge> edges;
      EdgeData data;
      Decode(request, features, edges);
      graph.FindEdges(features, edges, data);
      return Encoded(data);
    }
    case Op::kMeasure: {
      Population population;
      Decode(request, population);
      return Encoded(graph.Measure(population));
    }
    case Op::kPick: {
      Population population;
      Buffer<Spot> spots;
      Buffer<Edge> picked;
      Decode(request, population, spots);
      graph.Pick(population, spots, picked);
      return Encoded(picked);
    }
    case Op::kHeldOut: {
      Part part = Part::kNone;
      Decode(request, part);
      return Encoded(graph.HeldOut(part));
    }
    case Op::kForTraining:
      if (&graph.ForTraining() != &graph) return Answer(graph.ForTraining(), std::move(request));
      break;
  }
  throw BadMessage("no such operation on a graph");
}

}  // namespace rowmill::graph_wire
