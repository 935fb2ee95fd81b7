#include "models/ranking/click_models.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/knob.h"
#include "base/math.h"
#include "base/random.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

constexpr size_t kBottomWidth = 64;  // DLRM's hidden layer for the numbers.
constexpr size_t kExperts = 4;
constexpr size_t kAttentionWidth = 16;
constexpr double kMaxDim = 4096;
constexpr float kVectorScale = 0.01F;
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
  std::vector<kernels::CountPrior> priors;
  for (size_t i = 0; i < outputs.size() && !schema.counted.empty(); ++i) {
    const data::Task task = schema.targets[schema.targets.size() == 1 ? 0 : i].task;
    if (task == data::Task::kRegression) {
      priors.push_back({.is_rate = false, .examples = 2});
      continue;
    }
    const double rate = std::clamp(
        task == data::Task::kBinary ? Sigmoid(outputs[i]) : Exp(outputs[i]), 1e-12, 1 - 1e-6);
    priors.push_back({.mean = static_cast<float>(rate),
                      .examples = static_cast<float>(Knob("KAPPA", 2) / std::pow(4 * rate * (1 - rate), Knob("GAMMA", 1)))});
  }
  return priors;
}

// Adds layers to an architecture. Each method returns the new layer's whole output.
class Builder {
 public:
  Builder(const data::Schema& schema, const std::vector<size_t>& table_dims, std::vector<double> priors)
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

  size_t dim() const { return model_.dim; }
  size_t outputs() const { return outputs_; }
  nn::Slice input() const { return input_; }
  nn::Slice vectors() const { return input_.Sub(0, model_.vectors_width()); }
  nn::Slice dense_features() const { return input_.Sub(vectors().width, model_.dense_features); }
  // DeepFM's tower skips the vectors of the numeric columns' ranges, which come first.
  nn::Slice input_without_ranges() const {
    return input_.Sub(range_fields_ * model_.dim, input_.width - range_fields_ * model_.dim);
  }

  nn::Slice numbers() const { return input_.Sub(vectors().width, model_.numbers_width()); }
  nn::Slice Add(nn::LayerSpec layer) { return model_.Append(std::move(layer)); }

