#include "models/ranking/layer_builder.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

constexpr size_t kExperts = 4;
constexpr size_t kAttentionWidth = 16;
constexpr size_t kMaxLayerWeights = size_t{1} << 28;

std::vector<nn::Objective> ObjectivesOf(const data::Schema& schema) {
  std::vector<nn::Objective> objectives;
  objectives.reserve(schema.targets.size());
  for (const data::Target& target : schema.targets) {
    objectives.push_back(
        {.task = target.task, .offset = -Log(target.negative_rate), .share = target.share});
  }
  return objectives;
}

// A rare label takes more examples to outweigh its prior.
std::vector<kernels::CountPrior> CountPriors(const data::Schema& schema,
                                             std::span<const double> outputs) {
  constexpr float kPriorExamples = 3;
  std::vector<kernels::CountPrior> priors;
  for (size_t i = 0; i < outputs.size() && !schema.counted.empty(); ++i) {
    const data::Task task = schema.targets[schema.targets.size() == 1 ? 0 : i].task;
    if (task == data::Task::kRegression) {
      priors.push_back({.is_rate = false, .examples = kPriorExamples});
      continue;
    }
    const double rate = std::clamp(
        task == data::Task::kBinary ? Sigmoid(outputs[i]) : Exp(outputs[i]), 1e-12, 1 - 1e-6);
    priors.push_back({.mean = static_cast<float>(rate),
                      .examples = static_cast<float>(kPriorExamples / (4 * rate * (1 - rate)))});
  }
  return priors;
}

}  // namespace

LayerBuilder::LayerBuilder(const data::Schema& schema, const std::vector<size_t>& table_dims,
                           std::vector<double> priors)
    : model_{.fields = FieldsOf(schema),
             .table_dims = table_dims,
             .dim = std::ranges::max(table_dims),
             .dense_features = schema.NumberColumns().size(),
             .counted_sets = schema.counted.size(),
             .count_priors = CountPriors(schema, priors),
             .objectives = ObjectivesOf(schema)},
      schema_(schema),
      priors_(std::move(priors)),
      outputs_(schema.outputs()),
      range_fields_(static_cast<size_t>(
          std::ranges::count(schema.columns, data::ColumnKind::kNumeric, &data::Column::kind))),
      input_(Add({&nn::kInputLayer, model_.vectors_width() + model_.numbers_width()})) {}

size_t LayerBuilder::experts() const { return schema_.targets.size() == 1 ? 1 : kExperts; }

nn::Slice LayerBuilder::Linear(nn::Slice input, size_t width, std::string table, bool relu) {
  if (input.width >= table::TableSpec::kMaxDenseRows || input.width * width > kMaxLayerWeights) {
    throw InputError(
        "layer '{}' would have {} x {} weights, and the limit is {}, from fewer than {} inputs. "
        "Lower --dim or --hidden, or choose --model fm",
        table, input.width, width, FormatCount(kMaxLayerWeights),
        FormatCount(table::TableSpec::kMaxDenseRows));
  }
  return Add({.kind = &nn::kLinearLayer,
              .width = width,
              .inputs = {input},
              .table = std::move(table),
              .relu = relu,
              .axis = AxisOf(input)});
}

nn::Slice LayerBuilder::Concat(const std::vector<nn::Slice>& parts) {
  if (parts.size() == 1) return parts[0];
  size_t width = 0;
  for (const nn::Slice part : parts) width += part.width;
  return Add(
      {.kind = &nn::kConcatLayer, .width = width, .inputs = parts, .axis = AxisOf(parts[0])});
}

nn::Slice LayerBuilder::Deep(nn::Slice input, const ModelOptions& options) {
  input = WithHistories(input);
  for (size_t i = 0; i < options.hidden.size(); ++i) {
    const bool is_last = i + 1 == options.hidden.size();
    const size_t width = static_cast<size_t>(options.hidden[i]) * (is_last ? experts() : 1);
    gate_input_ = input;
    input = Linear(input, width, fmt::format("tower.{}", i), /*relu=*/true);
    if (options.layer_norm) {
      input = Add({.kind = &nn::kLayerNormLayer,
                   .width = width,
                   .inputs = {input},
                   .table = fmt::format("tower.{}.norm", i)});
    }
    if (options.dropout > 0)
      input = Add({.kind = &nn::kDropoutLayer,
                   .width = width,
                   .inputs = {input},
                   .constant = {*options.dropout}});
  }
  return input;
}

