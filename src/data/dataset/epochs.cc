#include "data/dataset/epochs.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/log.h"
#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/random.h"
#include "base/recycler.h"
#include "data/batch/batch_queue.h"

namespace rowmill::data {

// Steps have the numbers that the order gives them, whenever they are taken.
class Epochs::Pass final : public Source {
 public:
  // Takes these steps, which are grouped by window, from place `first` on.
  Pass(Epochs& epochs, uint64_t mixing, Portion portion, std::vector<uint64_t> steps, size_t first)
      : epochs_(epochs),
        options_(epochs.options_.pass),
        mixing_(mixing),
        order_(mixing == 0 ? epochs.first_order_
                           : EpochOrder(epochs.shares_, options_.own_lanes, epochs.window_steps_,
                                        options_.seed, mixing)),
        holds_out_(portion == Portion::kNotHeldOut),
        // A run with a large input goes through the same portion in all its epochs.
        cache_(epochs.cache_ ? &*epochs.cache_ : nullptr),
        steps_(std::move(steps)),
        next_(first),
        window_end_(first),
        batches_(epochs.pool_) {
    StartReadingWindow();
  }

  const Batch* Next() override {
    while (batches_.has_room() && next_ < steps_.size()) StartBatch();
    return batches_.Take();
  }

  // For a pass whose batches are not trained on.
  void DoNotCache() { fills_cache_ = false; }

 private:
  // The records of this worker's lanes.
  struct Window {
    std::vector<ReadRecords> parts;  // Each has some lanes, and is read by one thread.
    std::vector<std::span<const Record>> lanes;
  };

  bool IsCached(uint64_t step) const { return cache_ != nullptr && cache_->Has(step); }

  void StartReadingWindow() {
    const size_t first = next_window_end_ = window_end_;
    if (first >= steps_.size()) return;
    const uint64_t number = steps_[first] / order_.window_steps();
    bool is_needed = false;
    for (size_t& end = next_window_end_;
         end < steps_.size() && steps_[end] / order_.window_steps() == number; ++end) {
      is_needed |= !IsCached(steps_[end]);
    }
    next_window_ = is_needed ? windows_.Take() : nullptr;
    if (!is_needed) return;
    window_job_ = epochs_.pool_.Start(
        "read window", [this, number, window = next_window_.get()] { Read(number, *window); });
  }

  void Read(uint64_t number, Window& window) const {
    const LaneRange own = options_.own_lanes;
    ThreadPool& pool = epochs_.pool_;
    const uint32_t parts = std::min(own.size(), static_cast<uint32_t>(pool.size()));
    window.parts.resize(parts);
    window.lanes.resize(own.size());
    pool.ForEach("read lanes", parts, [&](size_t part) {
      const auto first_lane = [&](size_t of) {
        return static_cast<uint32_t>(own.size() * of / parts);
      };
      ReadRecords& read = window.parts[part];
      read.Clear();
      std::vector<size_t> starts = {0};
      for (uint32_t i = first_lane(part); i < first_lane(part + 1); ++i) {
        for (const RecordRange split : order_.Splits(own.begin + i, number))
          epochs_.dataset_.Read(split, read);
        Random(options_.seed, Purpose::kShuffle, mixing_, number, own.begin + i)
            .Shuffle(std::span(read.records).subspan(starts.back()));
        starts.push_back(read.records.size());
      }
      for (size_t i = 0; i + 1 < starts.size(); ++i)
        window.lanes[first_lane(part) + i] =
            std::span(read.records).subspan(starts[i], starts[i + 1] - starts[i]);
    });
  }

  void StartBatch() {
    if (next_ == window_end_) {
      if (window_job_) window_job_.Wait();
      window_ = std::move(next_window_);
      window_end_ = next_window_end_;
      StartReadingWindow();
    }
    const uint64_t step = steps_[next_++];
    const double progress = static_cast<double>(next_) / static_cast<double>(steps_.size());
    batches_.Start(window_, [this, step, progress, window = window_.get()](Batch& batch) {
      batch.progress = progress;
      if (IsCached(step)) {
        cache_->Get(step, batch);
      } else {
        Build(*window, step, batch);
        if (cache_ != nullptr && fills_cache_) cache_->Put(step, batch);
      }
      epochs_.count_keys_.AddTo(batch);
    });
  }

  void Build(const Window& window, uint64_t step, Batch& batch) const {
    thread_local std::vector<Record> records;
    records.clear();
    batch.lane_starts = {0};
    for (uint32_t i = 0; i < options_.own_lanes.size(); ++i) {
      const size_t share = order_.InBatch(options_.own_lanes.begin + i);
      const std::span<const Record> all = window.lanes[i];
      const size_t first = std::min(step % order_.window_steps() * share, all.size());
      const std::span<const Record> own = all.subspan(first, std::min(share, all.size() - first));
      if (const std::optional<Repeats>& repeats = epochs_.repeats_) {
        std::ranges::copy_if(own, std::back_inserter(records), [&](const Record& record) {
          return !repeats->is_repeat[record.number];
        });
      } else {
        records.insert(records.end(), own.begin(), own.end());
      }
      batch.lane_starts.push_back(static_cast<uint32_t>(records.size()));
    }
    // An idle worker has one empty lane.
    if (options_.own_lanes.size() == 0) batch.lane_starts.push_back(0);
    epochs_.encoder_.EncodeFromWindow(records, window.lanes, options_.skip_bad_lines, batch);
    if (holds_out_) HoldOut(records, step, batch);
  }

