// Drops entries of a matrix at random.
#pragma once

#include <cstdint>

#include "base/random.h"
#include "kernels/matrix.h"

namespace rowmill::kernels {

// Zeroes a share of the entries, and scales the rest up. Its backward pass is itself.
void Dropout(double share, Random random, Matrix values);

// The share is rounded down to so many 256ths.
inline int32_t DropoutThreshold(double share) { return static_cast<int32_t>(share * 256); }
inline float DropoutScale(double share) {
  return 256 / static_cast<float>(256 - DropoutThreshold(share));
}

}  // namespace rowmill::kernels
