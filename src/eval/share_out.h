// Shares scoring out among the workers of a job.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/collective.h"
#include "base/function_ref.h"

namespace rowmill::eval {

// The workers take turns at the pieces [first, first + count) of [0, size). Every worker then gets
// each piece's bytes, in order.
inline void ShareOut(Collective& workers, uint64_t size, size_t piece,
                     FunctionRef<std::string(uint64_t first, size_t count)> compute,
                     FunctionRef<void(std::string_view bytes)> consume) {
  for (uint64_t round = 0; round < size; round += piece * workers.size()) {
    const uint64_t first = round + piece * workers.rank();
    for (const std::string& bytes : workers.AllGather(
             first < size ? compute(first, std::min<uint64_t>(piece, size - first)) : "")) {
      if (!bytes.empty()) consume(bytes);
    }
  }
}

}  // namespace rowmill::eval
