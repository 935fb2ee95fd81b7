// Judges the kind and the rules of each column from a sample. docs/input.md states the rules.

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/cells/cells.h"
#include "data/schema/schema.h"

namespace rowmill::data {

// What separates the ids in a column of texts, if they are lists. `chosen` says that they are.
std::optional<char> ListSeparator(const Cells& sample, size_t column, bool chosen);

// Whether a column numbers the rows, as the index that pandas saves does.
bool CountsRows(const Cells& sample, std::span<const Record> records, size_t column,
                const std::string& name);

class ColumnJudge {
 public:
  // Judges by these `rows` of the sample, whose cells are text. The input has about `records`.
  ColumnJudge(const Cells& sample, std::vector<size_t> rows, uint64_t records, const Schema& schema,
              std::vector<std::string> missing);

  // Without `chosen`, the column's kind is kCategorical so far.
  void Fit(Column& column, size_t index, bool chosen, bool may_be_time) const;

  // The parts of a time that vary.
  std::vector<TimePart> PartsOf(const Column& time, size_t index) const;

  // Frequencies are kept away from 0 and 1.
  std::vector<double> Priors(const Schema& schema, const Target& target) const;

  // The share of a column's cells that could be labels.
  double ShareLikeLabels(const Target& target, size_t index) const;

 private:
  // Some of the rows, evenly spread. If they show few values of the column, all the rows.
  std::span<const size_t> RowsFor(size_t index) const;
  double MissingShare(const Column& column, size_t index) const;
  double WeightAt(const Column& column, size_t row, size_t index) const;
  bool HoldsTimes(const Column& column, size_t index) const;
  void FitList(Column& column, size_t index) const;
  void FitNumbers(Column& column, size_t index, bool chosen) const;
  void FitIds(std::span<const std::string_view> cells, CellRules& rules) const;

  const Cells& cells_;
  std::vector<size_t> rows_;
  std::vector<size_t> some_rows_;
  uint64_t records_;
  std::vector<std::string> missing_;
  std::vector<std::optional<float>> labels_;
};

}  // namespace rowmill::data
