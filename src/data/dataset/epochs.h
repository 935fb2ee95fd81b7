// The passes of one training run over a dataset, and what they pass on to each other: the held-out
// records, and the batches that later epochs need not parse again.

#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/encoder.h"
#include "data/batch/pass_options.h"
#include "data/dataset/batch_cache.h"
#include "data/dataset/dataset.h"
#include "data/dataset/epoch_order.h"
#include "data/dataset/hold_out.h"
#include "data/dataset/repeats.h"

namespace rowmill::data {

// An input that fits in one window is shuffled afresh in each epoch. A larger one keeps the batches
// of its first epoch, and later epochs take the windows, and the steps within each, in a new order.
class Epochs {
 public:
  struct Options {
    // Its epoch, portion and first batch are those of each pass.
    PassOptions pass;
    bool by_files = false;
    std::optional<HoldOutRule> hold_out;
    // Whether to leave out Repeats. A small input has short epochs, and is not harmed by them.
    bool skips_repeats = false;
    bool has_later_epochs = false;
    // Whether a later epoch may have to make rows, as after an eviction.
    bool repeats_names = true;
  };

  // `dataset` must outlive this, and this its sources.
  Epochs(Dataset& dataset, const Schema& schema, Options options, ThreadPool& pool);

  // For Portion::kAll or kNotHeldOut. One at a time.
  std::unique_ptr<Source> Start(const PassOptions& pass);

  // Collective. The held-out records of all workers, in an order that is the same for any number
  // of them.
  RecordStream& HeldOut();
  // The same again, which any worker may ask for alone.
  RecordStream& LastHeldOut();

 private:
  class Pass;

  Dataset& dataset_;
  const Encoder encoder_;
  // These keys are quick to make again, so they are added after the hold-out and the cache.
  const CountKeys count_keys_;
  const std::vector<Schema::Field> fields_;
  const Options options_;
  ThreadPool& pool_;
  const std::vector<LaneShare> shares_;
  const uint64_t window_steps_;
  const EpochOrder first_order_;
  const bool is_small_;
  std::optional<Repeats> repeats_;
  std::optional<BatchCache> cache_;

  // This worker's held-out records, and the steps of the first order in which it has sought them.
  std::mutex mutex_;
  StoredRecords own_held_out_;
  std::vector<uint8_t> is_sifted_;
  std::optional<StoredRecords> held_out_;
};

}  // namespace rowmill::data
