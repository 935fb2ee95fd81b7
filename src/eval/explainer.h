// Says which columns a click model relies on, and what each adds to a prediction.
// docs/training.md describes the methods.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/batch/batch.h"
#include "data/schema/schema.h"
#include "nn/network.h"

namespace rowmill::eval {

// A column as the user knows it. A time stands for its parts, and a cross is a column of its own.
struct ExplainedColumn {
  std::string name;
  std::vector<size_t> fields;
  std::vector<size_t> counted_sets;  // Those that it is part of.
  std::optional<size_t> dense_feature;
  bool has_ids = false;
};

// In the order of the input.
std::vector<ExplainedColumn> ExplainedColumns(const data::Schema& schema);

// For each of those and each of its counted sets, the keys that arise when it is shuffled.
using ShuffledCounts = std::vector<std::vector<data::CountedIds>>;
// Adds these keys to the batch's own, so that one pull brings all their rows.
ShuffledCounts ShuffleCounts(const data::Schema& schema, data::Batch& batch);

// Labelled examples with the weights that score them, which later training does not change.
struct ImportanceSample {
  data::Batch batch;
  std::vector<MatrixBuffer> weights;
  ShuffledCounts shuffled_counts;
};

// Splits each example's score among its columns. The score is the log-odds, the value in the
// label's units, or the output for the likeliest class. There is a row for each example: the score
// when nothing is known, and then what each column adds. The network has its dense weights, and
// `outputs` are what it gives for the batch.
MatrixBuffer Contributions(const data::Schema& schema, size_t label, nn::Network& network,
                           const data::Batch& batch, std::span<const MatrixBuffer> weights,
                           ConstMatrix outputs);

struct Importance {
  struct Column {
    std::string name;
    // How much the mean loss rises when the column's values are shuffled among the examples.
    double importance = 0;
    double standard_error = 0;
    // For a column of ids: the share of examples with one that the model has not learnt, and the
    // mean loss of those and of the others.
    std::optional<double> new_share;
    std::optional<double> loss_if_new;
    std::optional<double> loss_if_known;
  };

  uint64_t examples = 0;
  double loss = 0;
  std::vector<Column> columns;  // The most important first.
};

// Measures permutation importance.
class ImportanceMeter {
 public:
  // The network must outlive this.
  ImportanceMeter(const data::Schema& schema, size_t label, nn::Objective objective,
                  nn::Network& network);

  // The examples come in random order.
  void Add(const ImportanceSample& sample);
  Importance Result() const;

 private:
  // Of values that count by their examples' weights.
  struct Mean {
    void Add(double value, double weight);
    std::optional<double> value() const;
    double standard_error() const;

    double weights = 0;
    double squared_weights = 0;
    double sum = 0;
    double squares = 0;
  };
  struct Sums {
    Mean rise;
    Mean loss_if_new;
    Mean loss_if_known;
  };

  std::vector<double> Losses(const data::Batch& batch, std::span<const MatrixBuffer> weights);

  const std::vector<ExplainedColumn> columns_;
  const std::vector<data::Schema::Field> fields_;
  const size_t label_;
  const size_t labels_;
  const nn::Objective objective_;
  nn::Network& network_;
  uint64_t examples_ = 0;
  Mean loss_;
  std::vector<Sums> sums_;
};

}  // namespace rowmill::eval
