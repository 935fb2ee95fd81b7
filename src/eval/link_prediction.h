// Finds the best new links of nodes, and scores given ones, by a graph model's own score.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "eval/graph_prediction.h"
#include "eval/link_scorer.h"
#include "eval/retrieval/exact_search.h"
#include "graph/load/edge_names.h"

namespace rowmill::eval {

// Holds the vectors of all the graph's nodes. Throws an InputError for a model of labels.
class LinkFinder {
 public:
  struct Link {
    float score = 0;
    std::string target;
    std::string relation;  // For triples.
  };

  explicit LinkFinder(GraphScorer& scorer);

  // For each node, its `top` links that the graph lacks, best first. They lead to the types of
  // nodes that it is linked to already, or if it has no links, to any.
  std::vector<std::vector<Link>> Find(std::span<const table::Key> nodes, size_t top);

 private:
  struct Found {
    float score = 0;
    table::Key target = 0;
    int64_t relation = 0;
  };
  // The nodes of one type.
  struct Candidates {
    Buffer<table::Key> keys;
    std::unordered_map<table::Key, uint32_t> places;
    ExactSearch search;
  };

  // Adds to what each query has `found`.
  void Search(const Candidates& type, std::span<const LinkQuery> queries, ConstMatrix vectors,
              const graph::Neighbours& linked, size_t top,
              std::span<std::vector<Found>> found) const;

  GraphScorer& scorer_;
  LinkScorer links_;
  std::vector<Candidates> types_;
};

// Returns what stands for a link in the output.
using LinkFormat = FunctionRef<std::string(const graph::NamedEdge& link, float score)>;

// All workers call these, and each then gets all the output in `write`.

// Those of LinkFinder, for each node in turn. Returns the number of nodes.
uint64_t PredictLinks(GraphScorer& scorer, const ChosenIds& ids, size_t top, LinkFormat format,
                      FunctionRef<void(std::string_view)> write);

void ScorePairs(GraphScorer& scorer, std::span<const graph::NamedEdge> pairs, LinkFormat format,
                FunctionRef<void(std::string_view)> write);

}  // namespace rowmill::eval
