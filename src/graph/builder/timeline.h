// Splits a graph whose edges have times into its past and its latest part.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace rowmill::graph {

// It is told of the whole input, whichever buckets are kept, so all servers make the same split.
class Timeline {
 public:
  // A node's time is that of its first edge, unless SetTime gives it later. Only a classifier needs
  // those.
  explicit Timeline(bool may_classify) : may_classify_(may_classify) {}

  void AddEdge(table::Key source, table::Key target, std::string_view type, double time);
  void SetTime(table::Key node, double time);
  void AddLabel(table::Key node);
  void SetPart(table::Key node, Part part);

  // What training must not see while it is being judged.
  struct Future {
    double begin = 0;
    // A classifier is judged by these nodes. They are the val and test nodes if `is_given`, and
    // else the newest tenth of those with labels.
    std::unordered_set<table::Key> nodes;
    bool is_given = false;
  };
  // Nothing if there is nothing to judge by. Without `may_choose`, only the user's split counts.
  // Throws an InputError that names `file` if the input cannot be split by time.
  std::optional<Future> FindFuture(bool may_choose, const std::string& file) const;

  // A sample of the edges from `begin` on, sorted.
  std::vector<Edge> EdgesFrom(double begin, const GraphSchema& schema) const;

 private:
  struct TimedEdge {
    table::Key source = 0;
    table::Key target = 0;
    table::Key type = 0;  // The key of its name.
    double time = 0;
  };
  struct Node {
    std::optional<double> time;
    bool has_label = false;
    Part part = Part::kNone;
  };

  std::optional<Future> FutureOfSplit(const std::string& file) const;

  const bool may_classify_;
  bool has_labels_ = false;
  bool has_split_ = false;
  std::unordered_map<table::Key, Node> nodes_;
  // An even sample of the edges.
  std::vector<TimedEdge> sample_;
  uint64_t edges_ = 0;
};

}  // namespace rowmill::graph
