#include "graph/builder/edge_batch.h"

namespace rowmill::graph {

void EdgeBatch::Clear() {
  keys.clear();
  ends.clear();
  times.clear();
  names.clear();
  type_names.clear();
  type_numbers.clear();
  hash_terms.clear();
  edges = records = largest_key = 0;
  is_weighted = has_names = false;
}

uint16_t EdgeBatch::NumberAnyType(std::string_view name) {
  if (const auto found = type_numbers.find(name); found != type_numbers.end()) return found->second;
  type_names.push_back(name);
  return type_numbers.emplace(name, type_numbers.size()).first->second;
}

}  // namespace rowmill::graph
