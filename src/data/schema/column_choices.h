// What the user's flags, and the names of the columns, say about a schema.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/schema/column_names.h"
#include "data/schema/schema.h"
#include "data/source/data_options.h"

namespace rowmill::data {

// The columns that --label names, in its order, or else the usual one. `file` is for the message.
std::vector<size_t> LabelColumns(const ColumnNames& columns, const std::string& label,
                                 const std::string& file);

// The kinds that are settled before any value is looked at. One is the label. `file` is for
// messages.
std::vector<std::optional<ColumnKind>> ChosenKinds(const ColumnNames& columns,
                                                   const ColumnOptions& options,
                                                   const std::string& file);

// The columns that --share or --history give a table with others. They hold ids, or lists of them.
std::vector<size_t> SharingColumns(const ColumnNames& columns, const ColumnOptions& options);

// The columns that --cross names.
std::vector<size_t> CrossedColumns(const ColumnNames& columns, const ColumnOptions& options);

// Applies --time, which may be empty. Unlike the other choices, it holds for one run.
void ChooseTime(const std::string& name, Schema& schema);

// Applies the remaining choices, such as --pool and --cross, to a schema whose kinds are settled.
void ApplyChoices(const ColumnOptions& options, Schema& schema);

}  // namespace rowmill::data
