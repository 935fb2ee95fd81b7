// Prints what `predict` has found.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "eval/scorer.h"
#include "io/output_file.h"

namespace rowmill::cli {

// Writes predictions as lines of tab-separated values, or as the elements of a JSON array.
class PredictionWriter {
 public:
  // With `explains`, the predictions have contributions, and the lines start with a header.
  PredictionWriter(const std::string& path, bool as_json, const data::Schema& schema,
                   const std::vector<std::string>& keep, bool explains);

  void Write(const eval::Prediction& prediction);
  // Returns the counts.
  Json Finish();

 private:
  void WriteHeader(const std::vector<std::string>& keep);
  void AppendValues(std::span<const float> values, char separator);
  void AppendLine(const eval::Prediction& prediction, bool skipped);
  void AppendElement(const eval::Prediction& prediction, bool skipped);

  io::OutputFile out_;
  bool as_json_;
  const std::vector<std::string>& classes_;
  std::vector<std::string> labels_;  // If there are several.
  bool keeps_;
  std::vector<std::string> explained_;  // The columns' names.
  std::string line_;
  uint64_t examples_ = 0;
  uint64_t skipped_ = 0;
};

}  // namespace rowmill::cli
