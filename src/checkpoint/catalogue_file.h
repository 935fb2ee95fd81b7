// Saves a recommender's catalogue beside its shards, and loads it.
#pragma once

#include "checkpoint/save_folder.h"
#include "checkpoint/snapshot.h"
#include "data/interactions/catalogue.h"

namespace rowmill::checkpoint {

// Returns a snapshot of one file and no tables.
Snapshot SaveCatalogue(const data::Catalogue& catalogue, const SaveFolder& folder);
// Throws as a SnapshotReader does.
data::Catalogue LoadCatalogue(const Snapshot& saved, const SaveFolder& folder);

}  // namespace rowmill::checkpoint
