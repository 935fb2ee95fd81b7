// What rowmill uses of Faiss. Faiss brings OpenBLAS and OpenMP, which start threads as they load,
// so it sits behind librowmill_faiss.so (src/faiss_plugin), which is loaded for the first index.
#pragma once

#include <cstdint>
#include <stop_token>
#include <vector>

#include "kernels/matrix.h"

namespace rowmill::serve {

// Items in clusters that k-means has found. Thread-safe.
class InvertedFile {
 public:
  virtual ~InvertedFile() = default;

  // Up to `count` items with the largest dot products, from the `probes` clusters whose centres
  // score best. The search runs on the caller's thread.
  virtual std::vector<uint32_t> Find(const float* query, size_t count, size_t probes) const = 0;
};

}  // namespace rowmill::serve

// The one symbol that librowmill_faiss.so exports. The `items` have no gaps between rows. The
// caller owns the result. Throws if it is told to stop.
extern "C" [[gnu::visibility("default")]] rowmill::serve::InvertedFile* RowmillNewInvertedFile(
    rowmill::ConstMatrix items, size_t clusters, int threads, const std::stop_token& stop);
