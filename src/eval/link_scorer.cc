#include "eval/link_scorer.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"
#include "models/graph/triple_head.h"
#include "nn/dense_math.h"

namespace rowmill::eval {

LinkScorer::LinkScorer(GraphScorer& scorer)
    : scorer_(scorer),
      model_(scorer.model()),
      has_triples_(model_.options.scores_triples()),
      translates_(model_.options.model == "transe"),
      width_(model_.EmbeddingWidth()),
      relations_(models::RelationIds(scorer.graph().schema())) {}

ConstMatrix LinkScorer::QueryVectors(std::span<const LinkQuery> queries) {
  Buffer<table::Key> nodes;
  Buffer<table::Key> relations;
  for (const LinkQuery& query : queries) {
    nodes.push_back(query.node);
    if (!has_triples_) continue;
    const auto forwards = static_cast<graph::Relation>(2 * std::max<int64_t>(query.relation, 0));
    relations.push_back(relations_[forwards].key);
  }
  const Matrix out = nn::Sized(queries_, queries.size(), width_ + 1);
  scorer_.Embed(nodes, out.Cols(0, width_));
  const ConstMatrix rows =
      has_triples_ ? scorer_.Rows(model_.relations_table, relations) : ConstMatrix();
  for (size_t i = 0; i < queries.size(); ++i) {
    if (has_triples_)
      models::MakeQuery(translates_, queries[i].for_tail, out[i], rows[i], width_, out[i]);
    out[i][width_] = 1;
  }
  return out;
}

ConstMatrix LinkScorer::CandidateVectors(std::span<const table::Key> nodes) {
  using enum models::GraphModel::Family;
  const Matrix out = nn::Sized(candidates_, nodes.size(), width_ + 1);
  if (model_.family != kWalks) scorer_.Embed(nodes, out.Cols(0, width_));
  if (model_.contexts_table != nn::kNoTable) {
    const ConstMatrix contexts = scorer_.Rows(model_.contexts_table, nodes);
    kernels::Copy(contexts, out.Cols(width_ - contexts.cols, contexts.cols));
  }
  graph::NodeData data;
  scorer_.graph().LookUp({.degrees = true, .direction = graph::Direction::kBoth}, nodes, data);
  degrees_ = std::move(data.degrees);
  // The nearest point has the largest q.e - |e|^2 / 2. A pair's dot product was trained to be its
  // log-odds against a false partner, so the chance of being drawn as one is added back, once for
  // each of LINE's halves.
  const double noise_power = model_.family == kLine ? 1.5 : 0.75;
  for (size_t i = 0; i < nodes.size(); ++i) {
    out[i][width_] = !has_triples_ ? static_cast<float>(noise_power * Log(degrees_[i] + 1e-6))
                     : translates_ ? -nn::Dot(out[i], out[i], width_) / 2
                                   : 0;
  }
  return out;
}

float LinkScorer::ScoreOf(const float* query, float product) const {
  if (!translates_) return product;
  return -std::sqrt(std::max(nn::Dot(query, query, width_) - 2 * product, 0.0F));
}

}  // namespace rowmill::eval
