// The scores and the losses of knowledge-graph models.
#pragma once

#include "models/graph/convolutions.h"

namespace rowmill {

// TransE and DistMult. An entity and a relation make a query, which scores the entity at the other
// end: by the dot product for DistMult, and by minus the distance for TransE.
void MakeQuery(bool translates, bool for_tail, const float* entity, const float* relation,
               size_t width, float* query);

// For both ends of each of a lane's triples, the cross-entropy of the true entity among the lane's
// false ones. Returns the sum of the triples' means, and adds its gradient times `scale`.
double TripleLoss(const GraphModel& model, const LaneContext& context, float scale);

}  // namespace rowmill
