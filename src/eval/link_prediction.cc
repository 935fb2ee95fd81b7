#include "eval/link_prediction.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "kernels/elementwise.h"
#include "nn/dense_math.h"

namespace rowmill::eval {
namespace {

void RequireLinkModel(const models::GraphModel& model) {
  if (!model.is_supervised()) return;
  throw InputError("a model of labels has no score for a link. Train a model with --unsupervised");
}

int64_t RelationOf(const graph::NamedEdge& pair, const graph::GraphSchema& schema) {
  return schema.edge_types.empty() ? 0 : schema.EdgeTypeNamed(pair.type);
}

// Most often their ids are written in another way than the graph's.
void CheckEndsOfPairs(GraphScorer& scorer, std::span<const graph::NamedEdge> pairs) {
  Buffer<table::Key> ends;
  for (const graph::NamedEdge& pair : pairs)
    ends.insert(ends.end(), {table::IdOf(pair.source).key, table::IdOf(pair.target).key});
  graph::NodeData data;
  scorer.graph().LookUp({.types = true}, ends, data);
  uint64_t unknown = 0;
  for (size_t i = 0; i < pairs.size(); ++i)
    unknown +=
        data.types[2 * i] == graph::kNoType || data.types[2 * i + 1] == graph::kNoType ? 1 : 0;
  if (unknown != 0 && unknown == pairs.size()) {
    throw InputError("--pairs: none has both its ends in the graph. The first is '{}' and '{}'",
                     Printable(pairs[0].source), Printable(pairs[0].target));
  }
  if (unknown != 0 && scorer.worker().is_chief())
    log::Warning("{} of the pairs have an end that is not in the graph", FormatCount(unknown));
}

}  // namespace

LinkFinder::LinkFinder(GraphScorer& scorer) : scorer_(scorer), links_(scorer) {
  RequireLinkModel(scorer.model());
  const size_t types = std::max<size_t>(scorer.graph().schema().node_types.size(), 1);
  for (size_t type = 0; type < types; ++type) {
    const graph::GlobalSampler all(
        scorer.graph(),
        {graph::Population::kNodes, types == 1 ? graph::kAnyType : static_cast<int32_t>(type)});
    if (all.size() == 0) continue;
    Buffer<table::Key> keys = all.Nodes(0, all.size());
    std::unordered_map<table::Key, uint32_t> places;
    for (uint32_t i = 0; i < keys.size(); ++i) places[keys[i]] = i;
    ExactSearch search(links_.CandidateVectors(keys), scorer.pool());
    types_.push_back({std::move(keys), std::move(places), std::move(search)});
  }
}

std::vector<std::vector<LinkFinder::Link>> LinkFinder::Find(std::span<const table::Key> nodes,
                                                            size_t top) {
  const std::vector<std::string>& names = scorer_.graph().schema().edge_types;
  const size_t relations = links_.has_triples() ? names.size() : 0;
  std::vector<std::vector<Found>> found(nodes.size());
  for (uint32_t relation = 0; relation < std::max<size_t>(relations, 1); ++relation) {
    graph::NeighbourQuery query;
    if (relations != 0) query.types = {relation};
    graph::Neighbours linked;
    scorer_.graph().FindNeighbours(query, nodes, {}, linked);
    std::vector<LinkQuery> queries;
    for (const table::Key node : nodes) queries.push_back({.node = node, .relation = relation});
    const ConstMatrix vectors = links_.QueryVectors(queries);
    for (const Candidates& type : types_) Search(type, queries, vectors, linked, top, found);
    for (std::vector<Found>& own : found) {
      std::ranges::stable_sort(own, std::greater(), &Found::score);
      own.resize(std::min(own.size(), top));
    }
  }

  Buffer<table::Key> targets;
  for (const std::vector<Found>& own : found) {
    for (const Found& link : own) targets.push_back(link.target);
  }
  graph::NodeData data;
  scorer_.graph().LookUp({.names = true}, targets, data);
  std::vector<std::vector<Link>> links(nodes.size());
  for (size_t i = 0, at = 0; i < nodes.size(); ++i) {
    for (const auto [score, target, relation] : found[i]) {
      links[i].push_back({.score = score,
                          .target = table::TextOf({target, data.names.BytesOf(at++)}),
                          .relation = relations != 0 ? names[static_cast<size_t>(relation)] : ""});
    }
  }
  return links;
}

void LinkFinder::Search(const Candidates& type, std::span<const LinkQuery> queries,
                        ConstMatrix vectors, const graph::Neighbours& linked, size_t top,
                        std::span<std::vector<Found>> found) const {
  std::vector<uint32_t> askers;
  std::vector<std::vector<uint32_t>> excluded;
  for (uint32_t i = 0; i < queries.size(); ++i) {
    std::vector<uint32_t> own;
    const auto exclude = [&](table::Key node) {
      if (const auto at = type.places.find(node); at != type.places.end())
        own.push_back(at->second);
    };
    for (size_t at = linked.offsets[i]; at < linked.offsets[i + 1]; ++at) exclude(linked.nodes[at]);
    if (own.empty() && linked.offsets[i] != linked.offsets[i + 1]) continue;
    if (!links_.has_triples()) exclude(queries[i].node);
    std::ranges::sort(own);
    askers.push_back(i);
    excluded.push_back(std::move(own));
  }
  MatrixBuffer buffer;
  const Matrix asked = nn::Sized(buffer, askers.size(), vectors.cols);
  kernels::Pool(vectors, {askers.data()}, asked);
  const std::vector<TopList> lists = type.search.Find(asked, excluded, top, scorer_.pool());
  for (size_t i = 0; i < askers.size(); ++i) {
    for (const auto [place, product] : lists[i]) {
      found[askers[i]].push_back({.score = links_.ScoreOf(asked[i], product),
                                  .target = type.keys[place],
                                  .relation = queries[askers[i]].relation});
    }
  }
}

uint64_t PredictLinks(GraphScorer& scorer, const ChosenIds& ids, size_t top, LinkFormat format,
                      FunctionRef<void(std::string_view)> write) {
  LinkFinder finder(scorer);
  const auto compute = [&](std::span<const table::Key> nodes, std::span<const std::string> names) {
    const std::vector<std::vector<LinkFinder::Link>> found = finder.Find(nodes, top);
    std::string text;
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const auto& [score, target, relation] : found[i])
        text += format({.source = names[i], .target = target, .type = relation}, score);
    }
    return text;
  };
  const size_t piece = std::clamp<size_t>(1'000'000 / top, 1, 1024);
  return ForChosenNodes(scorer, ids, piece, compute, write);
}

