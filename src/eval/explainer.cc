#include "eval/explainer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "data/batch/count_keys.h"
#include "kernels/elementwise.h"

namespace rowmill::eval {
namespace {

// All that the network reads of a batch.
data::Batch FeaturesOf(const data::Batch& batch) {
  return {.examples = batch.examples,
          .labels = batch.labels,
          .dense_features = batch.dense_features,
          .fields = batch.fields,
          .counted = batch.counted};
}

void CopyColumn(const ExplainedColumn& column, const data::Batch& from, data::Batch& to) {
  for (const size_t field : column.fields) to.fields[field] = from.fields[field];
  if (const std::optional<size_t> number = column.dense_feature) {
    kernels::Copy(from.dense_features.view().Cols(*number, 1),
                  to.dense_features.view().Cols(*number, 1));
  }
}

// Gives each example the column's values of the one after it, and the last those of the first.
void PassOn(const ExplainedColumn& column, data::Batch& batch) {
  for (const size_t field : column.fields) {
    auto& [positions, offsets, factors] = batch.fields[field];
    const uint32_t first_size = offsets.empty() ? 1 : offsets[1];
    std::rotate(positions.begin(), positions.begin() + first_size, positions.end());
    if (!factors.empty()) std::rotate(factors.begin(), factors.begin() + first_size, factors.end());
    for (size_t i = 0; i + 1 < offsets.size(); ++i) offsets[i] = offsets[i + 1] - first_size;
  }
  if (!column.dense_feature) return;
  const Matrix numbers = batch.dense_features.view().Cols(*column.dense_feature, 1);
  for (size_t i = 0; i + 1 < numbers.rows; ++i) std::swap(numbers[i][0], numbers[i + 1][0]);
}

// In scoring, an id without a row reads as zeros.
bool HasNewId(const data::FieldIds& ids, ConstMatrix rows, size_t example) {
  return std::ranges::any_of(ids.bags().From(example).Positions(1), [&](uint32_t row) {
    return std::all_of(rows[row], rows[row] + rows.cols, [](float weight) { return weight == 0; });
  });
}

}  // namespace

std::vector<ExplainedColumn> ExplainedColumns(const data::Schema& schema) {
  std::map<size_t, ExplainedColumn> by_place;
  const std::vector<data::Schema::Field> fields = schema.Fields();
  for (size_t field = 0; field < fields.size(); ++field) {
    const data::Column& own = schema.columns[fields[field].column];
    const bool is_part = own.kind == data::ColumnKind::kTimePart;
    const size_t place = is_part ? own.parts[0] : fields[field].column;
    ExplainedColumn& column = by_place[place];
    column.name = schema.columns[place].name;
    column.fields.push_back(field);
    for (size_t set = 0; set < schema.counted.size(); ++set) {
      if (std::ranges::count(schema.counted[set].columns, fields[field].column) != 0 &&
          std::ranges::count(column.counted_sets, set) == 0) {
        column.counted_sets.push_back(set);
      }
    }
    column.has_ids = own.has_ids() || own.kind == data::ColumnKind::kCross;
  }
  const std::vector<size_t> numbers = schema.NumberColumns();
  for (size_t i = 0; i < numbers.size(); ++i) by_place[numbers[i]].dense_feature = i;
  std::vector<ExplainedColumn> columns;
  columns.reserve(by_place.size());
  for (auto& [place, column] : by_place) columns.push_back(std::move(column));
  return columns;
}

ShuffledCounts ShuffleCounts(const data::Schema& schema, data::Batch& batch) {
  const data::CountKeys keys(schema);
  data::Batch shuffled = FeaturesOf(batch);
  ShuffledCounts all;
  for (const ExplainedColumn& column : ExplainedColumns(schema)) {
    std::vector<data::CountedIds>& own = all.emplace_back();
    if (column.counted_sets.empty() || batch.examples == 0) continue;
    PassOn(column, shuffled);
    for (const size_t set : column.counted_sets)
      keys.Append(set, shuffled.fields, batch.tables, batch.tables.back().keys, own.emplace_back());
    CopyColumn(column, batch, shuffled);
  }
  return all;
}

// The columns become known one by one, first to last, and then unknown again in the same order. A
// column gets the mean of its two changes, which is its Shapley value if columns meet only in
// pairs.
MatrixBuffer Contributions(const data::Schema& schema, size_t label, nn::Network& network,
                           const data::Batch& batch, std::span<const MatrixBuffer> weights,
                           ConstMatrix outputs) {
  const std::vector<ExplainedColumn> columns = ExplainedColumns(schema);
  const std::vector<data::Schema::Field> fields = schema.Fields();
  std::vector<size_t> chosen(batch.examples, label);
  for (size_t i = 0; i < chosen.size() && schema.targets.size() == 1; ++i) {
    const std::span row(outputs[i], outputs.cols);
    chosen[i] = static_cast<size_t>(std::ranges::max_element(row) - row.begin());
  }
  // Each sparse table gets a last row of zeros, at which the unknown ids point.
  std::vector<MatrixBuffer> padded(weights.begin(), weights.end());
  for (size_t table = 0; table < batch.tables.size(); ++table) {
    const ConstMatrix rows = weights[table].view();
    padded[table].Resize(rows.rows + 1, rows.cols);
    kernels::Copy(rows, padded[table].view().Rows(0, rows.rows));
    kernels::Zero(padded[table].view().Rows(rows.rows, 1));
  }
  data::Batch unknown = FeaturesOf(batch);
  kernels::Zero(unknown.dense_features.view());
  for (size_t field = 0; field < fields.size(); ++field)
    std::ranges::fill(unknown.fields[field].positions, weights[fields[field].table].view().rows);
  for (data::CountedIds& ids : unknown.counted) {
    ids = {.first_key = batch.tables.back().keys.size(),
           .keys = 1,
           .positions = Buffer<uint32_t>(batch.examples, 0)};
  }
  // A combination is known once all its columns are.
  std::vector<size_t> unknown_parts(batch.counted.size());
  for (const ExplainedColumn& column : columns) {
    for (const size_t set : column.counted_sets) ++unknown_parts[set];
  }

  const data::Target& target = schema.targets[label];
  const bool is_scaled = target.task == data::Task::kRegression;
  data::Batch partly = FeaturesOf(unknown);
  const auto scores = [&] {
    network.Predict(partly, padded);
    std::vector<double> all(chosen.size());
    for (size_t i = 0; i < all.size(); ++i) {
      const double output = network.logits()[i][chosen[i]];
      all[i] = is_scaled ? target.center + target.spread * output : output;
    }
    return all;
  };
  MatrixBuffer buffer;
  buffer.Resize(batch.examples, 1 + columns.size());
  const Matrix result = buffer.view();
  kernels::Zero(result);
  std::vector<double> before = scores();
  for (size_t i = 0; i < before.size(); ++i) result[i][0] = static_cast<float>(before[i]);
  for (const bool becomes_known : {true, false}) {
    for (size_t c = 0; c < columns.size(); ++c) {
      CopyColumn(columns[c], becomes_known ? batch : unknown, partly);
      for (const size_t set : columns[c].counted_sets) {
        becomes_known ? --unknown_parts[set] : ++unknown_parts[set];
        partly.counted[set] = (unknown_parts[set] == 0 ? batch : unknown).counted[set];
      }
      std::vector<double> after = scores();
      for (size_t i = 0; i < after.size(); ++i)
        result[i][1 + c] +=
            static_cast<float>((after[i] - before[i]) * (becomes_known ? 0.5 : -0.5));
      before = std::move(after);
    }
  }
  return buffer;
}

void ImportanceMeter::Mean::Add(double value, double weight) {
  weights += weight;
  squared_weights += weight * weight;
  sum += weight * value;
  squares += weight * value * value;
}

std::optional<double> ImportanceMeter::Mean::value() const {
  return weights > 0 ? std::optional(sum / weights) : std::nullopt;
}

double ImportanceMeter::Mean::standard_error() const {
  if (!(weights > 0)) return 0;
  const double variance = std::max(squares / weights - sum * sum / (weights * weights), 0.0);
  return std::sqrt(variance * squared_weights) / weights;
}

ImportanceMeter::ImportanceMeter(const data::Schema& schema, size_t label, nn::Objective objective,
                                 nn::Network& network)
    : columns_(ExplainedColumns(schema)),
      fields_(schema.Fields()),
      label_(label),
      labels_(schema.targets.size()),
      objective_(objective),
      network_(network),
      sums_(columns_.size()) {}

std::vector<double> ImportanceMeter::Losses(const data::Batch& batch,
                                            std::span<const MatrixBuffer> weights) {
  network_.Predict(batch, weights);
  const ConstMatrix outputs = network_.logits();
  std::vector<float> unused(outputs.cols);
  std::vector<double> losses(batch.examples);
  for (size_t i = 0; i < losses.size(); ++i) {
    const float label = batch.labels.view()[i][label_];
    const std::span own = nn::OutputsOf(label_, labels_, {outputs[i], outputs.cols});
    losses[i] = std::isnan(label) ? 0 : objective_(own, label, unused);
  }
  return losses;
}

void ImportanceMeter::Add(const ImportanceSample& sample) {
  const data::Batch& batch = sample.batch;
  const std::vector<MatrixBuffer>& weights = sample.weights;
  if (batch.examples == 0) return;
  network_.SetDenseWeights(weights);
  const auto weight_of = [&](size_t i) {
    return std::isnan(batch.labels.view()[i][label_]) ? 0 : batch.WeightOf(i);
  };
  examples_ += batch.examples;
  const std::vector<double> losses = Losses(batch, weights);
  for (size_t i = 0; i < losses.size(); ++i) loss_.Add(losses[i], weight_of(i));

  data::Batch shuffled = FeaturesOf(batch);
  for (size_t c = 0; c < columns_.size(); ++c) {
    const ExplainedColumn& column = columns_[c];
    PassOn(column, shuffled);
    for (size_t i = 0; i < column.counted_sets.size(); ++i)
      shuffled.counted[column.counted_sets[i]] = sample.shuffled_counts[c][i];
    const std::vector<double> worse = Losses(shuffled, weights);
    for (const size_t set : column.counted_sets) shuffled.counted[set] = batch.counted[set];
    CopyColumn(column, batch, shuffled);
    const size_t field = column.fields[0];
    for (size_t i = 0; i < losses.size(); ++i) {
      sums_[c].rise.Add(worse[i] - losses[i], weight_of(i));
      if (!column.has_ids) continue;
      const bool is_new = HasNewId(batch.fields[field], weights[fields_[field].table].view(), i);
      (is_new ? sums_[c].loss_if_new : sums_[c].loss_if_known).Add(losses[i], weight_of(i));
    }
  }
}

Importance ImportanceMeter::Result() const {
  Importance result{.examples = examples_, .loss = loss_.value().value_or(0)};
  for (size_t c = 0; c < columns_.size(); ++c) {
    const auto& [rise, loss_if_new, loss_if_known] = sums_[c];
    result.columns.push_back({.name = columns_[c].name,
                              .importance = rise.value().value_or(0),
                              .standard_error = rise.standard_error(),
                              .loss_if_new = loss_if_new.value(),
                              .loss_if_known = loss_if_known.value()});
    if (columns_[c].has_ids && loss_.weights > 0)
      result.columns.back().new_share = loss_if_new.weights / loss_.weights;
  }
  std::ranges::stable_sort(result.columns, std::greater(), &Importance::Column::importance);
  return result;
}

}  // namespace rowmill::eval
