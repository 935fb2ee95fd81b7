// Moving wide rows along a graph's edges. Each sum runs in the order of its bag and stays in
// registers, and no column meets another, so the vector width changes no bit.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/sparse/rows.h"

namespace rowmill::kernels {

// out[i] = the sum of the rows in bag i, times their factors. The bags have offsets and factors.
void SumBags(ConstMatrix rows, Bags bags, Matrix out);

// The same, but `values` holds a ReLU's output, and gets 0 wherever that is not positive.
void SumBagsWherePositive(ConstMatrix rows, Bags bags, Matrix values);

// Adds the rows' sum to sum[0, rows.cols).
void AddRows(ConstMatrix rows, float* sum);

// Row i is steps[rows[i]] times `unit`, or zeros for kNoRow. Row 0 of
// `steps` must be readable.
struct ScaledRows {
  MatrixView<const int16_t> steps;
  const uint32_t* rows = nullptr;
  float unit = 1;
};

// Sets `out` to the first rows.
void Unpack(const ScaledRows& rows, Matrix out);
// Gives the same as SumBags on the unpacked rows.
void SumScaledBags(const ScaledRows& rows, Bags bags, Matrix out);

}  // namespace rowmill::kernels