void ScorePairs(GraphScorer& scorer, std::span<const graph::NamedEdge> pairs, LinkFormat format,
                FunctionRef<void(std::string_view)> write) {
  constexpr size_t kPairsAtOnce = 4096;
  RequireLinkModel(scorer.model());
  CheckEndsOfPairs(scorer, pairs);
  LinkScorer links(scorer);
  const auto compute = [&](uint64_t first, size_t count) {
    ThrowIfInterrupted();
    std::vector<LinkQuery> queries;
    Buffer<table::Key> targets;
    for (const graph::NamedEdge& pair : pairs.subspan(first, count)) {
      queries.push_back(
          {.node = table::IdOf(pair.source).key,
           .relation = links.has_triples() ? RelationOf(pair, scorer.graph().schema()) : 0});
      targets.push_back(table::IdOf(pair.target).key);
    }
    const ConstMatrix asked = links.QueryVectors(queries);
    const ConstMatrix candidates = links.CandidateVectors(targets);
    std::string text;
    for (size_t i = 0; i < count; ++i) {
      // By the kernel that ranks, so that a link has one score.
      float product = 0;
      nn::AddProductWithTransposed(asked.Rows(i, 1), candidates.Rows(i, 1), {&product, 1, 1});
      graph::NamedEdge link = pairs[first + i];
      if (!links.has_triples()) link.type.clear();
      text += format(link, links.ScoreOf(asked[i], product));
    }
    return text;
  };
  ShareOut(scorer.worker(), pairs.size(), kPairsAtOnce, compute, write);
}

}  // namespace rowmill::eval
