// Exports a click model's layers as ONNX.
#pragma once

#include <span>
#include <string>

#include "data/schema/schema.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"

namespace rowmill::exports {

// The bytes of an ONNX model that takes a batch's pooled rows and numbers to what `predict` prints.
// `dense` has the layers' parameters. docs/export.md describes the inputs.
std::string ToOnnx(const nn::Architecture& model, const data::Schema& schema,
                   std::span<const MatrixBuffer> dense);

}  // namespace rowmill::exports
