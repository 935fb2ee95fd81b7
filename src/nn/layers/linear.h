// The linear layer: x W + b, and then perhaps a ReLU.

#pragma once

#include "kernels/dense/gemm.h"
#include "nn/architecture.h"

namespace rowmill::nn {

// Whether a linear layer on plain fields could do without gathered vectors, and would gain by it.
bool CanReadTables(const Architecture& model, const LayerSpec& linear,
                   kernels::Precision precision);

}  // namespace rowmill::nn
