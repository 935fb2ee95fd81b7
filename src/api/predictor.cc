#include "api/predictor.h"

#include "train/run_plan.h"

namespace rowmill {

OptionList ScoringOptions::List() {
  OptionList list = {
      Option::Files("data", &data, "Paths, globs or folders"),
      {"group", &group, "COL", "Also measure AUC within each value of this column"},
      {"threads", &threads, "N", "Default: the cores that the process may use", 1, 1024}};
  Append(list, "", reading.List());
  return list;
}

Predictor::Predictor(const std::string& folder, const MemoryPolicy& memory)
    : worker_(SystemFiles(), alone_, memory) {
  const ModelDirectory directory(SystemFiles(), folder);
  ReadManifestOfKind(directory, false);
  manifest_ = OpenForScoring(directory, worker_);
}

std::vector<float> Predictor::Predict(const ScoringOptions& options) {
  std::vector<float> values;
  Score(options, [&](Scorer& scorer, const std::vector<InputFile>& files) {
    scorer.Predict(files, {}, [&](const Prediction& prediction) {
      values.insert(values.end(), prediction.values.begin(), prediction.values.end());
    });
  });
  return values;
}

Evaluation Predictor::Evaluate(const ScoringOptions& options) {
  Evaluation evaluation;
  Score(options, [&](Scorer& scorer, const std::vector<InputFile>& files) {
    evaluation = scorer.Evaluate(files);
  });
  return evaluation;
}

void Predictor::LookUp(const ScoringOptions& options, FunctionRef<void(const PackedStep&)> visit) {
  Score(options,
        [&](Scorer& scorer, const std::vector<InputFile>& files) { scorer.LookUp(files, visit); });
}

void Predictor::Score(const ScoringOptions& options,
                      FunctionRef<void(Scorer&, const std::vector<InputFile>&)> use) {
  const std::lock_guard turn(mutex_);
  // Threads last only for the call, so a forked process can make one too.
  ThreadPool pool(MachineOptions{.threads = options.threads}.ThreadCount());
  Scorer scorer(manifest_, options.reading, worker_, pool);
  if (!options.group.empty()) scorer.GroupBy(options.group);
  use(scorer, FindInputFiles(options.data));
}

}  // namespace rowmill