  void HoldOut(std::vector<Record>& records, uint64_t step, Batch& batch) const {
    for (size_t i = batch.skipped.size(); i-- > 0;)
      records.erase(records.begin() + batch.skipped[i]);
    std::vector<uint64_t> numbers(records.size());
    std::ranges::transform(records, numbers.begin(), &Record::number);
    const std::vector<bool> chosen =
        epochs_.options_.hold_out.value().Choose(batch, epochs_.fields_, numbers, options_.seed);
    DropExamples(chosen, epochs_.fields_, batch);

    const std::lock_guard lock(epochs_.mutex_);
    if (mixing_ != 0 || std::exchange(epochs_.is_sifted_[step], 1) != 0) return;
    for (size_t i = 0; i < records.size(); ++i) {
      if (chosen[i]) epochs_.own_held_out_.Add(records[i]);
    }
  }

  Epochs& epochs_;
  const PassOptions& options_;
  const uint64_t mixing_;  // The epoch whose order decides which records share a batch.
  const EpochOrder order_;
  const bool holds_out_;
  BatchCache* const cache_;
  bool fills_cache_ = true;
  const std::vector<uint64_t> steps_;
  size_t next_;
  // Among steps_. A window whose steps are all cached is not read, and is null.
  size_t window_end_;
  size_t next_window_end_ = 0;
  Recycler<Window> windows_;
  std::shared_ptr<Window> window_;
  std::shared_ptr<Window> next_window_;
  // Jobs come last, so that they end before what they use is destroyed.
  ThreadPool::Job window_job_;
  BatchQueue batches_;
};

Epochs::Epochs(Dataset& dataset, const Schema& schema, Options options, ThreadPool& pool)
    : dataset_(dataset),
      encoder_(schema.WithoutCounts(), true),
      count_keys_(schema),
      fields_(schema.Fields()),
      options_(std::move(options)),
      pool_(pool),
      shares_(ShareOut(dataset, options_.pass.batch, options_.pass.lanes, options_.by_files)),
      window_steps_(DivideUp(schema.WindowRecords(), options_.pass.batch)),
      first_order_(shares_, options_.pass.own_lanes, window_steps_, options_.pass.seed, 0),
      is_small_(dataset.size() < schema.WindowRecords()),
      is_sifted_(first_order_.steps()) {
  if (options_.skips_repeats && !is_small_) repeats_ = Repeats::Find(dataset);
  if (repeats_ && dataset.workers().is_chief())
    log::Info("the examples are in the input {} times over, and an epoch takes each once",
              repeats_->times);
  dataset.Hold(RecordsOf(shares_, options_.pass.own_lanes));
  if (options_.has_later_epochs && !is_small_)
    cache_.emplace(dataset.scratch_folder(), first_order_.steps(), options_.repeats_names, pool);
}

std::unique_ptr<Source> Epochs::Start(const PassOptions& pass) {
  const uint64_t epoch = pass.shuffle_epoch.value();
  const bool reorders = !is_small_ && epoch != 0;
  Random random(options_.pass.seed, Purpose::kSteps, epoch);
  std::vector<uint64_t> windows(DivideUp(first_order_.steps(), window_steps_));
  std::iota(windows.begin(), windows.end(), 0);
  if (reorders) random.Shuffle(std::span(windows));
  std::vector<uint64_t> steps;
  for (const uint64_t window : windows) {
    const size_t first = steps.size();
    steps.resize(first + std::min(window_steps_, first_order_.steps() - window * window_steps_));
    std::iota(&steps[first], steps.data() + steps.size(), window * window_steps_);
    if (reorders) random.Shuffle(std::span(steps).subspan(first));
  }
  return std::make_unique<Pass>(*this, is_small_ ? epoch : 0, pass.portion, std::move(steps),
                                pass.first_batch);
}

RecordStream& Epochs::HeldOut() {
  // In async mode, one worker may have restarted alone.
  const std::vector<std::string> lacks = dataset_.workers().AllGather(held_out_ ? "" : "lacks");
  if (std::ranges::count(lacks, "") != std::ssize(lacks)) {
    // A run that was resumed has not been through every step.
    std::vector<uint64_t> unsifted;
    for (uint64_t step = 0; step < is_sifted_.size(); ++step) {
      if (is_sifted_[step] == 0) unsifted.push_back(step);
    }
    Pass pass(*this, 0, Portion::kNotHeldOut, std::move(unsifted), 0);
    pass.DoNotCache();
    while (pass.Next() != nullptr) ThrowIfInterrupted();

    RecordList all = dataset_.Gather(own_held_out_.list());
    Random(options_.pass.seed, Purpose::kHoldOut).Shuffle(std::span(all.records));
    held_out_.emplace(std::move(all));
  }
  return LastHeldOut();
}

RecordStream& Epochs::LastHeldOut() {
  held_out_.value().Rewind();
  return held_out_.value();
}

}  // namespace rowmill::data
