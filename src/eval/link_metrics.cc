#include "eval/link_metrics.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/bytes.h"
#include "base/log.h"
#include "base/sorting.h"
#include "base/text.h"
#include "eval/link_scorer.h"
#include "nn/dense_math.h"

namespace rowmill::eval {
namespace {

constexpr size_t kQueryBlock = 96;
constexpr size_t kCandidateBlock = 2048;
constexpr double kTop = 10;

// Asks which nodes of some type are linked to one node.
struct Question {
  int32_t answer_type = graph::kAnyType;
  int64_t relation = graph::kAnyType;  // For triples.
  bool for_tail = true;
  table::Key node = 0;

  auto operator<=>(const Question&) const = default;  // NOLINT(modernize-use-nullptr)
};

// An edge, seen from one of its ends.
struct AskedEdge {
  Question question;
  table::Key answer = 0;
  bool is_answerable = true;  // Not if the graph lacks the question's node or relation.
  bool has_answer = true;     // Not if it lacks the answer.
};

struct Query {
  Question question;
  bool is_answerable = true;
  std::vector<table::Key> answers;
  size_t first_answer = 0;  // Among all queries'.
};

class Ranker {
 public:
  explicit Ranker(GraphScorer& scorer)
      : scorer_(scorer), links_(scorer), graph_(scorer.graph()), triples_(links_.has_triples()) {}

  Metrics Run(const graph::HeldOutEdges& held_out, const std::vector<graph::Edge>& also_true,
              uint64_t most_queries) {
    MakeQueries(held_out.edges, most_queries);
    for (const AskedEdge& edge : Ask(held_out.repeats))
      repeats_.emplace(edge.question.node, edge.answer);
    Exclude(also_true);
    MakeQueryVectors();
    ScoreAnswers();
    Count();
    return Summarise();
  }

 private:
  // Triples and undirected edges are asked from both ends, but a user's item only from the user.
  std::vector<AskedEdge> Ask(const std::vector<graph::Edge>& edges) const {
    Buffer<table::Key> ends;
    for (const graph::Edge& edge : edges) ends.insert(ends.end(), {edge.source, edge.target});
    graph::NodeData data;
    graph_.LookUp({.types = true}, ends, data);
    const bool typed = graph_.schema().node_types.size() > 1;
    std::vector<AskedEdge> asked;
    for (size_t i = 0; i < edges.size(); ++i) {
      const graph::Edge& edge = edges[i];
      const int32_t source = data.types[2 * i];
      const int32_t target = data.types[2 * i + 1];
      const int64_t relation = triples_ ? edge.type : graph::kAnyType;
      const bool known = !triples_ || edge.type != graph::kNoType;
      const auto ask = [&](table::Key node, int32_t node_type, table::Key answer,
                           int32_t answer_type, bool for_tail) {
        asked.push_back({.question = {.answer_type = typed ? answer_type : graph::kAnyType,
                                      .relation = relation,
                                      .for_tail = for_tail,
                                      .node = node},
                         .answer = answer,
                         .is_answerable = known && node_type != graph::kNoType,
                         .has_answer = answer_type != graph::kNoType});
      };
      ask(edge.source, source, edge.target, target, /*for_tail=*/true);
      if ((triples_ || !graph_.schema().directed) &&
          (!typed || (source == target && source != graph::kNoType)))
        ask(edge.target, target, edge.source, source, /*for_tail=*/!triples_);
    }
    return asked;
  }

  void MakeQueries(const std::vector<graph::Edge>& edges, uint64_t most) {
    std::map<Question, Query> all;
    for (const AskedEdge& edge : Ask(edges)) {
      Query& query = all.try_emplace(edge.question, Query{edge.question}).first->second;
      query.is_answerable = edge.is_answerable;
      query.answers.push_back(edge.answer);
      if (!edge.has_answer) unknown_answers_.push_back(edge.answer);
    }
    std::ranges::sort(unknown_answers_);
    if (all.size() > most)
      log::InfoOnce(fmt::format("ranking for {} of the {} queries, evenly chosen",
                                FormatCount(most), FormatCount(all.size())));
    uint64_t seen = 0;
    for (auto& [question, query] : all) {
      if (queries_.size() * all.size() > __uint128_t{seen++} * most) continue;
      SortDistinct(query.answers);
      query.first_answer = answers_.size();
      answers_.insert(answers_.end(), query.answers.begin(), query.answers.end());
      queries_.push_back(std::move(query));
    }
  }

