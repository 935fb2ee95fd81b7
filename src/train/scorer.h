#pragma once

#include <cstdint>
#include <vector>

#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "data/data_options.h"
#include "data/input_files.h"
#include "data/record.h"
#include "model/metrics.h"
#include "model/network.h"
#include "store/manifest.h"
#include "store/model_directory.h"
#include "train/team.h"

namespace rowmill {

struct Evaluation {
  Metrics metrics;
  uint64_t skipped = 0;
};

// Runs the model in a team's tables over some records, without changing it. The workers share out
// each batch, and all of them see every result.
class Scorer {
 public:
  // `manifest` must outlive this.
  Scorer(const Manifest& manifest, ReadOptions reading, Team& team, ThreadPool& pool);

  // Calls `emit` for each record in input order: with NaN for one that was skipped.
  void Predict(const std::vector<InputFile>& files, FunctionRef<void(float probability)> emit);
  Evaluation Evaluate(const std::vector<InputFile>& files);
  Evaluation Evaluate(RecordStream& records);

 private:
  struct Score {
    float logit = 0;
    float label = 0;
  };

  void Run(RecordStream& records, bool with_labels, FunctionRef<void(Score)> visit);

  const Manifest& manifest_;
  ReadOptions reading_;
  Team& team_;
  ThreadPool& pool_;
  Network network_;
};

// Loads a model's weights into `team`, leaving out the optimizer state.
Manifest OpenForScoring(const ModelDirectory& directory, Team& team);

// Says which bad line was the first to be skipped in `batch`, the first few times.
void ReportSkipped(const Batch& batch);

}  // namespace rowmill
