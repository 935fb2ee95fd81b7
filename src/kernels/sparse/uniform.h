// Draws the initial weights of new rows.
#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"
#include "kernels/matrix.h"

namespace rowmill::kernels {

// For each i of `places`, fills out[i] with values within `scale` of zero. Each takes the next
// sixteen bits of random.For(keys[i]).
void FillUniform(Random random, const uint64_t* keys, std::span<const uint32_t> places, float scale,
                 Matrix out);

}  // namespace rowmill::kernels