  void Exclude(const std::vector<graph::Edge>& also_true) {
    for (const AskedEdge& edge : Ask(also_true)) {
      const auto found = std::ranges::lower_bound(queries_, edge.question, {}, &Query::question);
      if (found != queries_.end() && found->question == edge.question)
        excluded_[edge.answer].push_back(static_cast<uint32_t>(found - queries_.begin()));
    }
    // Queries with one relation and direction lie together.
    graph::Neighbours linked;
    for (size_t first = 0, end = 0; first < queries_.size(); first = end) {
      const Question& lead = queries_[first].question;
      Buffer<table::Key> nodes;
      for (; end < queries_.size() && nodes.size() < kCandidateBlock &&
             queries_[end].question.relation == lead.relation &&
             queries_[end].question.for_tail == lead.for_tail;
           ++end) {
        nodes.push_back(queries_[end].question.node);
      }
      graph::NeighbourQuery query{.direction = lead.for_tail ? graph::Direction::kOut
                                                             : graph::Direction::kIn};
      if (lead.relation != graph::kAnyType) query.types = {static_cast<uint32_t>(lead.relation)};
      graph_.FindNeighbours(query, nodes, {}, linked);
      for (size_t i = 0; i < nodes.size(); ++i) {
        const auto number = static_cast<uint32_t>(first + i);
        for (size_t at = linked.offsets[i]; at < linked.offsets[i + 1]; ++at)
          excluded_[linked.nodes[at]].push_back(number);
        for (const table::Key answer : queries_[number].answers)
          excluded_[answer].push_back(number);
        if (!triples_) excluded_[nodes[i]].push_back(number);
      }
    }
  }

  void MakeQueryVectors() {
    std::vector<LinkQuery> asked;
    asked.reserve(queries_.size());
    for (const Query& query : queries_) {
      const Question& question = query.question;
      asked.push_back(
          {.node = question.node, .relation = question.relation, .for_tail = question.for_tail});
    }
    vectors_ = links_.QueryVectors(asked);
  }

  // The answers are scored by the same kernel as the candidates, so that equal vectors tie.
  void ScoreAnswers() {
    const ConstMatrix vectors = links_.CandidateVectors(answers_);
    rankings_[0].scores.assign(answers_.size(), 0);
    rankings_[1].scores.assign(links_.degrees().begin(), links_.degrees().end());
    for (size_t i = 0; i < queries_.size(); ++i) {
      const size_t count = queries_[i].answers.size();
      nn::AddProductWithTransposed(vectors_.Rows(i, 1),
                                   vectors.Rows(queries_[i].first_answer, count),
                                   {&rankings_[0].scores[queries_[i].first_answer], 1, count});
    }
    for (Ranking& ranking : rankings_) ranking.halves.assign(answers_.size(), 0);
  }

  void CountIn(size_t first_query, size_t end_query, std::span<const table::Key> candidates) {
    const ConstMatrix vectors = links_.CandidateVectors(candidates);
    kernels::PackedMatrix packed;
    packed.Resize(vectors.cols, vectors.rows);
    packed.PackTransposed(vectors);
    std::vector<std::pair<uint32_t, uint32_t>> left_out;
    for (uint32_t i = 0; i < candidates.size(); ++i) {
      const auto found = excluded_.find(candidates[i]);
      if (found == excluded_.end()) continue;
      for (const uint32_t query : found->second) left_out.emplace_back(query, i);
    }
    std::ranges::sort(left_out);
    for (size_t first = first_query; first < end_query; first += kQueryBlock) {
      const Matrix scores =
          nn::Zeroed(score_buffer_, std::min(kQueryBlock, end_query - first), candidates.size());
      kernels::AddProduct(vectors_.Rows(first, scores.rows), packed, scores);
      for (size_t i = 0; i < scores.rows; ++i) {
        const Query& query = queries_[first + i];
        for (size_t r = 0; r < (triples_ ? 1 : 2); ++r) {
          if (r == 1) std::ranges::copy(links_.degrees(), scores[i]);
          const auto number = static_cast<uint32_t>(first + i);
          for (auto at = std::ranges::lower_bound(left_out, std::pair(number, 0U));
               at != left_out.end() && at->first == number; ++at)
            scores[i][at->second] = -HUGE_VALF;
          for (size_t answer = query.first_answer;
               answer < query.first_answer + query.answers.size(); ++answer)
            rankings_[r].Count(answer, {scores[i], scores.cols});
        }
      }
    }
  }

  // The workers share out the candidates.
  void Count() {
    store::Worker& worker = scorer_.worker();
    for (size_t first = 0, end = 0; first < queries_.size(); first = end) {
      const int32_t type = queries_[first].question.answer_type;
      while (end < queries_.size() && queries_[end].question.answer_type == type) ++end;
      const graph::GlobalSampler global_sampler(graph_, {graph::Population::kNodes, type});
      for (uint64_t rank = kCandidateBlock * worker.rank(); rank < global_sampler.size();
           rank += kCandidateBlock * worker.size())
        CountIn(first, end,
                global_sampler.Nodes(
                    rank, std::min<uint64_t>(kCandidateBlock, global_sampler.size() - rank)));
    }
    for (Ranking& ranking : rankings_) {
      std::string own;
      AppendArray(ranking.halves, own);
      std::ranges::fill(ranking.halves, 0);
      for (const std::string& part : worker.AllGather(own)) {
        ByteReader in(part);
        std::vector<uint64_t> halves;
        in.Array(halves);
        std::ranges::transform(halves, ranking.halves, ranking.halves.begin(), std::plus());
      }
    }
  }