  nn::Slice Linear(nn::Slice input, size_t width, std::string table, bool relu = false) {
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

  // The tower that --hidden describes. With several labels, its last layer is the experts'.
  nn::Slice Deep(nn::Slice input, const ModelOptions& options) {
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

  nn::Slice Concat(nn::Slice a, nn::Slice b) {
    return Add({.kind = &nn::kConcatLayer, .width = a.width + b.width, .inputs = {a, b}, .axis = AxisOf(a)});
  }

  // From a tower, and from what may stand `beside` it. Each of several labels has a gate that mixes
  // the tower's experts for it, as in MMoE.
  nn::Slice Output(nn::Slice tower, std::optional<nn::Slice> beside = std::nullopt) {
    const auto joined = [&](nn::Slice own) { return beside ? Concat(*beside, own) : own; };
    if (experts() == 1) return Linear(joined(tower), outputs_, "output");
    const nn::Slice gates = Linear(gate_input_, outputs_ * experts(), "gates");
    std::vector<nn::Slice> each;
    for (size_t i = 0; i < outputs_; ++i) {
      const nn::Slice mixed = Add({.kind = &nn::kMixtureLayer,
                                   .width = tower.width / experts(),
                                   .inputs = {tower, gates.Sub(i * experts(), experts())}});
      each.push_back(Linear(joined(mixed), 1, fmt::format("output.{}", i)));
    }
    return Add({&nn::kConcatLayer, outputs_, std::move(each)});
  }

  // A factorisation machine's term. One number cannot tell classes apart, so they each weigh the
  // vectors' columns in their own way.
  nn::Slice Pairs() {
    if (outputs_ > 1)
      return Linear(Add({&nn::kIdPairsLayer, dim(), {vectors()}}), outputs_, "pairs");
    const bool has_lists = std::ranges::count(model_.fields, nn::FieldSpec::Reduction::kSum,
                                              &nn::FieldSpec::reduction) != 0;
    return Add({has_lists ? &nn::kIdPairsLayer : &nn::kPairSumLayer, 1, {vectors()}});
  }

  // The sum is a label's logit. For one that implies another, it is that given the other (ESMM).
  nn::Architecture Finish(std::vector<nn::Slice> terms) {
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
    if (implies) Add({&nn::kConcatLayer, outputs_, std::move(each)});
    model_.AddLabelHeads();
    return std::move(model_);
  }

 private:
  size_t experts() const { return schema_.targets.size() == 1 ? 1 : kExperts; }

  nn::Slice LogitOf(size_t label, nn::Slice sum) {
    const std::optional<size_t> other = schema_.targets[label].implies;
    return other ? Add({&nn::kBothLayer, 1, {LogitOf(*other, sum), sum.Sub(label, 1)}})
                 : sum.Sub(label, 1);
  }

  // As in DIN, a small network scores each item of a history by how it matches the query. The
  // tower gets the items' mean by those scores, and how often and how lately the query was one.
  nn::Slice WithHistories(nn::Slice input) {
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
      const nn::Slice values = Concat(items, hidden);
      parts.push_back(Add({&nn::kAttendLayer, values.width, {values, score}}));
      const nn::Slice repeats = match.Sub(width + nn::kRecencies, 1 + nn::kRecencies);
      parts.push_back(Add({&nn::kSumItemsLayer, repeats.width, {repeats}}));
    }
    size_t width = 0;
    for (const nn::Slice part : parts) width += part.width;
    return parts.size() == 1 ? input : Add({&nn::kConcatLayer, width, std::move(parts)});
  }

  nn::Axis AxisOf(nn::Slice input) const { return model_.layers[input.layer].axis; }

  nn::Architecture model_;
  const data::Schema& schema_;
  const std::vector<double> priors_;
  size_t outputs_;
  size_t range_fields_;
  nn::Slice input_;
  nn::Slice gate_input_;  // What the experts read.
};

// LR, with a factorisation machine's pairs, a tower, or both.
std::vector<nn::Slice> WideFamily(Builder& b, const ModelOptions& options) {
  std::vector<nn::Slice> terms = {b.Add({&nn::kFirstOrderLayer, b.outputs()}),
                                  b.Linear(b.dense_features(), b.outputs(), "wide")};
  if (options.counts()) {
    if (!Knob("FO", 1)) terms.erase(terms.begin());
    if (Knob("FM", 1)) terms.push_back(b.Pairs());
    if (Knob("LIN", 0)) terms.push_back(b.Linear(b.numbers(), b.outputs(), "skip"));
    terms.push_back(b.Output(b.Deep(Knob("VEC", 1) ? b.input_without_ranges() : b.numbers(), options)));
    return terms;
  }
  if (options.model == "fm" || options.model == "deepfm") terms.push_back(b.Pairs());
  if (options.has_tower()) {
    const nn::Slice input = options.model == "deepfm" ? b.input_without_ranges() : b.input();
    terms.push_back(b.Output(b.Deep(input, options)));
  }
  return terms;
}

// DCNv2's parallel form, with full-rank cross layers.
nn::Slice Dcn(Builder& b, const ModelOptions& options) {
  const nn::Slice x0 = b.input();
  nn::Slice x = x0;
  for (int64_t i = 0; i < options.cross_layers; ++i) {
    x = b.Add(
        {&nn::kCrossLayer, x0.width, {x0, b.Linear(x, x0.width, fmt::format("cross.{}", i)), x}});
  }
  return b.Output(b.Deep(x0, options), x);
}

nn::Slice Dlrm(Builder& b, const ModelOptions& options) {
  if (b.vectors().width == b.dim() && b.dense_features().width == 0) {
    throw InputError(
        "dlrm learns from pairs of columns, and this input has only one. Choose another --model");
  }
  const nn::Slice hidden = b.Linear(b.dense_features(), kBottomWidth, "bottom.0", /*relu=*/true);
  const nn::Slice bottom = b.Linear(hidden, b.dim(), "bottom.1", /*relu=*/true);
  const nn::Slice stack = b.Concat(bottom, b.vectors());
  const size_t count = stack.width / b.dim();
  const nn::Slice dots = b.Add({&nn::kPairDotsLayer, count * (count - 1) / 2, {stack}});
  return b.Output(b.Deep(b.Concat(bottom, dots), options));
}

std::vector<size_t> TableDims(const ModelOptions& options, const data::Schema& schema) {
  std::vector<size_t> dims(schema.TableColumns().size(), static_cast<size_t>(options.dim.value()));
  for (const std::string_view choice : options.column_dim) {
    const size_t equals = choice.rfind('=');
    const double dim = data::ParseNumber(choice.substr(equals + 1)).value_or(0);
    if (equals == choice.npos || !(dim >= 1 && dim <= kMaxDim) || dim != std::floor(dim)) {
      throw InputError("--column-dim is '{}', but must be like user=32, with a width from 1 to {}",
                       Printable(choice), kMaxDim);
    }
    dims[schema.TableNamed(choice.substr(0, equals), "column-dim")] = static_cast<size_t>(dim);
  }
  if (options.model == "lr") std::ranges::fill(dims, 0);
  return dims;
}

}  // namespace

