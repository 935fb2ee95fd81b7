#include "graph/builder/label_survey.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "data/cells/values.h"

namespace rowmill::graph {

void LabelSurvey::Add(table::Key node, double number) {
  nodes_.push_back(node);
  const double distance = number - mean_;
  mean_ += distance / static_cast<double>(nodes_.size());
  squares_ += distance * (number - mean_);
}

// The rule is that of click models, except that a column which is named like a label may number any
// count of classes from 0 or 1.
bool LabelSurvey::AreAmounts(std::span<const std::string> names, const std::string& column) {
  constexpr size_t kFewIntegers = 10;
  constexpr size_t kFewInARow = 32;
  constexpr uint64_t kFewestInAClass = 3;
  std::vector<double> numbers;
  for (const std::string& name : names) {
    if (const std::optional<double> number = data::ParseNumber(name)) numbers.push_back(*number);
  }
  // A stray word does not make classes of amounts.
  if (numbers.size() <= 2 || numbers.size() * 10 < names.size() * 9) return false;
  if (std::ranges::any_of(numbers, [](double x) { return x != std::floor(x); })) return true;
  if (numbers.size() <= kFewIntegers) return false;
  std::ranges::sort(nodes_);
  if (std::ranges::adjacent_find(nodes_) != nodes_.end()) return false;  // A node has several.

  const auto [lowest, highest] = std::ranges::minmax(numbers);
  const auto count = static_cast<double>(numbers.size());
  if (numbers.size() <= kFewInARow && highest - lowest < count) return false;
  // Euler 1's features are called float0 and uint64_0.
  constexpr std::array kLabelWords = {"label", "class", "categ", "float", "uint64"};
  const bool is_named_so = std::ranges::any_of(
      kLabelWords, [&](const char* word) { return Lower(column).find(word) != column.npos; });
  const bool are_numbered = std::abs(lowest) <= 1 && (highest - lowest) * 0.8 < count;
  return !is_named_so || !are_numbered || nodes_.size() < kFewestInAClass * numbers.size();
}

std::vector<double> LabelSurvey::Scale() const {
  return {mean_, squares_ > 0 ? std::sqrt(squares_ / static_cast<double>(nodes_.size())) : 1};
}

}  // namespace rowmill::graph
