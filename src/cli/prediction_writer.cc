#include "cli/prediction_writer.h"

#include <fmt/compile.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "api/results.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "eval/explainer.h"

namespace rowmill::cli {

PredictionWriter::PredictionWriter(const std::string& path, bool as_json,
                                   const data::Schema& schema, const std::vector<std::string>& keep,
                                   bool explains)
    : out_(path), as_json_(as_json), classes_(schema.target().classes), keeps_(!keep.empty()) {
  if (schema.targets.size() > 1) labels_ = schema.OutputNames();
  if (as_json_) out_.Write(R"({"predictions":[)");
  if (!explains) return;
  for (eval::ExplainedColumn& column : eval::ExplainedColumns(schema))
    explained_.push_back(std::move(column.name));
  if (!as_json_) WriteHeader(keep);
}

void PredictionWriter::WriteHeader(const std::vector<std::string>& keep) {
  std::vector<std::string> names = keep;
  if (labels_.empty()) names.emplace_back("prediction");
  names.insert(names.end(), labels_.begin(), labels_.end());
  names.insert(names.end(), classes_.begin(), classes_.end());
  names.insert(names.end(), {"score", "base"});
  names.insert(names.end(), explained_.begin(), explained_.end());
  for (std::string& name : names) name = data::EscapeTsv(name);
  out_.Write(Join(names, "\t") + '\n');
}

void PredictionWriter::Write(const eval::Prediction& prediction) {
  const bool skipped = std::isnan(prediction.values[0]);
  line_.clear();
  if (as_json_ && examples_ + skipped_ != 0) line_ += ',';
  as_json_ ? AppendElement(prediction, skipped) : AppendLine(prediction, skipped);
  out_.Write(line_);
  ++(skipped ? skipped_ : examples_);
}

Json PredictionWriter::Finish() {
  Json summary = {{"examples", examples_}, {"skipped_lines", skipped_}};
  if (!classes_.empty()) summary["classes"] = classes_;
  if (!labels_.empty()) summary["labels"] = labels_;
  if (as_json_) out_.Write("]," + Dump(summary).substr(1) + '\n');
  out_.Finish();
  api::WarnOfSkipped(skipped_);
  return summary;
}

void PredictionWriter::AppendValues(std::span<const float> values, char separator) {
  for (const float value : values) {
    fmt::format_to(std::back_inserter(line_), FMT_COMPILE("{}"), std::isnan(value) ? NAN : value);
    line_ += separator;
  }
  line_.pop_back();
}

void PredictionWriter::AppendLine(const eval::Prediction& prediction, bool skipped) {
  if (keeps_) (line_ += prediction.kept) += '\t';
  if (!classes_.empty()) {
    const auto best = std::ranges::max_element(prediction.values) - prediction.values.begin();
    (line_ += skipped ? "" : data::EscapeTsv(classes_[static_cast<size_t>(best)])) += '\t';
  }
  AppendValues(prediction.values, '\t');
  if (!explained_.empty()) {
    line_ += '\t';
    AppendValues({&prediction.score, 1}, '\t');
    line_ += '\t';
    AppendValues(prediction.contributions, '\t');
  }
  line_ += '\n';
}

void PredictionWriter::AppendElement(const eval::Prediction& prediction, bool skipped) {
  const bool is_object = keeps_ || !explained_.empty();
  if (is_object) line_ += '{';
  if (keeps_) {
    Json kept = Json::array();
    for (const std::string_view cell : Split(prediction.kept, '\t'))
      kept.push_back(data::UnescapeTsv(cell));
    line_ += R"("keep":)" + Dump(kept) + ',';
  }
  if (is_object) line_ += R"("prediction":)";
  if (skipped) {
    line_ += "null";
  } else {
    line_ += prediction.values.size() == 1 ? "" : "[";
    AppendValues(prediction.values, ',');
    line_ += prediction.values.size() == 1 ? "" : "]";
  }
  if (!explained_.empty() && !skipped) {
    Json parts = Json::object();
    for (size_t i = 0; i < explained_.size(); ++i)
      parts[explained_[i]] = prediction.contributions[1 + i];
    line_ += fmt::format(R"(,"score":{},"base":{},"contributions":{})", prediction.score,
                         prediction.contributions[0], Dump(parts));
  }
  if (is_object) line_ += '}';
}

}  // namespace rowmill::cli