// As in DIN, a small network scores each item of a history by how it matches the query. The
// tower gets the items' mean by those scores, and how often and how lately the query was one.
nn::Slice LayerBuilder::WithHistories(nn::Slice input) {
  std::vector<nn::Slice> parts = {input};
  for (size_t column = 0; column < schema_.columns.size(); ++column) {
    const std::optional<size_t> query = schema_.columns[column].query;
    if (!query) continue;
    const nn::Axis axis{nn::Axis::kItems, schema_.FieldOf(column)};
    const size_t query_field = schema_.FieldOf(*query);
    const size_t width = model_.table_dims[model_.fields[axis.index].table];
    const std::string name = fmt::format("history.{}", parts.size() / 2);
    const nn::Slice items = Add({.kind = &nn::kItemsLayer, .width = width, .axis = axis});
    const nn::Slice match = Add({.kind = &nn::kMatchLayer,
                                 .width = width + nn::kMatchExtras,
                                 .inputs = {items, input_.Sub(query_field * dim(), width)},
                                 .constant = {static_cast<double>(query_field)},
                                 .axis = axis});
    const nn::Slice hidden = Linear(match, kAttentionWidth, name, /*relu=*/true);
    const nn::Slice score = Linear(hidden, 1, name + ".score");
    const nn::Slice values = Concat({items, hidden});
    parts.push_back(Add({&nn::kAttendLayer, values.width, {values, score}}));
    const nn::Slice repeats = match.Sub(width + nn::kRecencies, 1 + nn::kRecencies);
    parts.push_back(Add({&nn::kSumItemsLayer, repeats.width, {repeats}}));
  }
  return Concat(parts);
}

nn::Slice LayerBuilder::Output(nn::Slice tower, std::optional<nn::Slice> beside) {
  const auto joined = [&](nn::Slice own) { return beside ? Concat({*beside, own}) : own; };
  if (experts() == 1) return Linear(joined(tower), outputs_, "output");
  const nn::Slice gates = Linear(gate_input_, outputs_ * experts(), "gates");
  std::vector<nn::Slice> each;
  for (size_t i = 0; i < outputs_; ++i) {
    const nn::Slice mixed = Add({.kind = &nn::kMixtureLayer,
                                 .width = tower.width / experts(),
                                 .inputs = {tower, gates.Sub(i * experts(), experts())}});
    each.push_back(Linear(joined(mixed), 1, fmt::format("output.{}", i)));
  }
  return Concat(each);
}

// One number cannot tell classes apart, so they each weigh the vectors' columns in their own way.
nn::Slice LayerBuilder::Pairs() {
  if (outputs_ > 1) return Linear(Add({&nn::kIdPairsLayer, dim(), {vectors()}}), outputs_, "pairs");
  const bool has_lists = std::ranges::count(model_.fields, nn::FieldSpec::Reduction::kSum,
                                            &nn::FieldSpec::reduction) != 0;
  return Add({has_lists ? &nn::kIdPairsLayer : &nn::kPairSumLayer, 1, {vectors()}});
}

nn::Slice LayerBuilder::LogitOf(size_t label, nn::Slice sum) {
  const std::optional<size_t> other = schema_.targets[label].implies;
  return other ? Add({&nn::kBothLayer, 1, {LogitOf(*other, sum), sum.Sub(label, 1)}})
               : sum.Sub(label, 1);
}

nn::Architecture LayerBuilder::Finish(std::vector<nn::Slice> terms) {
  std::vector<double> constant = priors_;
  bool implies = false;
  for (size_t i = 0; i < schema_.targets.size(); ++i) {
    const std::optional<size_t> other = schema_.targets[i].implies;
    if (!other) continue;
    const double share = std::min(Sigmoid(priors_[i]) / Sigmoid(priors_[*other]), 0.99);
    constant[i] = Log(share / (1 - share));
    implies = true;
  }
  const nn::Slice sum = Add({.kind = &nn::kSumLayer,
                             .width = outputs_,
                             .inputs = std::move(terms),
                             .constant = std::move(constant)});
  std::vector<nn::Slice> each;
  for (size_t i = 0; i < outputs_ && implies; ++i) each.push_back(LogitOf(i, sum));
  if (implies) Concat(each);
  model_.AddLabelHeads();
  return std::move(model_);
}

}  // namespace rowmill::models
