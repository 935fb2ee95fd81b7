// Drops entries of a matrix at random.
#pragma once

#include "base/random.h"
#include "kernels/matrix.h"

namespace rowmill::kernels {

// Zeroes a share of the entries, and scales the rest up. Its backward pass is itself.
void Dropout(double share, Random random, Matrix values);

}  // namespace rowmill::kernels
