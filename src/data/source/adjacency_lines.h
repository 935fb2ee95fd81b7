// Files whose lines each have a node and its neighbours, or a user and their items.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "data/source/table_reader.h"

namespace rowmill::data {

// By --format, or by its name.
bool IsAdjacencyList(const SourceFile& file, const ReadOptions& options);

// Visits those after the first cell, which may also stand together in a list.
void ForEachNeighbour(TableReader::Cells cells, FunctionRef<void(std::string_view)> visit);

// Calls `read`. If that meets a line of another length, the error suggests this format, in which a
// line is `what`.
void SuggestingAdjacency(const TableReader& table, std::string_view what, FunctionRef<void()> read);

}  // namespace rowmill::data
