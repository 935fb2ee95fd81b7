// A graph model's own score for a link, which is a dot product of two vectors.
#pragma once

#include <span>

#include "eval/graph_scorer.h"

namespace rowmill::eval {

// Asks which nodes are linked to one node.
struct LinkQuery {
  table::Key node = 0;
  int64_t relation = 0;  // For triples: an edge type of the graph.
  bool for_tail = true;
};

// The last entry of a query's vector is 1, and that of a candidate's is a bias.
class LinkScorer {
 public:
  explicit LinkScorer(GraphScorer& scorer);

  bool has_triples() const { return has_triples_; }
  // Each result holds until the next call of the same method.
  ConstMatrix QueryVectors(std::span<const LinkQuery> queries);
  ConstMatrix CandidateVectors(std::span<const table::Key> nodes);
  // Of those candidates.
  std::span<const float> degrees() const { return degrees_; }

  // The product ranks one query's candidates as the score does, but for TransE is not the score.
  float ScoreOf(const float* query, float product) const;

 private:
  GraphScorer& scorer_;
  const models::GraphModel& model_;
  const bool has_triples_;
  const bool translates_;
  const size_t width_;
  table::IdList relations_;
  MatrixBuffer queries_;
  MatrixBuffer candidates_;
  Buffer<float> degrees_;
};

}  // namespace rowmill::eval
