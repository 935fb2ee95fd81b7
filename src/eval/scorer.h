// Evaluates a click model, or predicts with it.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "checkpoint/manifest.h"
#include "checkpoint/model_directory.h"
#include "data/source/data_options.h"
#include "data/source/input_files.h"
#include "data/source/record.h"
#include "eval/explainer.h"
#include "eval/metrics.h"
#include "nn/network.h"
#include "nn/pooled_inputs.h"
#include "store/worker.h"

namespace rowmill::eval {

using InputVisitor = FunctionRef<void(nn::PooledInputs, std::span<const MatrixBuffer> dense)>;

struct Evaluation {
  Metrics metrics;
  uint64_t skipped = 0;
  store::LabelStats labels;
};

struct Prediction {
  // The probability, the number, each class's probability, or one for each label. NaN for a record
  // that was skipped.
  std::span<const float> values;
  // The kept columns, as PassThroughColumns gives them.
  std::string_view kept;
  // If they were asked for: a row of Contributions, and the score that it adds up to.
  std::span<const float> contributions;
  float score = 0;
};

// Runs the model in a worker's tables over some records, without changing it. The workers share out
// each batch. The chief gathers the predictions, and tells the others only the metrics.
class Scorer {
 public:
  // `manifest` must outlive this.
  Scorer(const checkpoint::Manifest& manifest, data::ReadOptions reading, store::Worker& worker,
         ThreadPool& pool);

  const data::Schema& schema() const { return manifest_.schema; }
  const data::Target& target() const { return manifest_.schema.target(); }
  // Measures AUC and NDCG within the values of this column, and not of the model's own choice.
  void GroupBy(std::string column);
  // Explains this label, and not the first.
  void ChooseLabel(std::string_view name);

  // Calls `emit` for each record in input order, if this is the chief.
  void Predict(const std::vector<data::InputFile>& files, const std::vector<std::string>& keep,
               FunctionRef<void(const Prediction&)> emit, bool explains = false);

  // Whether it warns of a column none of whose ids has a row.
  void set_warns_of_unknown(bool warns) { warns_of_unknown_ = warns; }

  // `with_losses` asks for Metrics::losses.
  Evaluation Evaluate(const std::vector<data::InputFile>& files, bool with_losses = false);
  // For records from the training input, whose negatives may have been sampled.
  Evaluation Evaluate(data::RecordStream& records);

  // Looks the records' rows up, and leaves the layers to `visit`. For a worker that is alone.
  void LookUp(const std::vector<data::InputFile>& files, InputVisitor visit);

  // These are about which columns matter. Any worker may call them alone.

  // See data::DrawFrom.
  data::RecordList Draw(const std::vector<data::InputFile>& files, size_t most) const;
  void LookUp(std::span<const data::Record> records, ImportanceSample& sample);
  // `is_training_input` is for examples whose negatives may have been sampled.
  Importance Explain(const ImportanceSample& sample, bool is_training_input);
  // All three, for a large sample.
  Importance Explain(const std::vector<data::InputFile>& files);

 private:
  struct Score {
    std::span<const float> outputs;
    const float* labels = nullptr;
    float weight = 1;  // NaN if the record was skipped.
    std::string_view pass_through;
    std::span<const float> contributions;
  };

  data::Reading ReadingEveryRow(const std::vector<std::string>& keep) const;
  // Only the training input has had its negatives sampled.
  std::vector<nn::Objective> ObjectivesFor(bool is_training_input) const;
  Evaluation Measure(data::RecordStream& records, bool is_training_input, bool with_losses);
  void Run(data::RecordStream& records, bool with_labels,
           const std::vector<std::string>& pass_through, FunctionRef<void(const Score&)> visit,
           bool explains = false);
  // Visits this worker's batches, with their rows in weights_. It leaves the dense ones alone.
  void ForEachBatch(data::RecordStream& records, bool with_labels,
                    const std::vector<std::string>& pass_through,
                    FunctionRef<void(const data::Batch&)> visit);
  std::string Pack(const data::Batch& batch, ConstMatrix outputs, ConstMatrix contributions) const;
  void Unpack(std::string_view bytes, bool has_pass_through, size_t contributions,
              FunctionRef<void(const Score&)> visit) const;

  const checkpoint::Manifest& manifest_;
  data::ReadOptions reading_;
  data::Schema schema_;  // With this command's --missing.
  std::string group_;
  size_t explained_label_ = 0;
  store::Worker& worker_;
  ThreadPool& pool_;
  nn::Network network_;
  std::vector<MatrixBuffer> weights_;
  std::set<size_t> warned_tables_;
  bool warns_of_unknown_ = true;
};

// Loads a model's weights into `worker`, leaving out the optimizer state.
checkpoint::Manifest OpenForScoring(const checkpoint::ModelDirectory& directory,
                                    store::Worker& worker);

// Says which bad line was the first to be skipped in `batch`, the first few times.
void ReportSkipped(const data::Batch& batch);

}  // namespace rowmill::eval
