#include "models/ranking/click_models.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "models/ranking/layer_builder.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

constexpr size_t kBottomWidth = 64;  // DLRM's hidden layer for the numbers.
constexpr double kMaxDim = 4096;
constexpr float kVectorScale = 0.01F;

// LR, with a factorisation machine's pairs, a tower, or both.
std::vector<nn::Slice> WideFamily(LayerBuilder& b, const ModelOptions& options) {
  std::vector<nn::Slice> terms = {b.Add({&nn::kFirstOrderLayer, b.outputs()}),
                                  b.Linear(b.dense_features(), b.outputs(), "wide")};
  const bool is_deepfm = options.model == "deepfm" || options.counts();
  if (options.model == "fm" || is_deepfm) terms.push_back(b.Pairs());
  if (options.has_tower()) {
    const nn::Slice input = is_deepfm ? b.input_without_ranges() : b.input();
    terms.push_back(b.Output(b.Deep(input, options)));
  }
  return terms;
}

// DCNv2's parallel form, with full-rank cross layers.
nn::Slice Dcn(LayerBuilder& b, const ModelOptions& options) {
  const nn::Slice x0 = b.input();
  nn::Slice x = x0;
  for (int64_t i = 0; i < options.cross_layers; ++i) {
    x = b.Add(
        {&nn::kCrossLayer, x0.width, {x0, b.Linear(x, x0.width, fmt::format("cross.{}", i)), x}});
  }
  return b.Output(b.Deep(x0, options), x);
}

nn::Slice Dlrm(LayerBuilder& b, const ModelOptions& options) {
  if (b.vectors().width == b.dim() && b.dense_features().width == 0) {
    throw InputError(
        "dlrm learns from pairs of columns, and this input has only one. Choose another --model");
  }
  const nn::Slice hidden = b.Linear(b.dense_features(), kBottomWidth, "bottom.0", /*relu=*/true);
  const nn::Slice bottom = b.Linear(hidden, b.dim(), "bottom.1", /*relu=*/true);
  const nn::Slice stack = b.Concat({bottom, b.vectors()});
  const size_t count = stack.width / b.dim();
  const nn::Slice dots = b.Add({&nn::kPairDotsLayer, count * (count - 1) / 2, {stack}});
  return b.Output(b.Deep(b.Concat({bottom, dots}), options));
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

nn::Architecture Describe(const ModelOptions& options, const data::Schema& schema,
                          const std::vector<size_t>& dims, std::vector<double> priors) {
  const auto is_history = [](const data::Column& column) { return column.query.has_value(); };
  if (!options.has_tower() && std::ranges::any_of(schema.columns, is_history))
    throw InputError("{} has no tower, so it cannot take --history", options.model);
  LayerBuilder builder(schema, dims, std::move(priors));
  return builder.Finish(options.model == "dcn"    ? std::vector{Dcn(builder, options)}
                        : options.model == "dlrm" ? std::vector{Dlrm(builder, options)}
                                                  : WideFamily(builder, options));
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
      {"hidden", &hidden, "N,N,...",
       "The widths of the tower's layers. Default: 128,64 for deep-counts, else 400,400,400", 1,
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
  return Describe(options, schema, TableDims(options, schema), std::move(priors));
}

nn::Architecture DescribeAgain(const ModelOptions& options, const data::Schema& schema,
                               ClickModel earlier) {
  std::vector<size_t> dims;
  for (const size_t column : schema.TableColumns()) {
    const std::optional<size_t> table = TableOfColumn(earlier.schema, schema.columns[column].name);
    const size_t usual = options.model == "lr" ? 0 : static_cast<size_t>(options.dim.value());
    dims.push_back(table ? earlier.architecture.table_dims[*table] : usual);
  }
  nn::Architecture model = Describe(options, schema, dims, std::vector<double>(schema.outputs()));
  const auto sum_of = [](auto& layers) {
    return std::ranges::find(layers, &nn::kSumLayer, &nn::LayerSpec::kind);
  };
  sum_of(model.layers)->constant = sum_of(earlier.architecture.layers)->constant;
  if (model.has_counts()) model.count_priors = earlier.architecture.count_priors;
  return model;
}

std::vector<size_t> RewoundTables(const nn::Architecture& architecture) {
  if (!architecture.has_counts()) return {};
  std::set<size_t> tables = {architecture.counts_table()};
  for (const auto [table, reduction] : architecture.fields) {
    if (reduction == nn::FieldSpec::Reduction::kOne) tables.insert(table);
  }
  return {tables.begin(), tables.end()};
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
    std::string name = "counts";
    while (std::ranges::count(tables, name, &table::TableSpec::name) != 0) name += '_';
    tables.push_back({.name = name,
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
