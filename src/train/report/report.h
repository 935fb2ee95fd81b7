// Writes the HTML report.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/save_folder.h"
#include "eval/explainer.h"
#include "eval/metrics.h"
#include "train/report/chart.h"
#include "train/trainer.h"

namespace rowmill::train {

// A user of a recommender, with some of their items.
struct SampleList {
  std::string user;
  std::vector<std::string> had;
  std::vector<std::string> recommended;
};

struct ReportExtras {
  // Of the last examples trained on.
  eval::Metrics recent;
  // Some nodes' embeddings in two dimensions, by label.
  std::vector<Series> picture;
  std::vector<SampleList> lists;
  // On the same examples as the report's scores.
  std::optional<eval::Importance> importance;
  // Of the model that this one has replaced, on the validation set.
  std::optional<eval::Metrics> previous;
  // If the task lists none, they are the patterns as they were given.
  std::vector<std::string> inputs;
  std::vector<std::string> description;
  std::vector<std::string> warnings;
};

// A self-contained page about a finished run. Its figures and plots use the test rows, or else the
// rows that judged the epochs, or else the recent ones.
std::string RenderReport(const TrainResult& result, const ReportExtras& extras);

// report.html in the folder, or another name if the user has a file of that one.
std::string ReportPath(const checkpoint::SaveFolder& folder);

}  // namespace rowmill::train
