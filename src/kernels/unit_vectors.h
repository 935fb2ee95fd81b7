// Vectors of length 1, and the search among their dot products.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/matrix.h"

namespace rowmill::kernels {

// Scales each row to the length 1. A row of zeros stays so. Each row's factor goes to `factors`,
// unless that is null.
void Normalise(Matrix rows, float* factors = nullptr);
// Turns the gradients of those rows into the gradients of what they were made from.
void NormaliseBackward(ConstMatrix units, const float* factors, Matrix gradients);

// The place of the first value from `first` on that is above the threshold, or else the size.
size_t FindAbove(std::span<const float> values, size_t first, float threshold);

}  // namespace rowmill::kernels
