#include "api/predictor.h"

#include "train/run_plan.h"

namespace rowmill::api {

OptionList ScoringOptions::List() {
  OptionList list = {
      Option::Files("data", &data, "Paths, globs or folders"),
      {"group", &group, "COL", "Also measure AUC and NDCG within each value of this column"},
      {"label", &label, "COL", "Of several labels, the one to explain. Default: the first"},
      {"threads", &threads, "N", "Default: the cores that the process may use", 1, 1024}};
  Append(list, "", reading.List());
  return list;
}

Predictor::Predictor(const std::string& folder, const table::MemoryPolicy& memory)
    : worker_(io::SystemFiles(), alone_, memory) {
  const checkpoint::ModelDirectory directory(io::SystemFiles(), folder);
  directory.ReadManifest(checkpoint::ModelKind::kClick);
  manifest_ = eval::OpenForScoring(directory, worker_);
}

std::vector<float> Predictor::Predict(const ScoringOptions& options) {
  std::vector<float> values;
  Score(options, [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files) {
    scorer.Predict(files, {}, [&](const eval::Prediction& prediction) {
      values.insert(values.end(), prediction.values.begin(), prediction.values.end());
    });
  });
  return values;
}

eval::Evaluation Predictor::Evaluate(const ScoringOptions& options) {
  eval::Evaluation evaluation;
  Score(options, [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files) {
    evaluation = scorer.Evaluate(files);
  });
  return evaluation;
}

eval::Importance Predictor::Explain(const ScoringOptions& options) {
  eval::Importance importance;
  Score(options, [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files) {
    importance = scorer.Explain(files);
  });
  return importance;
}

std::vector<float> Predictor::Contributions(const ScoringOptions& options) {
  std::vector<float> all;
  const auto add = [&](const eval::Prediction& prediction) {
    all.insert(all.end(), prediction.contributions.begin(), prediction.contributions.end());
  };
  Score(options, [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files) {
    scorer.Predict(files, {}, add, /*explains=*/true);
  });
  return all;
}

void Predictor::LookUp(const ScoringOptions& options, eval::InputVisitor visit) {
  Score(options, [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files) {
    scorer.LookUp(files, visit);
  });
}

void Predictor::Score(const ScoringOptions& options,
                      FunctionRef<void(eval::Scorer&, const std::vector<data::InputFile>&)> use) {
  const std::lock_guard turn(mutex_);
  // Threads last only for the call, so a forked process can make one too.
  ThreadPool pool(train::MachineOptions{.threads = options.threads}.ThreadCount());
  eval::Scorer scorer(manifest_, options.reading, worker_, pool);
  if (!options.group.empty()) scorer.GroupBy(options.group);
  if (!options.label.empty()) scorer.ChooseLabel(options.label);
  use(scorer, data::FindInputFiles(options.data));
}

}  // namespace rowmill::api
