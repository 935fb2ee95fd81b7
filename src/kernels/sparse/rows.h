// Moving embedding rows between a table, a batch's distinct rows and its examples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/matrix.h"

namespace rowmill::kernels {

inline constexpr uint32_t kNoRow = UINT32_MAX;

// Which rows each example uses.
struct Bags {
  const uint32_t* positions = nullptr;
  // Example i uses positions[offsets[i]] up to positions[offsets[i + 1]]. If this is null it uses
  // positions[i] alone.
  const uint32_t* offsets = nullptr;
  // If not null, a factor for each position. Needs offsets.
  const float* factors = nullptr;

  // The bags of the examples from `first` on.
  Bags From(size_t first) const {
    return offsets == nullptr ? Bags{positions + first} : Bags{positions, offsets + first, factors};
  }
  // The positions of the first `examples`.
  std::span<const uint32_t> Positions(size_t examples) const {
    if (offsets == nullptr) return {positions, examples};
    return {positions + offsets[0], positions + offsets[examples]};
  }
};

// out[i] = table[rows[i]], or zeros for kNoRow. Row 0 must be readable.
void Gather(ConstMatrix table, const uint32_t* rows, Matrix out);

// out[i] = the sum of the rows in bag i
void Pool(ConstMatrix rows, Bags bags, Matrix out);
// out[i] += the sum of the rows in bag i
void AddPooled(ConstMatrix rows, Bags bags, Matrix out);
// The transpose of Pool: adds gradients[i] to each row in bag i, in order.
void Scatter(ConstMatrix gradients, Bags bags, Matrix rows);

// For each position p, which may repeat: to[p] += from[p], then from[p] = 0.
void Drain(Matrix from, std::span<const uint32_t> positions, Matrix to);
// The same for every row. Neither matrix has gaps between rows.
void DrainAll(Matrix from, Matrix to);

}  // namespace rowmill::kernels
