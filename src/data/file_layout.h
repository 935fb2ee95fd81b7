#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/data_options.h"
#include "data/delimited.h"

namespace rowmill {

// The columns that a model knows, or that the first file of a stream has. Files are matched to
// them.
struct ColumnNames {
  std::vector<std::string> names;
  bool from_header = false;
  // A file without a header may leave this column out.
  std::optional<size_t> label;

  // By exact name, by name in any case, or by position from 1.
  std::optional<size_t> Find(std::string_view name) const;
};

// How one file is written.
struct FileLayout : std::enable_shared_from_this<FileLayout> {
  static constexpr size_t kAbsent = SIZE_MAX;

  std::string name;
  Dialect dialect;
  // The title lines and header that come before the first example.
  size_t leading_records = 0;
  // This file's own columns.
  ColumnNames columns;
  // For each expected column, its place in this file or kAbsent.
  std::vector<size_t> places;
  bool in_expected_order = true;
};

// Works out a layout from the start of a file, which is all of it if `is_end`. Null if that holds
// no record. With no `expected` columns the file's own are expected; `label_name` then helps to
// recognise a header.
std::shared_ptr<FileLayout> SniffLayout(const std::string& name, std::string_view start,
                                        bool is_end, const ReadOptions& options,
                                        const ColumnNames* expected, std::string_view label_name);

}  // namespace rowmill
