#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/lanes.h"
#include "base/thread_pool.h"
#include "data/batch.h"
#include "data/encoder.h"
#include "data/record.h"

namespace rowmill {

// Whether the record with this number, counted from 0, is kept from training to judge it. One in
// five is at first, then ever fewer: 34,000 of a million, 70,000 of 80 million.
bool IsHeldOut(uint64_t seed, uint64_t record);

// Adds those of the stream's records to `out`.
void CollectHeldOut(RecordStream& stream, uint64_t seed, StoredRecords& out);

// Which of its examples a pass goes through.
enum class Portion { kAll, kNotHeldOut, kHeldOut };

struct PassOptions {
  size_t batch = 1024;
  uint32_t lanes = 1;
  LaneRange own_lanes{0, lanes};
  bool with_labels = true;
  bool skip_bad_lines = false;

  // If set, the records of each window are permuted by (seed, epoch, window).
  std::optional<uint64_t> shuffle_epoch;
  uint64_t seed = 0;
  // kNotHeldOut leaves out the records that IsHeldOut, and adds them to `held_out` if that is not
  // null. For kHeldOut, a RecordSource must be given a stream of those alone.
  Portion portion = Portion::kAll;
  StoredRecords* held_out = nullptr;
  // So many batches were trained on before a checkpoint.
  uint64_t first_batch = 0;
  // The columns for Batch::carried.
  std::vector<std::string> carried;
};

// Makes batches from a stream of records. It scans them all but parses only its own lanes. The next
// window is read, and the next few batches are parsed, as background jobs.
class RecordSource final : public Source {
 public:
  RecordSource(RecordStream& stream, const Schema& schema, const PassOptions& options,
               ThreadPool& pool);
  ~RecordSource() override;

  const Batch* Next() override;

 private:
  struct Window {
    RecordList list;
    std::vector<Record> held_out;
    double progress_before = 0;
    double progress_after = 0;
    InputMark mark;
  };
  struct Pending {
    const Batch* batch;
    ThreadPool::Job job;
  };

  void StartReadingWindow();
  void ReadWindow(uint64_t number, Window& window);
  void KeepHeldOut(const Window& window) const;
  // Starts the job for one more batch. False if there is none.
  bool StartBatch();
  void Build(const Window& window, size_t first, Batch& batch) const;

  // Throws the fault that comes first in the input, of those in `window`.
  void ThrowFirstFault(const Window& window) const;

  RecordStream& stream_;
  const Encoder encoder_;
  const PassOptions options_;
  ThreadPool& pool_;
  const size_t window_records_;
  const size_t batches_ahead_;

  uint64_t records_read_ = 0;
  uint64_t windows_started_ = 0;
  uint64_t batches_started_ = 0;
  std::shared_ptr<Window> window_ = std::make_shared<Window>();
  size_t next_record_ = 0;
  std::vector<Batch> batches_;  // A ring.

  // Jobs come last, so that they end before what they use is destroyed.
  std::shared_ptr<Window> next_window_;
  ThreadPool::Job window_job_;
  std::deque<Pending> pending_;
};

}  // namespace rowmill
