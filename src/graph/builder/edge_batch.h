// Some edges on their way into a graph, as the ends that their nodes will store.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "data/schema/column_names.h"
#include "table/keys/key.h"

namespace rowmill::graph {

// GraphBuilder fills it and takes it. Threads may fill one each at once.
struct EdgeBatch {
  // An edge, as one of its ends stores it.
  struct End {
    table::Key other;
    float weight;
    uint32_t record;  // Counted from the batch's first.
    uint32_t node_type;
    uint16_t type;
    uint8_t side;  // 1 at the target, or kNoSide for the second end of an undirected self-loop.
  };
  static constexpr uint8_t kNoSide = 2;

  // Keeps the memory.
  void Clear();
  // A number for the edge type that holds within this batch.
  uint16_t NumberType(std::string_view name) {
    return !type_names.empty() && type_names[0] == name ? 0 : NumberAnyType(name);
  }
  std::string_view NameOfEnd(size_t end) const { return end < names.size() ? names[end] : ""; }

  // For each end that belongs to this process.
  Buffer<table::Key> keys;
  Buffer<End> ends;
  Buffer<double> times;                 // Empty unless the edges keep theirs.
  std::vector<std::string_view> names;  // Up to the last end that has one, in the first pass.

  // If there are any, the ends' types are places in this list, and not the graph's numbers.
  std::vector<std::string_view> type_names;
  data::TextMap<uint16_t> type_numbers;

  Buffer<uint64_t> hash_terms;  // For the content hash, which must take them in order.
  uint64_t edges = 0;           // With those that are left out.
  uint32_t records = 0;         // The edges with an end here.
  table::Key largest_key = 0;
  bool is_weighted = false;
  bool has_names = false;

 private:
  uint16_t NumberAnyType(std::string_view name);
};

}  // namespace rowmill::graph
