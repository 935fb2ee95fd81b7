// Ordered counts: how often each id or combination of ids has been seen, and with what labels. A
// step reads them before it adds to them, so no example meets its own label.

#pragma once

#include <cstddef>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "kernels/count_features.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"

namespace rowmill::nn {

// Sets a row of `features` for each of the `rows` of the counts' table.
void FindCountFeatures(const Architecture& model, ConstMatrix rows, ThreadPool& pool,
                       MatrixBuffer& features);

// Sets `out` to the numbers of the batch's examples from `first` on: the numeric columns, and then
// the `features` of each counted set.
void GatherNumbers(const data::Batch& batch, ConstMatrix features, size_t first, Matrix out);

// Sets `out`, which is shaped like those rows, to what a training batch adds to them. It travels as
// their gradient would, and is summed over the lanes in the same order.
void SumCounts(const Architecture& model, const data::Batch& batch, ThreadPool& pool, Matrix out);

}  // namespace rowmill::nn
