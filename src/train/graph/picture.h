#pragma once

#include <vector>

#include "train/chart.h"
#include "train/graph/graph_scorer.h"

namespace rowmill {

// Up to a thousand nodes' embeddings in two dimensions, grouped by label, or else by type.
std::vector<Series> PictureOfEmbeddings(GraphScorer& scorer);

}  // namespace rowmill