  Metrics Summarise() const {
    double reciprocals = 0;
    double hits = 0;
    // A node's recall is over all its answers, of whatever type.
    std::map<table::Key, std::array<double, 3>> recalls;
    size_t unknown = 0;
    std::vector<float> losses(answers_.size(), 1);
    for (const Query& query : queries_) {
      std::array<double, 3>& recall = recalls[query.question.node];
      recall[2] += static_cast<double>(query.answers.size());
      for (size_t r = 0; r < (triples_ ? 1 : 2); ++r) {
        std::vector<std::tuple<double, float, table::Key>> ranks;
        for (size_t i = query.first_answer; i < query.first_answer + query.answers.size(); ++i) {
          if (!query.is_answerable || std::ranges::binary_search(unknown_answers_, answers_[i]))
            continue;
          const double rank = 1 + static_cast<double>(rankings_[r].halves[i]) / 2;
          ranks.emplace_back(rank, -rankings_[r].scores[i], answers_[i]);
          if (r == 0) losses[i] = static_cast<float>(1 - 1 / rank);
        }
        std::ranges::sort(ranks);
        // In a list of recommendations, the better answers take up places too. What the node was
        // linked to before is not on the list.
        double better = 0;
        for (const auto& [rank, score, answer] : ranks) {
          if (repeats_.contains({query.question.node, answer})) continue;
          recall[r] += rank + better <= kTop ? 1 : 0;
          ++better;
        }
        if (r == 1) continue;
        unknown += query.answers.size() - ranks.size();
        for (const auto& [rank, score, answer] : ranks) {
          reciprocals += 1 / rank;
          hits += rank <= kTop ? 1 : 0;
        }
      }
    }
    if (unknown != 0 && scorer_.worker().is_chief())
      log::InfoOnce(fmt::format(
          "{} of {} links have a node or a relation that the graph lacks, and count as missed",
          FormatCount(unknown), FormatCount(answers_.size())));
    const auto links = static_cast<double>(answers_.size());
    Metrics metrics{
        .examples = answers_.size(), .loss = 1 - reciprocals / links, .losses = std::move(losses)};
    metrics.own_figures = {{.key = "mrr", .name = "MRR", .value = reciprocals / links},
                           {.key = "hits_at_10", .name = "Hits@10", .value = hits / links}};
    if (triples_) return metrics;
    if (!repeats_.empty() && scorer_.worker().is_chief())
      log::InfoOnce(fmt::format(
          "{} held-out links repeat earlier ones, which are never recommended, so recall counts "
          "them as missed",
          FormatCount(repeats_.size())));
    std::array<double, 2> means{};
    for (const auto& [node, recall] : recalls) {
      for (size_t r = 0; r < 2; ++r)
        means[r] += recall[r] / recall[2] / static_cast<double>(recalls.size());
    }
    metrics.own_figures.push_back({.key = "recall_at_10", .name = "recall@10", .value = means[0]});
    metrics.own_figures.push_back(
        {.key = "popularity_recall_at_10", .name = "by popularity", .value = means[1]});
    return metrics;
  }

  struct Ranking {
    // For each answer: its score, and twice the number of candidates above it. A tie is half.
    std::vector<float> scores;
    std::vector<uint64_t> halves;

    void Count(size_t answer, std::span<const float> candidates) {
      const float own = scores[answer];
      uint32_t count = 0;
      for (const float score : candidates)
        count += static_cast<uint32_t>(!(score <= own)) + static_cast<uint32_t>(!(score < own));
      halves[answer] += count;
    }
  };

  GraphScorer& scorer_;
  LinkScorer links_;
  const graph::Graph& graph_;
  bool triples_;
  std::vector<Query> queries_;  // Sorted by question.
  Buffer<table::Key> answers_;
  std::vector<table::Key> unknown_answers_;
  std::set<std::pair<table::Key, table::Key>> repeats_;  // A question's node, and an answer.
  // The queries for which each node is no candidate.
  std::unordered_map<table::Key, std::vector<uint32_t>> excluded_;
  ConstMatrix vectors_;
  MatrixBuffer score_buffer_;
  std::array<Ranking, 2> rankings_;  // By the model, and by degree as a baseline.
};

}  // namespace

Metrics ScoreLinks(GraphScorer& scorer, const graph::HeldOutEdges& held_out,
                   const std::vector<graph::Edge>& also_true, uint64_t most_queries) {
  return Ranker(scorer).Run(held_out, also_true, most_queries);
}

}  // namespace rowmill::eval
