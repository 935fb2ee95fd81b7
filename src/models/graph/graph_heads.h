// The heads of graph models that learn from labels or from pairs of nodes.

#pragma once

#include <cstddef>
#include <memory>

#include "models/graph/graph_model.h"
#include "nn/head.h"

namespace rowmill::models {

// Compares a network's outputs for its seeds with their labels, which are classes or amounts.
std::shared_ptr<const nn::Head> MakeNodeLabelHead(nn::Slice outputs, const GraphModel& model);

// These tell a lane's true pairs from its false ones, by kernels::Contrast. In the first, both
// sides are a network's outputs. In the second, an anchor is `width` columns of its row in
// `anchors`, from `first` on, and a partner is the first columns of its row in `partners`.
std::shared_ptr<const nn::Head> MakeNodePairHead(nn::Slice outputs);
std::shared_ptr<const nn::Head> MakeRowPairHead(size_t anchors, size_t first, size_t width,
                                                size_t partners);

}  // namespace rowmill::models
