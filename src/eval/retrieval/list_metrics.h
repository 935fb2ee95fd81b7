// Scores a recommender's lists by what their users went on to have.
#pragma once

#include "base/collective.h"
#include "eval/metrics.h"
#include "eval/retrieval/recommender.h"

namespace rowmill::eval {

// The figures are recall, NDCG, hit rate and coverage at `top`, and the same for the popular items
// under "popularity/". The loss is 1 less the NDCG of far longer lists, which is steadier. All
// workers call it.
Metrics ScoreLists(const Recommender& recommender, const data::LaterItems& later, size_t top,
                   Collective& workers, ThreadPool& pool);

}  // namespace rowmill::eval
