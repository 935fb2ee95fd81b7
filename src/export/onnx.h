// Writes a click model as an ONNX file. docs/export.md describes its inputs.
#pragma once

#include <string>

#include "checkpoint/manifest.h"
#include "checkpoint/snapshot_reader.h"

namespace rowmill::exports {

// A `whole` file takes raw columns, and holds the sparse tables. Otherwise it has only the layers.
std::string ToOnnx(const checkpoint::Manifest& model, const checkpoint::SnapshotReader& reader,
                   bool whole);

}  // namespace rowmill::exports
