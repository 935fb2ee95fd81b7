// Sorts a vector into a set.
#pragma once

#include <algorithm>

namespace rowmill {

// Leaves one of each value, in rising order.
template <class Vector>
void SortDistinct(Vector& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace rowmill
