// Keeps the columns of an edge list that have no other meaning, as features of its edges.
#pragma once

#include <vector>

#include "data/source/table_reader.h"
#include "graph/load/edge_columns.h"

namespace rowmill::graph {

class EdgeFeatures {
 public:
  // It takes no column unless the builder keeps edge columns.
  EdgeFeatures(const data::TableReader& table, const EdgeColumns& columns, const GraphInput& input,
               GraphBuilder& graph);

  size_t size() const { return sources_.size(); }
  // For the edge that the builder was given last.
  void Store(data::TableReader::Cells cells) const;

 private:
  struct Source {
    size_t column = 0;
    uint32_t feature = 0;
    bool is_dense = false;
  };

  const data::TableReader& table_;
  GraphBuilder& graph_;
  std::vector<Source> sources_;
};

}  // namespace rowmill::graph
