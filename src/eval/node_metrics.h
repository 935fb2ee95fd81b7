// Scoring by the labels of nodes.
#pragma once

#include <span>
#include <vector>

#include "eval/graph_scorer.h"
#include "eval/metrics.h"

namespace rowmill::eval {

// The classes that a classifier's logits stand for: the highest, or with several labels for a node,
// those more likely than not.
std::vector<table::Key> PredictedClasses(bool multi_label, std::span<const float> logits);
// The classes' probabilities, or else the one amount.
std::vector<float> NodePredictions(const models::GraphModel& model, std::span<const float> logits);

// Accuracy, micro-F1 and AUC, or the errors of amounts, on at most `limit` of these nodes. All
// workers call it.
Metrics ScoreNodes(GraphScorer& scorer, const graph::Population& population, uint64_t limit);

// Accuracy and micro-F1 for the test nodes of a model that only gives embeddings: a logistic
// regression is fitted to the training nodes' embeddings. As is usual there, a node with k labels
// is given its k likeliest. One worker calls it.
Metrics ScoreEmbeddings(GraphScorer& scorer);

// At most `limit` of a population's nodes, the same ones each time.
Buffer<table::Key> SomeNodes(const graph::Graph& graph, const graph::Population& population,
                             uint64_t limit);

}  // namespace rowmill::eval
