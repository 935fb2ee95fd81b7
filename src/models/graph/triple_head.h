// The scores and the losses of knowledge-graph models.
#pragma once

#include <memory>

#include "models/graph/graph_model.h"
#include "nn/head.h"

namespace rowmill::models {

// TransE and DistMult. An entity and a relation make a query, which scores the entity at the other
// end: by the dot product for DistMult, and by minus the distance for TransE.
void MakeQuery(bool translates, bool for_tail, const float* entity, const float* relation,
               size_t width, float* query);

// For both ends of each of a lane's triples, the cross-entropy of the true entity among the lane's
// false ones. A triple's loss is the mean of the two.
std::shared_ptr<const nn::Head> MakeTripleHead(const GraphModel& model);

}  // namespace rowmill::models
