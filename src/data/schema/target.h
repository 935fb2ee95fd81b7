// Parses labels.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "data/schema/column_names.h"
#include "data/schema/task.h"
#include "data/source/data_options.h"
#include "data/source/record.h"

namespace rowmill::data {

// What a label column means.
struct Target {
  static constexpr size_t kMaxClasses = 1000;

  size_t column = 0;
  // With several labels: the factor on its loss, and the place of one that is 1 wherever it is.
  double share = 1;
  std::optional<size_t> implies;

  Task task = Task::kBinary;
  // For kBinary, in canonical form. Without `positive`: 1, yes or true against 0, -1, no or false.
  // Without `negative` alone: any other label is one.
  std::string positive;
  std::string negative;
  // The share of the negative examples that the training input kept.
  double negative_rate = 1;
  // For kRegression. The model learns (label - center) / spread.
  double center = 0;
  double spread = 1;
  // For kMulticlass, as they were first spelled, and their places by canonical form.
  std::vector<std::string> classes;
  TextMap<size_t> class_places;

  size_t outputs() const { return task == Task::kMulticlass ? classes.size() : 1; }
  void AddClass(std::string name);

  // 0 or 1, a scaled number, or the place of a class.
  std::optional<float> Parse(std::string_view cell) const;
  // Why `cell` was refused.
  std::string Complaint(std::string_view cell) const;
  std::string Describe() const;

  Json ToJson() const;
  static Target FromJson(const Json& json);
};

// Settles the task from the labels of some records. docs/models.md gives the rules.
Target DetectTarget(std::span<const std::string_view> labels, std::span<const Record> records,
                    const ColumnOptions& options);
// The same for one of several labels, which is binary or a number, and may be missing.
Target DetectOneOfSeveral(std::string_view name, std::span<const std::string_view> labels,
                          std::span<const Record> records, ColumnOptions options);

}  // namespace rowmill::data
