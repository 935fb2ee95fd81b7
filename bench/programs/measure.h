#pragma once

#include <algorithm>

#include "base/os/clock.h"

namespace rowmill {

// Items a second in the best of three repeats of at least 1.5 seconds, as for the peers. `step`
// returns how many it did.
template <class Step>
double BestRate(const Step& step) {
  double best = 0;
  for (int repeat = 0; repeat < 3; ++repeat) {
    const double start = Now();
    double done = 0;
    while (Now() - start < 1.5) done += static_cast<double>(step());
    best = std::max(best, done / (Now() - start));
  }
  return best;
}

}  // namespace rowmill
