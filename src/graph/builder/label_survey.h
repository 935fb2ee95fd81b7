// Tells labels that are amounts, such as prices or ages, from those that number classes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "table/keys/key.h"

namespace rowmill::graph {

class LabelSurvey {
 public:
  // For a label that is a number.
  void Add(table::Key node, double number);

  // `names` are the distinct labels, of any kind, and `column` is their column's name.
  bool AreAmounts(std::span<const std::string> names, const std::string& column);
  // Their mean and their deviation, which is never 0.
  std::vector<double> Scale() const;

 private:
  std::vector<table::Key> nodes_;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace rowmill::graph
