// Reads tables that describe users or items. Each value becomes the key of a row.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/cells/cell_rules.h"
#include "data/source/data_options.h"
#include "data/source/input_files.h"
#include "table/keys/key.h"

namespace rowmill::data {

enum class Side { kUsers, kItems };

// "user" or "item".
constexpr std::string_view NameOf(Side side) { return side == Side::kUsers ? "user" : "item"; }

struct FeatureColumn {
  std::string name;
  // For a column of many numbers, ascending. Each range between them gets a row.
  std::vector<double> edges;

  // Adds the keys of a cell that holds one value, a list, or nothing. `number` is the cell's, if it
  // is one.
  void AddKeys(Side side, std::string_view cell, std::optional<double> number,
               const MissingWords& missing, std::vector<table::Key>& keys) const;
};

// Null if there is none of that name, however it is spelt.
const FeatureColumn* FindColumn(const std::vector<FeatureColumn>& columns, std::string_view name);

struct FeatureReader {
  Side side;
  const ReadOptions& options;
  std::string id_column;  // The name of the ids' column in the log, if it has one.
  // Those that the model knows. Read adds the others.
  std::vector<FeatureColumn>& columns;
  std::vector<std::string>& notes;
  uint64_t& skipped_lines;

  // Returns the file's own feature columns.
  std::vector<FeatureColumn> Read(
      const InputFile& input,
      FunctionRef<void(table::Id, std::span<const table::Key>)> visit) const;
};

}  // namespace rowmill::data
