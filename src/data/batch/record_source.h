// Batches from a stream of records, in one pass: for scoring, for a pipe, and under --stream.

#pragma once

#include <cstdint>
#include <memory>

#include "base/thread_pool.h"
#include "data/batch/batch_queue.h"
#include "data/batch/encoder.h"
#include "data/batch/pass_options.h"
#include "data/source/record.h"

namespace rowmill::data {

// It scans all the records but parses only its own lanes. It can shuffle only within a window. The
// next window is read, and the next few batches are parsed, as background jobs.
class RecordSource final : public Source {
 public:
  RecordSource(RecordStream& stream, const Schema& schema, const PassOptions& options,
               ThreadPool& pool);
  ~RecordSource() override;

  const Batch* Next() override;

 private:
  struct Window {
    RecordList list;
    double progress_before = 0;
    double progress_after = 0;
    InputMark mark;
  };

  void StartReadingWindow();
  void ReadWindow(uint64_t number, Window& window);
  // Starts the job for one more batch. False if there is none.
  bool StartBatch();
  void Build(const Window& window, size_t first, Batch& batch) const;

  RecordStream& stream_;
  const Encoder encoder_;
  const PassOptions options_;
  ThreadPool& pool_;
  const size_t window_records_;

  uint64_t windows_started_ = 0;
  uint64_t batches_started_ = 0;
  std::shared_ptr<Window> window_ = std::make_shared<Window>();
  size_t next_record_ = 0;
  // Jobs come last, so that they end before what they use is destroyed.
  std::shared_ptr<Window> next_window_;
  ThreadPool::Job window_job_;
  BatchQueue batches_;
};

}  // namespace rowmill::data
