// The position and the history of a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "data/dataset/hold_out.h"
#include "data/source/record.h"
#include "eval/metrics.h"
#include "store/step_report.h"

namespace rowmill::train {

// Training loss against examples seen, in bounded space: when it is full, neighbours are merged.
struct LossCurve {
  struct Span {
    uint64_t examples = 0;
    double loss = 0;  // Summed over the examples.
  };

  std::vector<Span> spans;
  uint64_t span_examples = 512;

  void Add(uint64_t examples, double loss);
  std::vector<eval::Point> Points() const;
};

struct EpochRecord {
  uint64_t examples = 0;  // Since the start of the run.
  double loss = 0;
  // On the held-out or validation rows, if there are any.
  std::optional<double> validation_loss;
  double validation_bias_loss = 0;
};

// Where the seconds went.
struct TimeSpent {
  double starting = 0;
  double reading = 0;
  double computing = 0;
  double tables = 0;
  double evaluating = 0;
  double saving = 0;

  double training() const { return starting + reading + computing + tables; }
};

// All that a checkpoint needs beside the weights.
struct TrainState {
  enum class Phase {
    kSearch,  // All the epochs, or those among which the best is sought.
    // The last two learn the examples that were held out to judge the search. Small input is
    // trained on again from the start, for best_epoch epochs. Large input gets one pass over those
    // examples.
    kRefit,
    kHeldOut,
  };

  // Guards against resuming on other input. It covers all the content of a dataset or a graph. Of a
  // stream it covers only the files' sizes and ends, and `furthest` the records read so far.
  uint64_t fingerprint = 0;
  data::InputMark furthest;
  // Format 1 read all input as a stream, so its place in an epoch means nothing in a dataset.
  bool is_of_format_1 = false;
  // The hashes of the files that this run learns, and of those that the runs before it have learnt.
  std::vector<uint64_t> files;
  std::vector<uint64_t> earlier_files;
  std::optional<data::HoldOutRule> hold_out;
  std::string isa;
  // For these two, see RunOptions.
  uint64_t job = 0;
  uint64_t command = 0;
  // Set if the input was small enough to count.
  std::optional<uint64_t> records;

  // The options whose defaults were chosen for a small input, and how many records that had.
  std::vector<std::string> sized_options;
  uint64_t sized_for = 0;
  // The digest of the model that the run began with, if any.
  std::string origin;
  // Whether that model's counts hold this input already. The run then counts it afresh, so that no
  // example meets its own label, and ends with the model's counts again.
  bool recounts = false;
  // Whether the tables are as a pass has left them, so that another must first rewind them.
  bool must_rewind = false;

  // The place in the input: whole passes since the weights were last fresh, then batches.
  uint64_t epoch = 0;
  uint64_t batch = 0;
  // In a pipe, `batch` counts from its last pause, before which there were so many records.
  uint64_t records_before_pause = 0;
  // The epoch with the best validation loss, counted from 1.
  uint64_t best_epoch = 0;
  // That epoch's figures, or the last one's if none is chosen. Saved only until the run finishes.
  std::optional<eval::Metrics> best_validation;
  Phase phase = Phase::kSearch;
  // Whether the last step has been taken, and whether the model was then accepted.
  bool concluded = false;
  bool finished = false;

  uint64_t steps = 0;
  uint64_t examples = 0;
  uint64_t skipped = 0;  // In a pass, at most.
  store::LabelStats labels;
  double first_loss = 0;  // The mean of the first step.
  // Of the pass under way.
  double pass_loss = 0;
  uint64_t pass_skipped = 0;
  std::vector<EpochRecord> history;
  LossCurve curve;
  TimeSpent time;

  void CountStep(const store::StepStats& stats);
  // Adds the examples of a step, or what Flush has found.
  void Count(const store::StepStats& stats);

  Json ToJson() const;
  static TrainState FromJson(const Json& json);
};

}  // namespace rowmill::train
