// Describes each click model as tables and layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "data/schema/schema.h"
#include "models/ranking/table_sources.h"
#include "nn/architecture.h"
#include "table/table_spec.h"

namespace rowmill::models {

struct ModelOptions {
  std::string model;
  std::optional<int64_t> dim;
  std::vector<int64_t> hidden;
  std::optional<int64_t> cross_layers;
  std::vector<std::string> column_dim;
  bool layer_norm = false;
  std::optional<double> dropout;

  OptionList List();
  // The flags that were given, and that the model has no use for. For before Complete.
  std::vector<std::string> UnusedFlags() const;
  // Gives every unset option its default.
  void Complete();
  // Whether the model reads ordered counts.
  bool counts() const { return model == "deep-counts"; }
  bool has_tower() const { return model != "lr" && model != "fm"; }
};

// `options` are complete. The untrained model gives about `priors`, one for each output.
nn::Architecture DescribeClickModel(const ModelOptions& options, const data::Schema& schema,
                                    std::vector<double> priors);

// For a model whose columns have changed since it was `earlier`. It keeps the widths of that one's
// tables, and its priors.
nn::Architecture DescribeAgain(const ModelOptions& options, const data::Schema& schema,
                               ClickModel earlier);

// The tables that each epoch starts afresh. In a model with counts, they are those in which a
// column looks up one id, and lastly that of the counts.
std::vector<size_t> RewoundTables(const nn::Architecture& architecture);

// How the network pools each of the schema's fields.
std::vector<nn::FieldSpec> FieldsOf(const data::Schema& schema);

// The tables that `architecture` needs, each with its first values and one of the two optimizers.
std::vector<table::TableSpec> TablesFor(const nn::Architecture& architecture,
                                        const data::Schema& schema, uint64_t seed,
                                        const table::Optimizer& sparse,
                                        const table::Optimizer& dense);

}  // namespace rowmill::models
