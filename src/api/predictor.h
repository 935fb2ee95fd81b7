// A click model in this process's memory, which scores files and frames.

#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "eval/scorer.h"
#include "store/worker.h"

namespace rowmill::api {

struct ScoringOptions {
  std::vector<std::string> data;
  data::ReadOptions reading;
  std::string group;
  std::string label;
  std::optional<int64_t> threads;

  OptionList List();
};

// Thread-safe: calls take turns.
class Predictor {
 public:
  Predictor(const std::string& folder, const table::MemoryPolicy& memory);

  const checkpoint::Manifest& manifest() const { return manifest_; }

  // The outputs of each example, in input order.
  std::vector<float> Predict(const ScoringOptions& options);
  eval::Evaluation Evaluate(const ScoringOptions& options);
  eval::Importance Explain(const ScoringOptions& options);
  // For each example, in input order, a row of eval::Contributions.
  std::vector<float> Contributions(const ScoringOptions& options);
  // See Scorer::LookUp.
  void LookUp(const ScoringOptions& options, eval::InputVisitor visit);

 private:
  void Score(const ScoringOptions& options,
             FunctionRef<void(eval::Scorer&, const std::vector<data::InputFile>&)> use);

  std::mutex mutex_;
  ThreadPool alone_{1};
  store::LocalWorker worker_;
  checkpoint::Manifest manifest_;
};

}  // namespace rowmill::api
