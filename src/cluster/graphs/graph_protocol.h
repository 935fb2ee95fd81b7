// The messages between a worker and a graph server.
#pragma once

#include <cstdint>

#include "base/wire/wire.h"
#include "graph/graph.h"

// Graph's methods as messages. Each request is a pure function of the graph, so it may be carried
// out any number of times, by any process that has loaded the same buckets.
namespace rowmill::cluster::graph_wire {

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
Message Answer(const graph::Graph& graph, Reader request);

}  // namespace rowmill::cluster::graph_wire
