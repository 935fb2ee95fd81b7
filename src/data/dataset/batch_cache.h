// Encoded batches in scratch, so that later epochs do not parse. It only saves time: a batch that
// found no room is built again, and is the same.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "data/dataset/scratch_file.h"

namespace rowmill::data {

// Different steps may be used from different threads.
class BatchCache {
 public:
  // Without `keeps_names`, batches come back without the text of their ids. That is enough where
  // each id has had a row since its batch was first trained on.
  BatchCache(const std::string& folder, uint64_t steps, bool keeps_names, ThreadPool& pool);
  ~BatchCache();

  bool Has(uint64_t step) const { return places_[step].bytes != 0; }
  void Put(uint64_t step, const Batch& batch);
  void Get(uint64_t step, Batch& batch) const;

 private:
  struct Place {
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  ScratchFile& FileOf(uint64_t step) const { return *files_[step % files_.size()]; }

  ThreadPool& pool_;
  // One for each thread, since a file takes its writes in turn, and frees its pages in turn too.
  std::vector<std::unique_ptr<ScratchFile>> files_;
  bool keeps_names_;
  std::vector<Place> places_;
  std::atomic<bool> is_full_ = false;
};

}  // namespace rowmill::data
