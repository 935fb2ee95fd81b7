// Weights that are stored in fewer than 32 bits. They lie at the start of each row of `table`,
// whose floats are then only a unit of size. Null `rows` stand for 0, 1, 2 and so on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"

namespace rowmill::kernels {

// An int8 row is a bf16 scale, followed by each weight as a multiple of it.
enum class RowType : uint8_t { kFp32, kFp16, kBf16, kInt8 };

constexpr size_t StoredBytes(RowType type, size_t width) {
  return type == RowType::kFp32 ? 4 * width : type == RowType::kInt8 ? 2 + width : 2 * width;
}

// out[i] = the weights of table[rows[i]], or zeros for kNoRow. Prefetches as Gather does.
void Widen(RowType type, ConstMatrix table, const uint32_t* rows, Matrix out);

// The reverse, which changes no weight that Widen gave. fp16 saturates at 65504. With a seed for
// each row, 16-bit weights go up or down at random so that they are right on average, and small
// steps add up. Otherwise weights go to the nearest value.
void Narrow(RowType type, ConstMatrix weights, const uint32_t* seeds, const uint32_t* rows,
            Matrix table);

}  // namespace rowmill::kernels
