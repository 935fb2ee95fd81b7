// The loss of a recommender: a softmax over each example's true item and its lane's negatives.
#pragma once

#include <memory>

#include "nn/head.h"

namespace rowmill::models {

// It is for a TowerBatch. A logit is the cosine of a user and an item, over the temperature,
// plus the item's offset.
std::shared_ptr<const nn::Head> MakeSampledSoftmax(nn::Slice users, float temperature,
                                                   size_t most_negatives);

}  // namespace rowmill::models
