#include "data/record_source.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "base/interrupt.h"
#include "base/math.h"
#include "base/random.h"
#include "data/carried.h"
#include "data/file_layout.h"

namespace rowmill {

bool IsHeldOut(uint64_t seed, uint64_t record) {
  constexpr uint64_t kSteady = 8192;
  const uint64_t draw = Random(seed, Purpose::kHoldOut).At(record);
  return ScaleTo(draw, std::max(record, 5 * kSteady)) < kSteady;
}

void CollectHeldOut(RecordStream& stream, uint64_t seed, StoredRecords& out) {
  uint64_t number = 0;
  for (RecordList piece; stream.Read(1024, piece) != 0; piece = {}) {
    ThrowIfInterrupted();
    for (const Record& record : piece.records) {
      if (IsHeldOut(seed, number++)) out.Add(record);
    }
  }
}

RecordSource::RecordSource(RecordStream& stream, const Schema& schema, const PassOptions& options,
                           ThreadPool& pool)
    : stream_(stream),
      encoder_(schema, options.with_labels),
      options_(options),
      pool_(pool),
      window_records_(options.shuffle_epoch ? RoundUp(schema.WindowRecords(), options.batch)
                                            : options.batch * 4),
      batches_ahead_(pool.size() == 1 ? 1 : static_cast<size_t>(std::min(pool.size(), 16)) + 2),
      batches_(batches_ahead_ + 1) {
  windows_started_ = stream.mark().records / window_records_;  // A pipe may be going on.
  StartReadingWindow();
}

RecordSource::~RecordSource() {
  if (window_job_) stream_.Abandon();
}

const Batch* RecordSource::Next() {
  while (pending_.size() < batches_ahead_ && StartBatch()) {
  }
  if (pending_.empty()) return nullptr;
  Pending next = std::move(pending_.front());
  pending_.pop_front();
  try {
    next.job.Wait();
  } catch (const BadRecord&) {
    ThrowFirstFault(*std::static_pointer_cast<const Window>(next.batch->records));
    throw;
  }
  return next.batch;
}

void RecordSource::StartReadingWindow() {
  next_window_ = std::make_shared<Window>();
  window_job_ = pool_.Start(
      [this, number = windows_started_++, window = next_window_] { ReadWindow(number, *window); });
}

void RecordSource::ReadWindow(uint64_t number, Window& window) {
  // A little at a time, so that each piece is hashed and sifted while it is in the cache.
  constexpr size_t kPiece = 1024;
  std::vector<Record>& records = window.list.records;
  records.reserve(window_records_);
  stream_.BeginWindow();
  window.progress_before = stream_.progress();
  for (size_t kept = 0; kept < window_records_;) {
    if (stream_.Read(std::min(kPiece, window_records_ - kept), window.list) == 0) break;
    for (size_t i = kept; i < records.size(); ++i) {
      if (options_.portion != Portion::kNotHeldOut || !IsHeldOut(options_.seed, records_read_++)) {
        records[kept++] = records[i];
      } else if (options_.held_out != nullptr) {
        window.held_out.push_back(records[i]);
      }
    }
    records.resize(kept);
  }
  KeepHeldOut(window);
  window.progress_after = stream_.progress();
  window.mark = stream_.mark();
  if (options_.shuffle_epoch) {
    Random(options_.seed, Purpose::kShuffle, *options_.shuffle_epoch, number)
        .Shuffle(std::span(records));
  }
}

// They are parsed once here, so that a bad one does not lie hidden until the end of the epoch.
void RecordSource::KeepHeldOut(const Window& window) const {
  const std::span<const Record> records = window.held_out;
  Batch scratch;
  try {
    for (size_t first = 0; first < records.size() && !options_.skip_bad_lines;
         first += options_.batch) {
      encoder_.Encode(records.subspan(first, std::min(options_.batch, records.size() - first)),
                      scratch);
    }
  } catch (const BadRecord&) {
    ThrowFirstFault(window);
  }
  for (const Record& record : records) options_.held_out->Add(record);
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

  Batch& batch = batches_[batches_started_ % batches_.size()];
  batch.records = window_;
  pending_.push_back({&batch, pool_.Start([this, window = window_.get(), first, &batch] {
                        Build(*window, first, batch);
                      })});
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
  options_.skip_bad_lines ? encoder_.EncodeSkippingBad(records, batch)
                          : encoder_.Encode(records, batch);
  if (options_.carried.empty()) return;
  CarriedColumns carried(options_.carried, encoder_.columns());
  batch.carried.clear();
  for (const Record& record : records) batch.carried.push_back(carried.Of(record));
}

void RecordSource::ThrowFirstFault(const Window& window) const {
  std::vector<Record> records = window.list.records;
  records.insert(records.end(), window.held_out.begin(), window.held_out.end());
  std::ranges::sort(records, {}, [](const Record& r) { return std::tie(r.file->name, r.line); });
  Batch scratch;
  for (const Record& record : records) encoder_.Encode({&record, 1}, scratch);
}

}  // namespace rowmill
