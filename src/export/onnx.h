// Writes a click model as an ONNX file. docs/export.md describes its inputs.
#pragma once

#include <string>

#include "checkpoint/model_directory.h"

namespace rowmill::exports::onnx {

// A `whole` file takes raw columns, and holds the sparse tables. Otherwise it has only the layers.
std::string FileOf(const checkpoint::ModelDirectory& directory, bool whole);

}  // namespace rowmill::exports::onnx
