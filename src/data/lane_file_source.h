#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch.h"
#include "data/encoder.h"
#include "data/record_reader.h"
#include "data/record_source.h"

namespace rowmill {

// Makes batches in which lane i comes from files i, i + lanes, i + 2 lanes and so on, so that a
// process reads only its own lanes' files. A lane that has run out is empty. Holds nothing out.
class LaneFileSource final : public Source {
 public:
  LaneFileSource(const std::vector<InputFile>& files, const ReadOptions& reading,
                 const Schema& schema, const PassOptions& options, ThreadPool& pool);

  const Batch* Next() override;

 private:
  struct Lane {
    uint32_t number = 0;
    std::unique_ptr<RecordReader> reader;  // Null if it has no files.
    std::shared_ptr<RecordList> window = std::make_shared<RecordList>();
    uint64_t windows_read = 0;
    size_t next = 0;
  };

  // The lane's records for one step. They lie in its current window.
  std::span<const Record> Take(Lane& lane) const;
  void Build(Batch& batch);
  void StartBatch();

  const Encoder encoder_;
  const PassOptions options_;
  const size_t window_steps_;
  ThreadPool& pool_;
  std::vector<Lane> lanes_;
  std::array<Batch, 3> batches_;
  size_t building_ = 0;
  ThreadPool::Job job_;
};

}  // namespace rowmill
