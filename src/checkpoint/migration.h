// Opens the manifests that earlier releases wrote.
#pragma once

#include "base/json_fwd.h"

namespace rowmill::checkpoint {

// Turns a manifest of any earlier format into one of the current format, but for its version
// number. Shards have not changed. tests/stored has models of each format.
void MigrateManifest(Json& manifest);

}  // namespace rowmill::checkpoint
