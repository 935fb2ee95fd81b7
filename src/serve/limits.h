// What bounds the work that one request can ask for. docs/serving.md states them.
#pragma once

#include <cstddef>

namespace rowmill::serve {

// Rows to predict, or ids to look up.
inline constexpr size_t kMaxRequestItems = 4096;
// A request is computed so many rows at a time, and one cross may have so many pairs among them.
inline constexpr size_t kServedBatch = 256;
inline constexpr size_t kMaxServedPairs = size_t{1} << 20;

// The items in all the lists of one answer, and in all the histories of one request.
inline constexpr size_t kMaxListedItems = size_t{1} << 20;
// A smaller catalogue is always searched exactly.
inline constexpr size_t kFewestIndexedItems = 100'000;

}  // namespace rowmill::serve