OptionList ModelOptions::List() {
  return {
      {.name = "model",
       .target = &model,
       .placeholder = "NAME",
       .help = "deep-counts (default), deepfm, lr, fm, wide-deep, dcn or dlrm",
       .choices = {"deep-counts", "deepfm", "lr", "fm", "wide-deep", "dcn", "dlrm"}},
      {"dim", &dim, "N", "The width of an id's vector. Default: 16", 1, kMaxDim},
      {"column-dim", &column_dim, "COL=N,...", "Another width for these columns"},
      {"hidden", &hidden, "N,N,...", "The widths of the tower's layers. Default: 128,64 for deep-counts, else 400,400,400", 1,
       65536},
      {"cross-layers", &cross_layers, "N", "How many cross layers dcn has. Default: 2", 1, 16},
      {"layer-norm", &layer_norm, "", "Normalise the output of each of the tower's layers"},
      {"dropout", &dropout, "P", "In training, drop this share of the tower's outputs. Default: 0",
       0, 0.95},
  };
}

std::vector<std::string> ModelOptions::UnusedFlags() const {
  std::vector<std::string> flags;
  if (model == "lr" && dim) flags.emplace_back("--dim");
  if (model == "lr" && !column_dim.empty()) flags.emplace_back("--column-dim");
  if (!has_tower() && !hidden.empty()) flags.emplace_back("--hidden");
  if (model != "dcn" && cross_layers) flags.emplace_back("--cross-layers");
  return flags;
}

void ModelOptions::Complete() {
  if (model.empty()) model = "deep-counts";
  if (!dim) dim = 16;
  if (hidden.empty() && counts()) hidden = {128, 64};
  if (hidden.empty()) hidden = {400, 400, 400};
  if (!cross_layers) cross_layers = 2;
  if (!has_tower() && (layer_norm || dropout > 0))
    throw InputError("{} has no tower, so it cannot take --layer-norm or --dropout", model);
}

nn::Architecture DescribeClickModel(const ModelOptions& options, const data::Schema& schema,
                                    std::vector<double> priors) {
  const auto is_history = [](const data::Column& column) { return column.query.has_value(); };
  if (!options.has_tower() && std::ranges::any_of(schema.columns, is_history))
    throw InputError("{} has no tower, so it cannot take --history", options.model);
  Builder builder(schema, TableDims(options, schema), std::move(priors));
  std::vector<nn::Slice> terms = options.model == "dcn"    ? std::vector{Dcn(builder, options)}
                                 : options.model == "dlrm" ? std::vector{Dlrm(builder, options)}
                                                           : WideFamily(builder, options);
  return builder.Finish(std::move(terms));
}

std::vector<nn::FieldSpec> FieldsOf(const data::Schema& schema) {
  using enum nn::FieldSpec::Reduction;
  std::vector<nn::FieldSpec> fields;
  for (const auto& [index, table] : schema.Fields()) {
    const data::Column& column = schema.columns[index];
    const bool ragged = schema.HasManyIds(index);
    fields.push_back({table, !ragged ? kOne : column.pooling == data::Pooling::kMax ? kMax : kSum});
  }
  return fields;
}

std::vector<table::TableSpec> TablesFor(const nn::Architecture& architecture,
                                        const data::Schema& schema, uint64_t seed,
                                        const table::Optimizer& sparse,
                                        const table::Optimizer& dense) {
  std::vector<table::TableSpec> tables;
  // By place and not by name, so that a header does not change the model.
  const auto next_seed = [&] { return Random(seed, Purpose::kInitialRow).At(tables.size()); };
  for (const size_t column : schema.TableColumns()) {
    const size_t dim = architecture.table_dims[tables.size()];
    tables.push_back(
        {.name = schema.columns[column].name,
         .width = dim + architecture.first_order_width(),
         .initializer = {.seed = next_seed(), .scale = kVectorScale, .random_width = dim},
         .optimizer = sparse});
    tables.back().optimizer.vector_width = dim;
  }
  if (architecture.has_counts()) {
    tables.push_back({.name = "counts",
                      .width = 2 * architecture.outputs(),
                      .optimizer = {.rule = kernels::Rule::kCount,
                                    .schedule = {.earlier_steps = sparse.schedule.earlier_steps}}});
  }
  for (const nn::LayerSpec& layer : architecture.layers) {
    if (layer.kind->parameters == nullptr) continue;
    const auto [rows, range] = layer.kind->parameters(layer);
    const table::Initializer random{
        .seed = next_seed(), .scale = range, .random_width = range == 0 ? 0 : layer.width};
    table::TableSpec& table = tables.emplace_back(table::TableSpec{.name = layer.table,
                                                                   .width = layer.width,
                                                                   .dense_rows = rows,
                                                                   .initializer = random,
                                                                   .optimizer = dense});
    if (layer.table != "wide") continue;
    // The numbers' own weights belong to the linear model. They move in every step, so they are
    // slowed down, the more so the more ids there are to do the explaining.
    const double share = static_cast<double>(architecture.dense_features) /
                         static_cast<double>(architecture.fields.size());
    table.initializer = {};
    table.optimizer = sparse;
    table.optimizer.rate *= std::max(0.1, share * share);
  }
  return tables;
}

}  // namespace rowmill::models
