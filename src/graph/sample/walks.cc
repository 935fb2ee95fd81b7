#include "graph/sample/walks.h"

#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace rowmill::graph {
namespace {

class Walker {
 public:
  Walker(const Graph& graph, const WalkQuery& query, std::span<const uint64_t> draws, Walks& walks)
      : graph_(graph), query_(query), draws_(draws), walks_(walks) {}

  // Takes step number `step`, counted from 1, on every walk that has come that far.
  void Step(uint32_t step) {
    step_ = step;
    waiting_.clear();
    for (uint32_t walk = 0; walk < walks_.lengths.size(); ++walk) {
      if (walks_.lengths[walk] == step) waiting_.push_back(walk);
    }
    if (step == 1 || (query_.p == 1 && query_.q == 1)) {
      Propose(0, 1);
      for (size_t i = 0; i < waiting_.size(); ++i) {
        if (found_.offsets[i] != found_.offsets[i + 1])
          Go(waiting_[i], found_.nodes[found_.offsets[i]]);
      }
      return;
    }
    // Rejection sampling is exact, and unlike weighing every neighbour it moves no hub's list.
    // Unlucky walks get ever more proposals at once, which bounds the number of calls.
    for (uint32_t round = 0; !waiting_.empty(); ++round) {
      Propose(round, 4U << std::min(round, 10U));
      AcceptSome(round);
    }
  }

 private:
  Random RandomOf(uint32_t walk, uint32_t round) const {
    return Random(draws_[walk], Purpose::kWalk, uint64_t{step_} << 32 | round);
  }

  void Go(uint32_t walk, table::Key node) {
    walks_.nodes[walk * walks_.stride + walks_.lengths[walk]++] = node;
  }

  void Propose(uint32_t round, uint32_t count) {
    here_.resize(waiting_.size());
    step_draws_.resize(waiting_.size());
    for (size_t i = 0; i < waiting_.size(); ++i) {
      here_[i] = walks_[waiting_[i]].back();
      step_draws_[i] = RandomOf(waiting_[i], round).At(UINT32_MAX);
    }
    NeighbourQuery query{.choice = NeighbourQuery::kWithReplacement,
                         .count = count,
                         .direction = query_.direction,
                         .by_weight = query_.by_weight};
    if (!query_.metapath.empty())
      query.types = query_.metapath[(step_ - 1) % query_.metapath.size()];
    graph_.FindNeighbours(query, here_, step_draws_, found_);
  }

  // Each walk takes its first proposal that passes. The graph is asked only about those whose fate
  // depends on whether they are linked to the previous node.
  void AcceptSome(uint32_t round) {
    const double far = 1 / query_.q;
    const double top = std::max({1 / query_.p, 1.0, far});
    const bool backwards = graph_.schema().directed && query_.direction != Direction::kOut;
    const bool forwards = !backwards || query_.direction == Direction::kBoth;
    doubts_.clear();
    links_.clear();
    std::vector<std::pair<uint32_t, table::Key>> sure;
    for (size_t i = 0; i < waiting_.size(); ++i) {
      const uint32_t walk = waiting_[i];
      const table::Key previous = walks_[walk][step_ - 2];
      Random random = RandomOf(walk, round);
      for (size_t at = found_.offsets[i]; at < found_.offsets[i + 1]; ++at) {
        const table::Key next = found_.nodes[at];
        const double bar = random.Uniform() * top;
        if (bar < (next == previous ? 1 / query_.p : std::min(1.0, far))) {
          sure.emplace_back(walk, next);
          break;
        }
        if (next == previous || bar >= std::max(1.0, far)) continue;
        doubts_.emplace_back(walk, next);
        if (forwards) links_.push_back({previous, next});
        if (backwards) links_.push_back({next, previous});
      }
    }
    if (!links_.empty()) graph_.FindEdges({}, links_, linked_);
    const size_t each = forwards && backwards ? 2 : 1;
    for (size_t i = 0; i < doubts_.size(); ++i) {
      const bool linked =
          linked_.types[i * each] != kNoType || linked_.types[i * each + each - 1] != kNoType;
      if (linked == (far < 1) && walks_.lengths[doubts_[i].first] == step_)
        Go(doubts_[i].first, doubts_[i].second);
    }
    for (const auto& [walk, next] : sure) {
      if (walks_.lengths[walk] == step_) Go(walk, next);
    }
    size_t left = 0;
    for (size_t i = 0; i < waiting_.size(); ++i) {
      const bool dead_end = found_.offsets[i] == found_.offsets[i + 1];
      if (!dead_end && walks_.lengths[waiting_[i]] == step_) waiting_[left++] = waiting_[i];
    }
    waiting_.resize(left);
  }

  const Graph& graph_;
  const WalkQuery& query_;
  std::span<const uint64_t> draws_;
  Walks& walks_;
  uint32_t step_ = 0;
  std::vector<uint32_t> waiting_;
  Buffer<table::Key> here_;
  Buffer<uint64_t> step_draws_;
  Neighbours found_;
  std::vector<std::pair<uint32_t, table::Key>> doubts_;
  std::vector<Edge> links_;
  EdgeData linked_;
};

}  // namespace

void Walk(const Graph& graph, const WalkQuery& query, std::span<const table::Key> starts,
          std::span<const uint64_t> draws, Walks& out) {
  ROWMILL_CHECK(draws.size() == starts.size());
  for (const double bias : {query.p, query.q}) {
    if (!(bias >= 1 / WalkQuery::kMaxBias && bias <= WalkQuery::kMaxBias))
      throw InputError("p and q must be from {} to {}, but one is {}", 1 / WalkQuery::kMaxBias,
                       WalkQuery::kMaxBias, bias);
  }
  if (query.length == 0 || starts.size() * query.length > Graph::kMaxResult)
    throw InputError(
        "a walk needs a length of 1 or more, and one request may give at most {} nodes",
        FormatCount(Graph::kMaxResult));
  out.stride = query.length;
  out.nodes.assign(starts.size() * out.stride, 0);
  out.lengths.assign(starts.size(), 1);
  for (size_t walk = 0; walk < starts.size(); ++walk) out.nodes[walk * out.stride] = starts[walk];
  Walker walker(graph, query, draws, out);
  for (uint32_t step = 1; step < query.length; ++step) walker.Step(step);
}

Buffer<Edge> SkipGramPairs(const Walks& walks, size_t window) {
  Buffer<Edge> pairs;
  for (size_t i = 0; i < walks.lengths.size(); ++i) {
    const std::span<const table::Key> walk = walks[i];
    for (size_t centre = 0; centre < walk.size(); ++centre)
      ForEachContext(walk.size(), centre, window, [&](size_t place) {
        pairs.push_back({walk[centre], walk[place]});
      });
  }
  return pairs;
}

}  // namespace rowmill::graph
