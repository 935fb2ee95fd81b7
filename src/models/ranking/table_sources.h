// Matches the weights of a click model to those of an earlier one that had other columns.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "data/schema/schema.h"
#include "nn/architecture.h"

namespace rowmill::models {

// Where one table's weights come from. Whatever has no source starts as zeros, or without rows, so
// that it changes no prediction.
struct TableSource {
  std::optional<size_t> table;
  // For a dense table: the earlier row of each row, and the earlier column of each column.
  std::vector<std::optional<size_t>> rows;
  std::vector<std::optional<size_t>> columns;
};

struct ClickModel {
  const data::Schema& schema;
  const nn::Architecture& architecture;
};

// Nothing unless the column is a feature of that schema.
std::optional<size_t> TableOfColumn(const data::Schema& schema, const std::string& name);

// For each table of `model`. Both were described from the same options.
std::vector<TableSource> TableSources(ClickModel model, ClickModel earlier);

}  // namespace rowmill::models
