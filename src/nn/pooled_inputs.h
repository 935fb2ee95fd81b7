// The inputs of a click model's exported layers. docs/export.md lists them.
#pragma once

#include <map>
#include <span>
#include <string>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"

namespace rowmill::nn {

// By name. Each has a row for each example, and may have no columns.
using PooledInputs = std::map<std::string, MatrixBuffer>;

// `weights` is as Network takes it.
PooledInputs PoolInputs(const Architecture& model, const data::Batch& batch,
                        std::span<const MatrixBuffer> weights, ThreadPool& pool);

}  // namespace rowmill::nn
