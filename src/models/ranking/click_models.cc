#include "models/ranking/click_models.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/random.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

constexpr size_t kBottomWidth = 64;  // DLRM's hidden layer for the numbers.
constexpr double kMaxDim = 4096;
constexpr float kVectorScale = 0.01F;
constexpr size_t kMaxLayerWeights = size_t{1} << 28;

// Adds layers to an architecture. Each method returns the new layer's whole output.
class Builder {
 public:
  Builder(const data::Schema& schema, const std::vector<size_t>& table_dims)
      : model_{.fields = FieldsOf(schema),
               .table_dims = table_dims,
               .dim = std::ranges::max(table_dims),
               .dense_features = schema.NumberColumns().size(),
               .objective = {.task = schema.target.task,
                             .offset = -Log(schema.target.negative_rate)}},
        outputs_(schema.target.outputs()),
        range_fields_(static_cast<size_t>(
            std::ranges::count(schema.columns, data::ColumnKind::kNumeric, &data::Column::kind))),
        input_(Add({&nn::kInputLayer, model_.vectors_width() + model_.dense_features})) {}

  size_t dim() const { return model_.dim; }
  size_t outputs() const { return outputs_; }
  nn::Slice input() const { return input_; }
  nn::Slice vectors() const { return input_.Sub(0, model_.vectors_width()); }
  nn::Slice dense_features() const { return input_.Sub(vectors().width, model_.dense_features); }
  // DeepFM's tower skips the vectors of the numeric columns' ranges, which come first.
  nn::Slice input_without_ranges() const {
    return input_.Sub(range_fields_ * model_.dim, input_.width - range_fields_ * model_.dim);
  }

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
                .relu = relu});
  }

  // The tower that --hidden describes.
  nn::Slice Deep(nn::Slice input, const ModelOptions& options) {
    for (size_t i = 0; i < options.hidden.size(); ++i) {
      const auto width = static_cast<size_t>(options.hidden[i]);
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
    return Add({&nn::kConcatLayer, a.width + b.width, {a, b}});
  }

  nn::Slice Output(nn::Slice input) { return Linear(input, outputs_, "output"); }

  // A factorisation machine's term. One number cannot tell classes apart, so they each weigh the
  // vectors' columns in their own way.
  nn::Slice Pairs() {
    if (outputs_ > 1)
      return Linear(Add({&nn::kIdPairsLayer, dim(), {vectors()}}), outputs_, "pairs");
    const bool has_lists = std::ranges::count(model_.fields, nn::FieldSpec::Reduction::kSum,
                                              &nn::FieldSpec::reduction) != 0;
    return Add({has_lists ? &nn::kIdPairsLayer : &nn::kPairSumLayer, 1, {vectors()}});
  }

  nn::Architecture Finish(std::vector<nn::Slice> terms, std::vector<double> constant) {
    Add({.kind = &nn::kSumLayer,
         .width = outputs_,
         .inputs = std::move(terms),
         .constant = std::move(constant)});
    model_.AddLabelHead();
    return std::move(model_);
  }

 private:
  nn::Architecture model_;
  size_t outputs_;
  size_t range_fields_;
  nn::Slice input_;
};

// LR, with a factorisation machine's pairs, a tower, or both.
std::vector<nn::Slice> WideFamily(Builder& b, const ModelOptions& options) {
  std::vector<nn::Slice> terms = {b.Add({&nn::kFirstOrderLayer, b.outputs()}),
                                  b.Linear(b.dense_features(), b.outputs(), "wide")};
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
  return b.Output(b.Concat(x, b.Deep(x0, options)));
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
       .help = "deepfm (default), lr, fm, wide-deep, dcn or dlrm",
       .choices = {"deepfm", "lr", "fm", "wide-deep", "dcn", "dlrm"}},
      {"dim", &dim, "N", "The width of an id's vector. Default: 16", 1, kMaxDim},
      {"column-dim", &column_dim, "COL=N,...", "Another width for these columns"},
      {"hidden", &hidden, "N,N,...", "The widths of the tower's layers. Default: 400,400,400", 1,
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
  if (model.empty()) model = "deepfm";
  if (!dim) dim = 16;
  if (hidden.empty()) hidden = {400, 400, 400};
  if (!cross_layers) cross_layers = 2;
  if (!has_tower() && (layer_norm || dropout > 0))
    throw InputError("{} has no tower, so it cannot take --layer-norm or --dropout", model);
}

nn::Architecture DescribeClickModel(const ModelOptions& options, const data::Schema& schema,
                                    std::vector<double> priors) {
  Builder builder(schema, TableDims(options, schema));
  std::vector<nn::Slice> terms = options.model == "dcn"    ? std::vector{Dcn(builder, options)}
                                 : options.model == "dlrm" ? std::vector{Dlrm(builder, options)}
                                                           : WideFamily(builder, options);
  return builder.Finish(std::move(terms), std::move(priors));
}

std::vector<nn::FieldSpec> FieldsOf(const data::Schema& schema) {
  using enum nn::FieldSpec::Reduction;
  const auto is_list = [&](size_t i) { return schema.columns[i].kind == data::ColumnKind::kList; };
  std::vector<nn::FieldSpec> fields;
  for (const auto& [index, table] : schema.Fields()) {
    const data::Column& column = schema.columns[index];
    const bool ragged = is_list(index) || std::ranges::any_of(column.parts, is_list);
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
