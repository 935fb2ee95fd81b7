// Adds columns to a model's schema, and takes others away, for a run that starts from that model.
#pragma once

#include <cstddef>
#include <set>

#include "data/schema/schema.h"

namespace rowmill::data {

// Whether the model can do without this column: a feature that no history or other flag relies on.
bool CanDrop(const Schema& schema, size_t column);

// Leaves the columns out, with the crosses, time parts and counted sets that are made of them. The
// `unread` ones stay as ignored columns, since the files still have them.
Schema WithoutColumns(const Schema& schema, std::set<size_t> dropped,
                      const std::set<size_t>& unread);

// Adds those of the columns of `more` that it has not, after the last one that is read from files.
Schema WithColumnsOf(const Schema& schema, const Schema& more);

}  // namespace rowmill::data
