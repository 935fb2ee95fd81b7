// Decides whether a column of numbers holds quantities or ids, and how to scale it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "data/schema/schema.h"

namespace rowmill::data {

// The last word of user_id, userId or "user id", in lower case.
std::string LastWordOf(std::string_view name);
bool IsNamedLikeId(std::string_view name);

// A column of numbers as a sample shows it, beside their labels.
class NumberProfile {
 public:
  struct Observation {
    double value = 0;
    double label = 0;
  };

  // The values are finite.
  explicit NumberProfile(std::span<const Observation> observations);

  // Whether the numbers are ids, quantities or could be either. docs/input.md gives the rules.
  ColumnKind GuessKind(std::string_view name) const;
  Scaling FitScaling() const;
  // The edges of at most `ranges` ranges that hold about equal shares of the values.
  std::vector<double> Edges(size_t ranges) const;

 private:
  // The observations of one value.
  struct Run {
    double value = 0;
    double count = 0;
    double label_sum = 0;
    double label_squares = 0;
    double rank = 0;  // The share of observations below it, plus half its own.
  };

  double Quantile(double share) const;
  bool IsSpiky() const;
  bool IsUniform() const;
  double ValueEffect() const;
  double Trend() const;

  std::vector<Run> runs_;  // Ascending.
  double count_ = 0;
};

}  // namespace rowmill::data
