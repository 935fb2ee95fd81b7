// The InvertedFile of src/serve, as Faiss's IndexIVFFlat.

#include <cblas.h>
#include <faiss/IndexFlat.h>
#include <faiss/IndexIVFFlat.h>
#include <faiss/impl/AuxIndexStructures.h>
#include <omp.h>

#include <memory>
#include <mutex>

#include "serve/inverted_file.h"

namespace rowmill::faiss_plugin {
namespace {

// Faiss asks one callback, for the whole process, whether the thread that is asking should give up.
class StopCallback : public faiss::InterruptCallback {
 public:
  static void Watch(std::stop_token stop) {
    static std::once_flag installed;
    std::call_once(installed, [] { instance = std::make_unique<StopCallback>(); });
    watched = std::move(stop);
  }

  bool want_interrupt() override { return watched.stop_requested(); }

 private:
  static inline thread_local std::stop_token watched;
};

class FaissInvertedFile : public serve::InvertedFile {
 public:
  FaissInvertedFile(ConstMatrix items, size_t clusters, int threads)
      : centres_(static_cast<int64_t>(items.cols)),
        index_(&centres_, items.cols, clusters, faiss::METRIC_INNER_PRODUCT) {
    omp_set_num_threads(threads);
    openblas_set_num_threads(threads);
    index_.cp.spherical = true;
    index_.cp.niter = 8;
    index_.cp.max_points_per_centroid = 32;  // k-means sees a sample of this size.
    index_.cp.min_points_per_centroid = 1;   // With fewer, Faiss would print a warning.
    index_.train(static_cast<int64_t>(items.rows), items.data);
    index_.add(static_cast<int64_t>(items.rows), items.data);
  }

  std::vector<uint32_t> Find(const float* query, size_t count, size_t probes) const override {
    omp_set_num_threads(1);  // This holds for the calling thread alone.
    faiss::SearchParametersIVF parameters;
    parameters.nprobe = probes;
    std::vector<float> scores(count);
    std::vector<int64_t> found(count);
    index_.search(1, query, static_cast<int64_t>(count), scores.data(), found.data(), &parameters);
    std::erase(found, -1);  // The clusters held too few.
    return {found.begin(), found.end()};
  }

 private:
  faiss::IndexFlatIP centres_;
  faiss::IndexIVFFlat index_;
};

}  // namespace
}  // namespace rowmill::faiss_plugin

rowmill::serve::InvertedFile* RowmillNewInvertedFile(rowmill::ConstMatrix items, size_t clusters,
                                                     int threads, const std::stop_token& stop) {
  rowmill::faiss_plugin::StopCallback::Watch(stop);
  return new rowmill::faiss_plugin::FaissInvertedFile(items, clusters, threads);
}
