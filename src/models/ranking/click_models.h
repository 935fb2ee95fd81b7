// Describes each click model as tables and layers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "data/schema/schema.h"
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

// How the network pools each of the schema's fields.
std::vector<nn::FieldSpec> FieldsOf(const data::Schema& schema);

// The tables that `architecture` needs, each with its first values and one of the two optimizers.
std::vector<table::TableSpec> TablesFor(const nn::Architecture& architecture,
                                        const data::Schema& schema, uint64_t seed,
                                        const table::Optimizer& sparse,
                                        const table::Optimizer& dense);

}  // namespace rowmill::models
