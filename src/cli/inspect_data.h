// The part of `rowmill inspect` that shows how a data file would be read.

#pragma once

#include <string>

#include "cli/command_line.h"
#include "data/schema/schema.h"
#include "data/source/data_options.h"

namespace rowmill::cli {

void InspectData(const CommandLine& line, const std::string& path, const data::ReadOptions& reading,
                 const data::ColumnOptions& options);

// The label's name, and what it holds.
std::string LabelOf(const data::Schema& schema);

}  // namespace rowmill::cli
