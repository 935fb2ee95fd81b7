// The messages between a worker and a graph server.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cluster/rpc/message.h"
#include "cluster/rpc/wire.h"
#include "graph/graph.h"

namespace rowmill::wire {

void Fields(Is<NeighbourQuery> auto& m, auto& f) {
  f(m.choice, m.count, m.direction, m.by_weight, m.types);
}
void Fields(Is<NodeQuery> auto& m, auto& f) {
  f(m.types, m.names, m.labels, m.degrees, m.direction, m.features);
}
void Fields(Is<Population> auto& m, auto& f) { f(m.measure, m.type, m.parts); }
void Fields(Is<Neighbours> auto& m, auto& f) {
  f(m.offsets, m.nodes, m.weights, m.relations, m.degrees);
}
void Fields(Is<FeatureValues> auto& m, auto& f) { f(m.offsets, m.ids, m.values, m.bytes); }
void Fields(Is<NodeData> auto& m, auto& f) { f(m.types, m.degrees, m.names, m.labels, m.features); }
void Fields(Is<EdgeData> auto& m, auto& f) { f(m.types, m.features); }
void Fields(Is<HeldOutEdges> auto& m, auto& f) { f(m.edges, m.repeats); }

}  // namespace rowmill::wire

// Graph's methods as messages. Each request is a pure function of the graph, so it may be carried
// out any number of times, by any process that has loaded the same buckets.
namespace rowmill::graph_wire {

enum class Op : uint8_t {
  kDescribe,
  kNeighbours,
  kLookUp,
  kFindEdges,
  kMeasure,
  kPick,
  kHeldOut,
  kForTraining,  // The request that follows is for Graph::ForTraining.
};

// Carries out the request that RemoteGraph made. Throws a BadMessage or an InputError.
Message Answer(const Graph& graph, Reader request);

Message Encoded(const auto&... values) {
  Writer out;
  wire::Encoder{out}(values...);
  return out.Finish();
}

// Of all that is left of `in`.
void Decode(Reader& in, auto&... values) {
  wire::Decoder{in}(values...);
  in.ExpectEnd();
}

}  // namespace rowmill::graph_wire
