#include "data/batch/record_source.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/random.h"
#include "data/batch/pass_through.h"

namespace rowmill::data {

RecordSource::RecordSource(RecordStream& stream, const Schema& schema, const PassOptions& options,
                           ThreadPool& pool)
    : stream_(stream),
      encoder_(schema, options.with_labels),
      options_(options),
      pool_(pool),
      window_records_(options.shuffle_epoch ? RoundUp(schema.WindowRecords(), options.batch)
                                            : options.batch * 4),
      batches_(pool) {
  windows_started_ = stream.mark().records / window_records_;  // A pipe may be going on.
  StartReadingWindow();
}

RecordSource::~RecordSource() {
  if (window_job_) stream_.Abandon();
}

const Batch* RecordSource::Next() {
  while (batches_.has_room() && StartBatch()) continue;
  return batches_.Take();
}

void RecordSource::StartReadingWindow() {
  next_window_ = std::make_shared<Window>();
  window_job_ = pool_.Start(
      "read window",
      [this, number = windows_started_++, window = next_window_] { ReadWindow(number, *window); });
}

void RecordSource::ReadWindow(uint64_t number, Window& window) {
  std::vector<Record>& records = window.list.records;
  records.reserve(window_records_);
  stream_.BeginWindow();
  window.progress_before = stream_.progress();
  stream_.Read(window_records_, window.list);
  window.progress_after = stream_.progress();
  window.mark = stream_.mark();
  if (options_.shuffle_epoch) {
    Random(options_.seed, Purpose::kShuffle, *options_.shuffle_epoch, number)
        .Shuffle(std::span(records));
  }
}

bool RecordSource::StartBatch() {
  size_t first = 0;
  do {
    while (next_record_ >= window_->list.records.size()) {
      if (!window_job_) return false;
      window_job_.Wait();
      window_ = std::move(next_window_);
      next_record_ = 0;
      if (window_->list.records.size() == window_records_) StartReadingWindow();
      if (batches_started_ < options_.first_batch) ThrowIfInterrupted();
    }
    first = std::exchange(next_record_, next_record_ + options_.batch);
  } while (batches_started_++ < options_.first_batch);

  batches_.Start(window_, [this, window = window_.get(), first](Batch& batch) {
    Build(*window, first, batch);
  });
  return true;
}

void RecordSource::Build(const Window& window, size_t first, Batch& batch) const {
  const std::span<const Record> all = window.list.records;
  const size_t count = std::min(options_.batch, all.size() - first);
  const double share = static_cast<double>(first + count) / static_cast<double>(all.size());
  batch.progress =
      window.progress_before + share * (window.progress_after - window.progress_before);
  batch.mark = window.mark;

  const LaneRange own = options_.own_lanes;
  const size_t begin = LaneStart(count, own.begin, options_.lanes);
  batch.lane_starts.clear();
  for (uint32_t lane = own.begin; lane <= own.end; ++lane) {
    batch.lane_starts.push_back(
        static_cast<uint32_t>(LaneStart(count, lane, options_.lanes) - begin));
  }
  const std::span<const Record> records = all.subspan(first + begin, batch.lane_starts.back());
  if (own.size() == 0) batch.lane_starts.push_back(0);  // An idle worker has one empty lane.
  encoder_.EncodeFromWindow(records, {&all, 1}, options_.skip_bad_lines, batch);
  if (options_.pass_through.empty()) return;
  PassThroughColumns pass_through(options_.pass_through, encoder_.columns());
  batch.pass_through.clear();
  for (const Record& record : records) batch.pass_through.push_back(pass_through.Of(record));
}

}  // namespace rowmill::data
