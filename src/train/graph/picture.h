// Projects embeddings for the report.
#pragma once

#include <vector>

#include "eval/graph_scorer.h"
#include "train/report/chart.h"

namespace rowmill::train {

// Up to a thousand nodes' embeddings in two dimensions, grouped by label, or else by type.
std::vector<Series> PictureOfEmbeddings(eval::GraphScorer& scorer);

}  // namespace rowmill::train
