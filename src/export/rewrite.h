// New saves made from old ones, a piece at a time, without loading the tables.
#pragma once

#include <string>

#include "checkpoint/model_directory.h"

namespace rowmill::exports {

// Merges a model's deltas into one whole save, in place. Returns the new manifest.
checkpoint::Manifest Compact(checkpoint::ModelDirectory& model);

// Writes a model that only scores: its sparse rows have 8 bits a weight, and no table has optimizer
// state or counts. Returns its manifest.
checkpoint::Manifest ExportForServing(const checkpoint::ModelDirectory& model,
                                      const std::string& out);

}  // namespace rowmill::exports
